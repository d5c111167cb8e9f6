#include "core/sim/scanner.hpp"

#include <algorithm>

#include "core/base/error.hpp"
#include "core/base/text.hpp"
#include "core/model/grid_index.hpp"
#include "core/sim/sequences.hpp"

namespace sono {
namespace {

constexpr double kMillimetre = 1e-3, kDegree = kPi / 180;

// IQ is sampled at `samples_per_period` times `frequency`, and RF at 4 times `frequency`.
Acquisition make_acquisition(std::vector<Element> elements, double width, double frequency, Signal signal,
                             double samples_per_period = 2) {
  return {.elements = std::move(elements),
          .element_width = width,
          .sampling_frequency = (signal == Signal::rf ? 4 : samples_per_period) * frequency,
          .center_frequency = frequency,
          .demodulation_frequency = frequency,
          .bandwidth = 0.6 * frequency,
          .frame_rate = 1000};
}

// Three plane waves from a flat array with a pitch of one wavelength.
Scanner make_doppler_scanner(bool is_2d, Signal signal) {
  const double frequency = is_2d ? 10e6 : 5e6, pitch = 1500 / frequency;
  const double top = is_2d ? 1.5e-3 : 2e-3, bottom = is_2d ? 12e-3 : 10e-3;
  Scanner scanner{make_acquisition(make_matrix_probe(is_2d ? 96 : 24, is_2d ? 1 : 24, pitch, pitch),
                                   0.9 * pitch, frequency, signal, is_2d ? 2 : 1)};
  Acquisition& acquisition = scanner.acquisition;
  const double c = acquisition.sound_speed;
  using Angles = std::vector<std::pair<double, double>>;
  for (const auto& [azimuth, elevation] :
       is_2d ? Angles{{-6, 0}, {0, 0}, {6, 0}} : Angles{{-4, -2}, {4, -2}, {0, 4}})
    acquisition.transmits.push_back(
        {.direction = compute_direction(azimuth * kDegree, elevation * kDegree), .start_time = 2 * top / c});
  scanner.sample_count = std::llround(2 * (bottom - top) / c * acquisition.sampling_frequency) + 1;
  scanner.ensemble_size = is_2d ? 64 : 32;
  // The deepest echoes in the record reach only the nearest elements, so the view ends 1 mm above `bottom`.
  const Vec3 corner = acquisition.elements.back().position;
  scanner.view = {corner.x, corner.y, top, bottom - kMillimetre};
  scanner.targets = {{0, 0, 3}, {0, 0, 6}, {0, 0, 9}, {-4, 0, 4.5}, {3, 0, 7.5}};
  if (!is_2d) {
    scanner.targets = {{0, 0, 4}, {-1.5, 1, 6}, {1, -1.5, 8}};
    acquisition.frame_rate = 400;
    scanner.tissue_count = 3000;
    scanner.blood_count = 500;
  }
  for (Vec3& target : scanner.targets) target = target * kMillimetre;
  return scanner;
}

// Elements on a Fermat spiral with the golden angle, which has no grating lobes.
std::vector<Element> make_spiral_probe(int element_count, double radius) {
  std::vector<Element> elements;
  for (double i = 0; i < element_count; ++i) {
    const double angle = i * kPi * (3 - std::sqrt(5.0));
    elements.push_back(
        {Vec3{std::cos(angle), std::sin(angle), 0} * (radius * std::sqrt((i + 0.5) / element_count))});
  }
  return elements;
}

// Returns the acquisition of `preset` and its imaging depth in metres.
std::pair<Acquisition, double> make_preset_acquisition(Preset preset, Signal signal) {
  Acquisition acquisition;
  switch (preset) {
    case Preset::linear:
      acquisition = make_acquisition(make_linear_probe(96, 0.3e-3), 0.27e-3, 5e6, signal);
      add_focused_lines(acquisition, 48, 18e-3, 3.5e-3);
      return {acquisition, 30e-3};
    case Preset::phased:
      acquisition = make_acquisition(make_linear_probe(64, 0.3e-3), 0.25e-3, 2.5e6, signal);
      add_diverging_waves(acquisition, {-20 * kDegree, 20 * kDegree, 5}, 10e-3);
      return {acquisition, 80e-3};
    case Preset::convex:
      acquisition = make_acquisition(make_convex_probe(96, 0.45e-3, 40e-3), 0.4e-3, 3.5e6, signal);
      add_diverging_waves(acquisition, {-8 * kDegree, 8 * kDegree, 3}, 40e-3);
      return {acquisition, 70e-3};
    case Preset::row_column:
      acquisition = make_acquisition(make_row_column_probe(32, 32, 0.3e-3, 0.3e-3), 0.27e-3, 5e6, signal);
      add_row_column_waves(acquisition, {-6 * kDegree, 6 * kDegree, 3});
      return {acquisition, 12e-3};
    case Preset::sparse:
      acquisition = make_acquisition(make_spiral_probe(192, 4e-3), 0.2e-3, 5e6, signal);
      acquisition.transmits = {{}};
      return {acquisition, 11e-3};
    case Preset::multiplexed:
      acquisition = make_acquisition(make_matrix_probe(24, 24, 0.3e-3, 0.3e-3), 0.27e-3, 5e6, signal);
      acquisition.transmits.resize(4);
      for (int element = 0; element < 24 * 24; ++element)
        acquisition.transmits[element / 144].channel_map.push_back(element);
      return {acquisition, 9e-3};
    default:
      acquisition = make_acquisition(make_matrix_probe(32, 32, 0.25e-3, 0.25e-3), 0.22e-3, 4e6, signal);
      add_diverging_waves(acquisition, {}, 8e-3);
      return {acquisition, 22e-3};
  }
}

Acquisition read_acquisition(const std::string& path) {
  Acquisition acquisition = acquisition_from_json(read_text_file(path, "acquisition"));
  if (acquisition.elements.empty() || acquisition.transmits.empty() || acquisition.center_frequency == 0)
    fail(Fault::format, "acquisition=", path, ": add probe, transmits and center_frequency to simulate it");
  if (acquisition.bandwidth == 0) acquisition.bandwidth = 0.6 * acquisition.center_frequency;
  if (acquisition.frame_rate == 0) acquisition.frame_rate = 1000;
  return acquisition;
}

// Returns the sample count that records the full echo of each of `points`, on every element and for every
// transmit.
int64_t compute_sample_count(const Acquisition& acquisition, const std::vector<Vec3>& points) {
  const double c = acquisition.sound_speed;
  const double lag = 2 * acquisition.lens_delay + acquisition.pulse_delay + 1.5 / acquisition.bandwidth;
  double max_time = 0;
  for (const Vec3 point : points) {
    double receive_time = 0;
    for (const Element& element : acquisition.elements)
      receive_time = std::max(receive_time, norm(point - element.position) / c);
    for (const Transmit& transmit : acquisition.transmits) {
      double arrival_time = transmit.wave == Wave::none ? transmit.time : INFINITY;
      for (size_t e = 0; e < acquisition.elements.size() && transmit.wave != Wave::none; ++e)
        if (transmit.is_firing(e))
          arrival_time = std::min(arrival_time, compute_firing_time(acquisition, transmit, e) +
                                                    norm(point - acquisition.elements[e].position) / c);
      max_time = std::max(max_time, arrival_time + receive_time + lag - transmit.start_time);
    }
  }
  return std::llround(max_time * acquisition.sampling_frequency) + 1;
}

// Derives the view, the sample count and the phantom's scale from `input`. If `depth` is 0, it is derived
// too.
Scanner fit_scanner(Acquisition input, double depth, const SceneSettings& settings,
                    std::vector<Vec3> targets) {
  Scanner scanner{.acquisition = std::move(input), .ensemble_size = 16};
  const Acquisition& acquisition = scanner.acquisition;
  const double c = acquisition.sound_speed, wavelength = c / acquisition.center_frequency;
  BoundingBox probe_box;
  for (const Element& element : acquisition.elements) probe_box.include(element.position);
  const double width_x = probe_box.x.get_width(), width_y = probe_box.y.get_width();
  Extent start_depths;
  for (const Transmit& transmit : acquisition.transmits) start_depths.include(transmit.start_time * c / 2);
  const double top = std::max(start_depths.high, 0.0) + 8 * wavelength;
  if (depth == 0 && settings.samples > 0)
    depth = start_depths.low + 0.9 * settings.samples / acquisition.sampling_frequency * c / 2;
  if (depth == 0) depth = top + std::max(width_x, 40 * wavelength);
  const auto faces_outward = [](const Element& element) { return element.normal.x * element.position.x > 0; };
  const auto is_diverging_wave = [&](const Transmit& t) {
    return t.wave == Wave::diverging && t.source.z < -wavelength;
  };
  const bool is_diverging = std::ranges::any_of(acquisition.elements, faces_outward) ||
                            std::ranges::any_of(acquisition.transmits, is_diverging_wave);
  const double bottom = std::max(depth, top + 8 * wavelength);
  const ViewVolume view{width_x / 2, width_y / 2, top, bottom, is_diverging ? 0.4 : 0};
  scanner.view = view;
  for (const Vec3 position : {Vec3{0, 0, 0.2}, {-0.5, -0.4, 0.45}, {0.4, 0.5, 0.65}, {0, 0, 0.9}})
    scanner.targets.push_back(view.get_position(position));
  targets.push_back(view.get_position({0, 0, 1}));
  scanner.sample_count = compute_sample_count(acquisition, targets);
  scanner.vessel_size_scale = std::min(view.bottom - view.top, std::max(width_x, wavelength)) / 9.5e-3;
  scanner.vessel_speed_scale = wavelength * acquisition.frame_rate / 0.154;
  return scanner;
}

}  // namespace

Scanner make_scanner(const SceneSettings& settings) {
  std::vector<Vec3> targets;
  if (!settings.targets.empty()) targets = parse_vectors(settings.targets, "targets");
  for (Vec3& target : targets) {
    target = target * kMillimetre;
    if (norm(target) > 1) fail(Fault::settings, "targets must be in mm, within 1000 mm of the probe");
  }
  Scanner scanner;
  if (!settings.acquisition.empty()) {
    scanner = fit_scanner(read_acquisition(settings.acquisition), 0, settings, targets);
  } else if (settings.preset <= Preset::points_3d) {
    const bool is_2d = settings.preset == Preset::vessels || settings.preset == Preset::points;
    scanner = make_doppler_scanner(is_2d, settings.signal);
    scanner.sample_count = std::max(scanner.sample_count, compute_sample_count(scanner.acquisition, targets));
  } else {
    auto [acquisition, depth] = make_preset_acquisition(settings.preset, settings.signal);
    scanner = fit_scanner(std::move(acquisition), depth, settings, targets);
  }
  if (!targets.empty()) scanner.targets = std::move(targets);
  if (settings.samples > 0) scanner.sample_count = settings.samples;
  if (settings.frame_rate > 0) scanner.acquisition.frame_rate = settings.frame_rate;
  if (scanner.acquisition.frame_rate < 0.01)
    fail(Fault::settings, "frame-rate=", scanner.acquisition.frame_rate, " is below 0.01; specify it in Hz");
  if (settings.ensemble_period > 0) scanner.acquisition.ensemble_period = settings.ensemble_period;
  return scanner;
}

}  // namespace sono
