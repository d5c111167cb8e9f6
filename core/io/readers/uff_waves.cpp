// Converts uff.wave objects to transmits, and their uff.apodization to transmit apertures.
#include <algorithm>

#include "core/io/readers/uff_objects.hpp"

namespace sono::uff {
namespace {

using h5::Node;

constexpr double kPositionTolerance = 1e-6;  // metres; MATLAB stores single precision
constexpr double kPlaneWavefront = 0;
constexpr double kSphericalWavefront = 1;
constexpr double kPhotoacousticWavefront = 2;
constexpr double kNoWindow = 0;
constexpr double kSingleElementWindow = 7;
constexpr double kScanlineWindow = 8;

std::optional<Vec3> find_point(const Node& parent, const std::string& path) {
  const auto point = parent.find(path);
  return point ? std::optional(read_position(list_items(*point)[0])) : std::nullopt;
}

// The element nearest to `centre` is always included.
std::vector<double> select_elements(const std::vector<Element>& elements, Vec3 centre, double half_width,
                                    double half_height) {
  const auto nearest_element = std::ranges::min_element(
      elements, {}, [&](const Element& element) { return norm(element.position - centre); });
  std::vector<double> weights;
  for (const Element& element : elements) {
    const Vec3 offset = element.position - centre;
    const bool is_inside = std::hypot(offset.x, offset.z) <= half_width + kPositionTolerance &&
                           std::abs(offset.y) <= half_height + kPositionTolerance;
    weights.push_back(is_inside || &element == &*nearest_element ? 1 : 0);
  }
  return weights;
}

// The window width is the focal distance divided by f_number, centred on the beam origin.
std::vector<double> read_window(const Node& wave, const std::vector<Element>& elements, Vec3 source) {
  Vec3 centre = find_point(wave, "apodization/origin").value_or(find_point(wave, "origin").value_or(Vec3{}));
  // Without an origin, USTB centres the window below the point in apodization/focus.
  const auto x = wave.get_numbers("apodization/focus/x");
  if (x.size() == 1 && norm(centre) < kPositionTolerance)
    centre = {x[0], wave.get_number("apodization/focus/y", 0), 0};
  const auto get_half_size = [&](size_t axis) {
    const auto read_value = [&](const char* field, double default_value) {
      const std::vector<double> values = wave.get_numbers(concat("apodization/", field));
      return values.empty() ? default_value : values[std::min(axis, values.size() - 1)];
    };
    const double aperture_size = norm(source - centre) / read_value("f_number", 1);
    const double bounded_size = std::fmax(aperture_size, read_value("minimum_aperture", 0));
    return std::fmin(bounded_size, read_value("maximum_aperture", INFINITY)) / 2;
  };
  return select_elements(elements, centre, get_half_size(0), get_half_size(1));
}

// Returns the element weights, or an empty vector if all elements fire. Sets `is_assumed` if `wave` records
// only the centre of its aperture.
std::vector<double> read_aperture(const Node& wave, const std::vector<Element>& elements,
                                  const Transmit& transmit, bool& is_assumed) {
  if (elements.empty()) return {};
  for (const char* path : {"apodization/apodization_vector", "apodization_values"})
    if (auto weights = wave.get_numbers(path); weights.size() == elements.size()) return weights;
  const double window = wave.get_number("apodization/window", kNoWindow);
  if (window == kSingleElementWindow && transmit.wave != Wave::plane)
    return select_elements(elements, find_point(wave, "apodization/origin").value_or(transmit.source), 0, 0);
  if (transmit.wave != Wave::focused) return {};
  if (window != kNoWindow && window != kScanlineWindow) return read_window(wave, elements, transmit.source);
  const Vec3 origin = find_point(wave, "origin").value_or(Vec3{});
  if (norm(origin) < kPositionTolerance) return {};
  is_assumed = true;
  const Vec3 end_a = elements.front().position, end_b = elements.back().position;
  if (std::abs(end_a.y - end_b.y) > kPositionTolerance) return {};  // a matrix array
  return select_elements(elements, origin, std::min(norm(end_a - origin), norm(end_b - origin)), INFINITY);
}

Transmit read_wavefront(const Node& wave, double sound_speed, double initial_time) {
  const double delay = wave.get_number("delay", 0);
  const double wavefront = wave.get_number("wavefront", kSphericalWavefront);
  Transmit transmit{.start_time = initial_time + delay, .phase_time = delay};
  if (wavefront == kPhotoacousticWavefront) {
    transmit.wave = Wave::none;
    return transmit;
  }
  const Node source = wave["source"];
  const double distance = source.get_number("distance", 0);
  if (wavefront == kPlaneWavefront || std::isinf(distance)) {
    transmit.direction = read_direction(source);
    return transmit;
  }
  transmit.source = read_position(source);
  transmit.wave = transmit.source.z > kPositionTolerance ? Wave::focused : Wave::diverging;
  transmit.time = (transmit.source.z < -kPositionTolerance ? -1 : 1) * std::abs(distance) / sound_speed;
  return transmit;
}

}  // namespace

std::vector<Transmit> read_waves(const Node& sequence, const Acquisition& acquisition, double initial_time,
                                 std::vector<std::string>& warnings) {
  std::vector<Transmit> transmits;
  bool is_aperture_assumed = false;
  double ignored_sound_speed = 0;
  for (const Node& wave : list_items(sequence)) {
    Transmit& transmit = transmits.emplace_back(read_wavefront(wave, acquisition.sound_speed, initial_time));
    if (transmit.wave == Wave::none) continue;
    transmit.apodization = read_aperture(wave, acquisition.elements, transmit, is_aperture_assumed);
    const double speed = wave.get_number("sound_speed", acquisition.sound_speed);
    if (std::abs(speed / acquisition.sound_speed - 1) > 1e-4) ignored_sound_speed = speed;
  }
  if (is_aperture_assumed)
    warnings.emplace_back(
        "its focused waves have an origin but no aperture, so the widest aperture about each origin is "
        "assumed; set \"transmits\" with \"apodization\" in the acquisition file");
  if (ignored_sound_speed != 0)
    warnings.push_back(concat("the sound_speed of its waves, ", ignored_sound_speed,
                              " m/s, is ignored; set sound-speed to override that of channel_data, ",
                              acquisition.sound_speed, " m/s"));
  return transmits;
}

}  // namespace sono::uff
