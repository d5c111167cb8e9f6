#include "core/stages/das/transmit.hpp"

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "core/base/error.hpp"
#include "core/model/firing.hpp"
#include "core/model/wave_fit.hpp"

namespace sono {
namespace {

// The planar bounding rectangle of the firing elements. Lengths are in samples.
struct FiringAperture {
  Vec3 centre, normal;
  std::array<Vec3, 2> axes;
  double half_extent[2] = {};
  std::vector<Vec3> points;  // both ends of each element
  Vec3 line;                 // the common unit direction of parallel line elements, otherwise zero

  Vec3 project_across(Vec3 v) const { return v - line * dot(v, line); }
};

std::array<Vec3, 2> make_tangent_axes(Vec3 normal) {
  const Vec3 tangent = normalize(cross(std::abs(normal.y) < 0.9 ? Vec3{0, 1, 0} : Vec3{0, 0, 1}, normal));
  return {tangent, cross(normal, tangent)};
}

FiringAperture make_firing_aperture(const Acquisition& acquisition, const Transmit& transmit, double scale) {
  FiringAperture aperture;
  bool is_parallel = true;
  for (size_t i = 0; i < acquisition.elements.size(); ++i) {
    if (!transmit.is_firing(i)) continue;
    const Element& element = acquisition.elements[i];
    aperture.normal = aperture.normal + element.normal;
    const Vec3 direction = element.line == Vec3{} ? Vec3{} : normalize(element.line);
    if (aperture.points.empty()) aperture.line = direction;
    is_parallel = is_parallel && std::abs(dot(direction, aperture.line)) > 1 - 1e-6;
    for (const double sign : {-1, 1})
      aperture.points.push_back((element.position + element.line * sign) * scale);
  }
  if (!is_parallel) aperture.line = {};
  // The normals of a ring sum to zero, so +z is used.
  aperture.normal = norm(aperture.normal) > 1e-3 ? normalize(aperture.normal) : Vec3{0, 0, 1};
  aperture.axes = make_tangent_axes(aperture.normal);
  const auto compute_range = [&](Vec3 axis) {
    const auto [low, high] = std::ranges::minmax(aperture.points, {}, [&](Vec3 p) { return dot(p, axis); });
    return std::pair{dot(low, axis), dot(high, axis)};
  };
  aperture.centre = aperture.normal * compute_range(aperture.normal).first;
  for (int i = 0; i < 2; ++i) {
    const auto [low, high] = compute_range(aperture.axes[i]);
    aperture.centre = aperture.centre + aperture.axes[i] * ((low + high) / 2);
    aperture.half_extent[i] = (high - low) / 2;
  }
  return aperture;
}

// Returns the beam axis divided by the cosine of the largest angle between that axis and the ray from a
// firing element to `focus`.
Vec3 compute_focus_cone(const FiringAperture& aperture, Vec3 focus) {
  const Vec3 axis = normalize(focus - aperture.centre);
  double cosine = 1;
  for (const Vec3 point : aperture.points)
    cosine = std::min(cosine, dot(normalize(aperture.project_across(focus - point)), axis));
  return axis * (1 / std::max(cosine, 0.1));
}

void add_window(TransmitModel& model, const FiringAperture& aperture, Wave wave, Vec3 direction, Vec3 source,
                double wavelength) {
  const double source_height = dot(source - aperture.centre, aperture.normal);
  if (wave != Wave::plane) {
    if (std::abs(source_height) < wavelength) return;  // a source in the aperture plane has no beam edge
    direction = (source - aperture.centre) * (1 / source_height);
    model.convergence = static_cast<float>(1 / source_height);
  }
  const double normal_component = dot(direction, aperture.normal);
  if (normal_component <= 0) return;
  model.is_windowed = true;
  model.centre = to_float(aperture.centre);
  model.normal = to_float(aperture.normal);
  for (int i = 0; i < 2; ++i) {
    model.edges[i].axis = to_float(aperture.axes[i]);
    if (aperture.half_extent[i] < wavelength / 4) continue;  // no extent along this axis, so no edge
    // A cylindrical wave neither diverges nor converges along its axis.
    if (wave != Wave::plane && std::abs(dot(aperture.axes[i], aperture.line)) > 0.5) continue;
    // A beam edge is a few wavelengths wide; a focus is about wavelength x f_number wide.
    const double f_number = wave == Wave::focused ? source_height / (2 * aperture.half_extent[i]) : 0;
    model.edges[i].slope = static_cast<float>(dot(direction, aperture.axes[i]) / normal_component);
    model.edges[i].half_width = static_cast<float>(aperture.half_extent[i]);
    model.edges[i].inverse_margin = static_cast<float>(1 / (wavelength * std::max(4.0, 2 * f_number)));
  }
}

// Returns the element of a synthetic-aperture transmit: the only firing element, or the nearest one within a
// wavelength of a diverging wave's source. Returns null for other transmits.
const Element* find_single_element(const Acquisition& acquisition, const Transmit& transmit) {
  const Element* single_element = nullptr;
  double min_range = acquisition.sound_speed / std::abs(acquisition.get_carrier_frequency());
  for (size_t i = 0; i < acquisition.elements.size(); ++i) {
    if (!transmit.is_firing(i)) continue;
    const Element& element = acquisition.elements[i];
    if (transmit.wave == Wave::delays && std::exchange(single_element, &element)) return nullptr;
    const double range = norm(transmit.source - element.position);
    if (transmit.wave == Wave::diverging && range < min_range) {
      min_range = range;
      single_element = &element;
    }
  }
  return single_element;
}

// Limits the beam of a single element to the angles at which its directivity is within about 6 dB.
void add_element_window(TransmitModel& model, const Element& element, double width, double scale,
                        double wavelength) {
  const double sine = std::min(0.6 * wavelength / (width * scale), std::sqrt(0.75));
  model.is_windowed = true;
  model.centre = to_float(element.position * scale);
  model.normal = to_float(element.normal);
  model.convergence = static_cast<float>(-std::tan(std::asin(sine)) / wavelength);
  for (auto&& [edge, axis] : std::views::zip(model.edges, make_tangent_axes(element.normal))) {
    edge.axis = to_float(axis);
    edge.inverse_margin = static_cast<float>(1 / (4 * wavelength));
    if (std::abs(dot(axis, element.line)) <= 0.5 * norm(element.line))
      edge.half_width = static_cast<float>(wavelength);
  }
}

}  // namespace

float time_to_sample(const Acquisition& acquisition, const Transmit& transmit, double time) {
  const double lens_pass_count = transmit.wave == Wave::none ? 1 : 2;
  time += lens_pass_count * acquisition.lens_delay + acquisition.pulse_delay;
  return static_cast<float>((time - transmit.start_time) * acquisition.sampling_frequency);
}

TransmitModel make_transmit_model(const Acquisition& acquisition, const Transmit& declared_transmit,
                                  bool is_windowed, std::vector<Firing>& firings) {
  if (is_polarity_coded(declared_transmit))
    fail(Fault::format,
         "a transmit is coded: its apodization has both polarities, so it has no single wavefront; "
         "decode the transmits first, as sonofilesrc does for an invertible code");
  const Transmit transmit = fit_wave(acquisition, declared_transmit);
  const double fs = acquisition.sampling_frequency, scale = fs / acquisition.sound_speed;
  TransmitModel model{
      .offset = time_to_sample(acquisition, transmit, transmit.time),
      .initial_turns = static_cast<float>(std::remainder(
          acquisition.get_carrier_frequency() * (transmit.start_time - transmit.phase_time), 1))};

  if (transmit.wave == Wave::none) {
    model.wavefront = Wavefront::instant;
    return model;
  }
  const double wavelength = fs / std::abs(acquisition.get_carrier_frequency());
  const Element* single_element = is_windowed ? find_single_element(acquisition, transmit) : nullptr;
  if (single_element)
    add_element_window(model, *single_element, acquisition.element_width, scale, wavelength);
  if (transmit.wave == Wave::delays) {
    model.wavefront = Wavefront::earliest;
    model.first_firing = static_cast<int>(firings.size());
    for (size_t i = 0; i < acquisition.elements.size(); ++i)
      if (const Element& element = acquisition.elements[i]; transmit.is_firing(i))
        firings.push_back({to_float(element.position * scale), to_float(element.line * scale),
                           static_cast<float>(transmit.delays[i] * fs)});
    model.firing_count = static_cast<int>(firings.size()) - model.first_firing;
    return model;
  }
  const FiringAperture aperture = make_firing_aperture(acquisition, transmit, scale);
  const Vec3 source = aperture.centre + aperture.project_across(transmit.source * scale - aperture.centre);
  model.wavefront = transmit.wave == Wave::plane ? Wavefront::plane : Wavefront::spherical;
  model.source = to_float(source);
  model.source_line = to_float(aperture.line);
  if (transmit.wave == Wave::plane) model.direction = to_float(transmit.direction);
  if (transmit.wave == Wave::focused) model.direction = to_float(compute_focus_cone(aperture, source));
  if (is_windowed && !single_element)
    add_window(model, aperture, transmit.wave, transmit.direction, source, wavelength);
  return model;
}

}  // namespace sono
