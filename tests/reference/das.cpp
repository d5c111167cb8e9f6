#include "tests/reference/das.hpp"

#include <algorithm>

#include "core/base/parallel.hpp"
#include "core/model/firing.hpp"
#include "core/model/wave_fit.hpp"

namespace sono::test {
namespace {

constexpr double kApertureTolerance = 1e-5;

// Returns the offset of `point` from the nearest point of `element`, which may be a line.
Vec3 compute_element_offset(const Element& element, Vec3 point) {
  const Vec3 d = point - element.position;
  if (element.line == Vec3{}) return d;
  return d - element.line * std::clamp(dot(d, element.line) / dot(element.line, element.line), -1.0, 1.0);
}

// Returns 0 on the element's axis, 1 at the aperture's edge, and infinity at or behind the element's plane.
double compute_aperture_radius(const Element& element, Vec3 voxel, double f_number) {
  const Vec3 d = compute_element_offset(element, voxel);
  const double axial_distance = dot(d, element.normal);
  return axial_distance > 0 ? 2 * f_number * norm(d - element.normal * axial_distance) / axial_distance
                            : INFINITY;
}

double compute_receive_weight(const Element& element, Vec3 voxel, const Das::Settings& settings) {
  if (settings.f_number == 0) return 1;
  const double radius = compute_aperture_radius(element, voxel, settings.f_number);
  if (settings.rx_window == ReceiveWindow::boxcar) return radius <= 1 + kApertureTolerance ? 1 : 0;
  if (radius >= 1) return 0;
  if (settings.rx_window == ReceiveWindow::hann) return std::pow(std::cos(kPi * radius / 2), 2);
  return radius <= 0.75 ? 1 : (1 + std::cos(kPi * (radius - 0.75) / 0.25)) / 2;
}

// Returns the interpolation weight of a sample that is `distance` samples before the read position.
double compute_sample_weight(double distance, SampleInterpolation interpolation) {
  const double d = std::abs(distance);
  if (interpolation == SampleInterpolation::nearest) return std::floor(distance + 0.5) == 0 ? 1 : 0;
  if (interpolation == SampleInterpolation::linear) return std::max(0.0, 1 - d);
  if (d <= 1) return 1.5 * d * d * d - 2.5 * d * d + 1;
  return d < 2 ? -0.5 * d * d * d + 2.5 * d * d - 4 * d + 2 : 0;
}

struct VoxelAccumulator {
  std::vector<ComplexDouble> values, term;  // [frame]
  std::vector<double> energies;
  double weight_sum = 0;
};

// One transmit, in metres and seconds.
class ReferenceTransmit {
 public:
  ReferenceTransmit(const Acquisition& acquisition, const Transmit& transmit)
      : acquisition_(&acquisition),
        wave_(fit_wave(acquisition, transmit)),
        wavelength_(acquisition.sound_speed / std::abs(acquisition.get_carrier_frequency())) {
    find_single_element();
    if (wave_.wave == Wave::none || wave_.wave == Wave::delays) return;
    std::vector<Vec3> endpoints;
    Vec3 normal_sum;
    for (size_t i = 0; i < acquisition.elements.size(); ++i) {
      if (!wave_.is_firing(i)) continue;
      const Element& element = acquisition.elements[i];
      normal_sum = normal_sum + element.normal;
      endpoints.insert(endpoints.end(), {element.position - element.line, element.position + element.line});
    }
    if (norm(normal_sum) > 1e-3) axes_[2] = normalize(normal_sum);
    axes_[0] = normalize(cross(std::abs(axes_[2].y) < 0.9 ? Vec3{0, 1, 0} : Vec3{0, 0, 1}, axes_[2]));
    axes_[1] = cross(axes_[2], axes_[0]);
    for (int i = 0; i < 3; ++i) {
      double min_coordinate = INFINITY, max_coordinate = -INFINITY;
      for (const Vec3 endpoint : endpoints) {
        min_coordinate = std::min(min_coordinate, dot(endpoint, axes_[i]));
        max_coordinate = std::max(max_coordinate, dot(endpoint, axes_[i]));
      }
      half_extent_[i] = (max_coordinate - min_coordinate) / 2;
      centre_ = centre_ + axes_[i] * (i < 2 ? (min_coordinate + max_coordinate) / 2 : min_coordinate);
    }
    if (wave_.wave != Wave::plane) find_cylinder(endpoints);
    if (wave_.wave != Wave::focused) return;
    for (const Vec3 endpoint : endpoints)
      cone_cosine_ = std::min(
          cone_cosine_, -dot(normalize(compute_source_offset(endpoint)), normalize(wave_.source - centre_)));
    cone_cosine_ = std::max(cone_cosine_, 0.1);
  }

  // Returns the time at which an element located at `voxel` would record the echo.
  double compute_arrival_time(Vec3 voxel) const {
    const int lens_pass_count = wave_.wave == Wave::none ? 1 : 2;
    return wave_.time + compute_travel_time(voxel) + lens_pass_count * acquisition_->lens_delay +
           acquisition_->pulse_delay;
  }

  // Traces the ray through `voxel` back to the aperture, and tapers the weight by its distance outside the
  // beam.
  double compute_weight(Vec3 voxel) const {
    if (single_element_) return compute_single_element_weight(voxel);
    if (wave_.wave == Wave::none || wave_.wave == Wave::delays) return 1;
    const bool is_plane = wave_.wave == Wave::plane;
    const Vec3 beam = is_plane ? wave_.direction : wave_.source - centre_;
    const double beam_height = dot(beam, axes_[2]), height = dot(voxel - centre_, axes_[2]);
    if (is_plane ? beam_height <= 0 : std::abs(beam_height) < wavelength_) return 1;
    const Vec3 lateral_offset = voxel - centre_ - beam * (height / beam_height);
    double weight = 1;
    for (int i = 0; i < 2; ++i) {
      if (half_extent_[i] < wavelength_ / 4 || std::abs(dot(axes_[i], cylinder_axis_)) > 0.5) continue;
      const double half_width = half_extent_[i] * (is_plane ? 1 : std::abs(1 - height / beam_height));
      const double margin =
          wavelength_ * std::max(4.0, wave_.wave == Wave::focused ? beam_height / half_extent_[i] : 0);
      weight *= compute_taper(std::abs(dot(lateral_offset, axes_[i])) - half_width, margin);
    }
    return weight;
  }

 private:
  static double compute_taper(double outside_distance, double margin) {
    const double s = std::clamp(1 - outside_distance / margin, 0.0, 1.0);
    return s * s * (3 - 2 * s);
  }

  void find_single_element() {
    std::vector<const Element*> active_elements;
    for (size_t i = 0; i < acquisition_->elements.size(); ++i)
      if (wave_.is_firing(i)) active_elements.push_back(&acquisition_->elements[i]);
    if (wave_.wave == Wave::delays && active_elements.size() == 1) single_element_ = active_elements[0];
    if (wave_.wave != Wave::diverging) return;
    const auto compute_source_distance = [&](const Element* element) {
      return norm(element->position - wave_.source);
    };
    if (const Element* nearest_element = std::ranges::min(active_elements, {}, compute_source_distance);
        compute_source_distance(nearest_element) < wavelength_)
      single_element_ = nearest_element;
  }

  double compute_single_element_weight(Vec3 voxel) const {
    const double angle =
        std::asin(std::min(std::sin(kPi / 3), 0.6 * wavelength_ / acquisition_->element_width));
    const Vec3 d = voxel - single_element_->position,
               lateral_axis = normalize(cross({0, 1, 0}, single_element_->normal));
    const double half_width = std::abs(wavelength_ + dot(d, single_element_->normal) * std::tan(angle));
    double weight = 1;
    for (const Vec3 axis : {lateral_axis, cross(single_element_->normal, lateral_axis)})
      if (!(std::abs(dot(axis, normalize(single_element_->line))) > 0.5))
        weight *= compute_taper(std::abs(dot(d, axis)) - half_width, 4 * wavelength_);
    return weight;
  }

  // Parallel line elements emit a cylindrical wave. Its source is shifted along them to the aperture's
  // centre.
  void find_cylinder(const std::vector<Vec3>& endpoints) {
    const Vec3 first_line = endpoints[1] - endpoints[0];
    for (size_t i = 0; i < endpoints.size(); i += 2)
      if (const Vec3 line = endpoints[i + 1] - endpoints[i];
          !(norm(cross(line, first_line)) < 1e-3 * norm(line) * norm(first_line)))
        return;
    cylinder_axis_ = normalize(first_line);
    wave_.source = wave_.source + cylinder_axis_ * dot(centre_ - wave_.source, cylinder_axis_);
  }

  Vec3 compute_source_offset(Vec3 point) const {
    return point - wave_.source - cylinder_axis_ * dot(point - wave_.source, cylinder_axis_);
  }

  double compute_travel_time(Vec3 voxel) const {
    const double c = acquisition_->sound_speed, range = norm(compute_source_offset(voxel));
    switch (wave_.wave) {
      case Wave::plane: return dot(wave_.direction, voxel) / c;
      case Wave::diverging: return range / c;
      case Wave::focused:
        return std::clamp(dot(voxel - wave_.source, normalize(wave_.source - centre_)) / cone_cosine_, -range,
                          range) /
               c;
      case Wave::none: return 0;
      case Wave::delays: break;
    }
    double min_time = INFINITY;
    for (size_t i = 0; i < acquisition_->elements.size(); ++i)
      if (wave_.is_firing(i))
        min_time = std::min(
            min_time, wave_.delays[i] + norm(compute_element_offset(acquisition_->elements[i], voxel)) / c);
    return min_time;
  }

  const Acquisition* acquisition_;
  Transmit wave_;
  double wavelength_;
  const Element* single_element_ = nullptr;  // of a synthetic-aperture transmit
  // The bounding box of the firing elements. `axes_[2]` is their mean normal; `centre_` is on the rear face.
  Vec3 centre_, axes_[3] = {{}, {}, {0, 0, 1}};
  Vec3 cylinder_axis_;  // the unit axis of a cylindrical wave, else zero
  double half_extent_[3] = {};
  double cone_cosine_ = 1;
};

}  // namespace

std::vector<ComplexDouble> compute_reference_das(const Tensor& iq_channels, const Grid& grid,
                                                 const Das::Settings& settings,
                                                 const std::vector<int64_t>& voxels) {
  const Stream& stream = iq_channels.stream;
  Acquisition acquisition = stream.acquisition;
  if (settings.sound_speed != 0) set_sound_speed(acquisition, settings.sound_speed);
  std::vector<ReferenceTransmit> waves;
  waves.reserve(acquisition.transmits.size());
  for (const Transmit& transmit : acquisition.transmits) waves.emplace_back(acquisition, transmit);
  const int64_t frame_count = stream.size("frame"), sample_count = stream.size("sample");
  const int64_t frame_stride = stream.get_stride("frame"), transmit_stride = stream.get_stride("transmit"),
                channel_stride = stream.get_stride("channel"), sample_stride = stream.get_stride("sample");

  const auto add_transmit = [&](Vec3 voxel, int64_t q, VoxelAccumulator& accumulator) {
    const Transmit& transmit = acquisition.transmits[q];
    const double arrival_time = waves[q].compute_arrival_time(voxel);
    const double transmit_weight =
        settings.tx_window == TransmitWindow::automatic ? waves[q].compute_weight(voxel) : 1;
    for (int64_t channel = 0; channel < acquisition.get_channel_count(); ++channel) {
      if (acquisition.get_element_index(q, channel) < 0) continue;
      const Element& element = acquisition.elements[acquisition.get_element_index(q, channel)];
      const double weight = transmit_weight * compute_receive_weight(element, voxel, settings);
      const double t = arrival_time + norm(compute_element_offset(element, voxel)) / acquisition.sound_speed;
      const double position = (t - transmit.start_time) * acquisition.sampling_frequency;
      const auto floor_index = static_cast<int64_t>(std::floor(position));
      if (weight == 0) continue;
      accumulator.term.assign(frame_count, 0);
      for (int64_t sample = std::max<int64_t>(floor_index - 1, 0);
           sample < std::min(floor_index + 3, sample_count); ++sample) {
        const double sample_weight =
            compute_sample_weight(position - static_cast<double>(sample), settings.interpolation);
        const int64_t offset = q * transmit_stride + channel * channel_stride + sample * sample_stride;
        for (int64_t frame = 0; frame < frame_count && sample_weight != 0; ++frame)
          accumulator.term[frame] += sample_weight * iq_channels.at(offset + frame * frame_stride);
      }
      const ComplexDouble phase_factor =
          std::polar(weight, 2 * kPi * acquisition.get_carrier_frequency() * (t - transmit.phase_time));
      accumulator.weight_sum += weight;
      for (int64_t frame = 0; frame < frame_count; ++frame) {
        const ComplexDouble iq = accumulator.term[frame];
        accumulator.values[frame] += phase_factor * (acquisition.iq_sign < 0 ? std::conj(iq) : iq);
        accumulator.energies[frame] += weight * std::norm(iq);
      }
    }
  };
  std::vector<ComplexDouble> result(voxels.size() * frame_count);
  parallel_for(std::ssize(voxels), 8, [&](int64_t begin, int64_t end) {
    for (int64_t v = begin; v < end; ++v) {
      VoxelAccumulator accumulator{.values = std::vector<ComplexDouble>(frame_count),
                                   .energies = std::vector<double>(frame_count)};
      for (int64_t q = 0; q < std::ssize(waves); ++q)
        add_transmit(grid.get_position(voxels[v]), q, accumulator);
      for (int64_t frame = 0; frame < frame_count; ++frame) {
        const double max_coherent_power = accumulator.weight_sum * accumulator.energies[frame];
        const ComplexDouble coherent_sum = accumulator.values[frame];
        result[v * frame_count + frame] = settings.coherence_factor && max_coherent_power > 0
                                              ? coherent_sum * std::norm(coherent_sum) / max_coherent_power
                                              : coherent_sum;
      }
    }
  });
  return result;
}

bool is_near_aperture_edge(const Acquisition& acquisition, Vec3 voxel, double f_number) {
  return f_number != 0 && std::ranges::any_of(acquisition.elements, [&](const Element& element) {
           return std::abs(compute_aperture_radius(element, voxel, f_number) - (1 + kApertureTolerance)) <
                  1e-6;
         });
}

}  // namespace sono::test
