#include "core/sim/echoes.hpp"

#include <algorithm>

#include "core/base/error.hpp"
#include "core/model/grid_index.hpp"

namespace sono {
namespace {

constexpr double kTicksPerPeriod = 4;
constexpr double kReferenceRange = 0.01;  // the range in metres at which geometric spreading has a gain of 1

// Rounds `count` up, and throws unless times and indices of that size are exact in float32.
int to_checked_count(double count, const char* description) {
  constexpr int kMaxCount = 1 << 22;
  if (!(count <= kMaxCount))
    fail(Fault::settings, "the simulation needs ", count, " ", description, "; the limit is ", kMaxCount,
         "; check the acquisition's units and the samples property");
  return static_cast<int>(std::ceil(count - 1e-6));
}

Impulse make_impulse(double ticks, double gain, double turns) {
  return {static_cast<float>(ticks), static_cast<float>(gain * std::cos(2 * kPi * turns)),
          static_cast<float>(gain * std::sin(2 * kPi * turns))};
}

// Splits line elements into segments of at most half a wavelength. Returns the diagonal of the segments'
// bounding box, in ticks.
double add_elements(EchoJob& job, const Acquisition& acquisition) {
  const double wavelength = acquisition.sound_speed / acquisition.center_frequency;
  double segment_count = 1;
  for (const Element& element : acquisition.elements)
    segment_count = std::max(segment_count, std::ceil(4 * norm(element.line) / wavelength));
  to_checked_count(segment_count * job.sizes.element_count, "element segments");
  job.sizes.segment_count = static_cast<int>(segment_count);
  BoundingBox box;
  for (int segment = 0; segment < job.sizes.segment_count; ++segment)
    for (const Element& element : acquisition.elements) {
      const Vec3 offset = element.line * ((2 * segment + 1) / segment_count - 1);
      const Vec3 position = (element.position + offset) * job.ticks_per_metre;
      job.positions.push_back(to_float(position));
      box.include(position);
    }
  for (const Element& element : acquisition.elements) job.normals.push_back(to_float(element.normal));
  job.medium.directivity = static_cast<float>(std::pow(kPi * acquisition.element_width / wavelength, 2) / 6);
  job.medium.reference_range = static_cast<float>(kReferenceRange * job.ticks_per_metre / segment_count);
  return norm(Vec3{box.x.get_width(), box.y.get_width(), box.z.get_width()});
}

// Appends transmit `index` to `job`. Returns the ticks between its earliest and latest firing times.
double add_transmit(EchoJob& job, const Acquisition& acquisition, size_t index) {
  const Transmit& transmit = acquisition.transmits[index];
  const bool is_firing = transmit.wave != Wave::none;
  const double fc = acquisition.center_frequency, tick_rate = job.ticks_per_metre * acquisition.sound_speed;
  const double lag = acquisition.pulse_delay +
                     (is_firing ? 2 * acquisition.lens_delay : acquisition.lens_delay + transmit.time);
  const double first_tick = (lag - transmit.start_time) * tick_rate + job.sizes.half_pulse_tick_count;
  job.transmits.push_back({is_firing, make_impulse(first_tick, 1, fc * (transmit.phase_time - lag))});
  Extent time_bounds;
  for (size_t e = 0; e < acquisition.elements.size(); ++e) {
    const double time = compute_firing_time(acquisition, transmit, e);
    time_bounds.include(time);
    const double gain = transmit.apodization.empty() ? 1 : transmit.apodization[e];
    job.drives.push_back(make_impulse(time * tick_rate, gain, -fc * time));
  }
  for (int channel = 0; channel < job.sizes.channel_count; ++channel)
    job.channel_elements.push_back(acquisition.get_element_index(index, channel));
  return time_bounds.get_width() * tick_rate;
}

}  // namespace

double compute_firing_time(const Acquisition& acquisition, const Transmit& transmit, size_t element) {
  const auto& [position, normal, line] = acquisition.elements[element];
  Vec3 d = position - transmit.source;
  // A line element fires simultaneously over its full length.
  if (!(line == Vec3{})) d = d - line * (dot(d, line) / dot(line, line));
  switch (transmit.wave) {
    case Wave::plane: return transmit.time + dot(transmit.direction, position) / acquisition.sound_speed;
    case Wave::diverging: return transmit.time + norm(d) / acquisition.sound_speed;
    case Wave::focused: return transmit.time - norm(d) / acquisition.sound_speed;
    case Wave::delays: return transmit.time + transmit.delays[element];
    case Wave::none: break;
  }
  return transmit.time;
}

EchoJob make_echo_job(const Acquisition& acquisition, int64_t sample_count) {
  const double fc = acquisition.center_frequency, fs = acquisition.sampling_frequency;
  EchoJob job;
  EchoSizes& sizes = job.sizes;
  sizes.element_count = static_cast<int>(acquisition.elements.size());
  sizes.transmit_count = static_cast<int>(acquisition.transmits.size());
  sizes.channel_count = static_cast<int>(acquisition.get_channel_count());
  sizes.sample_count = to_checked_count(static_cast<double>(sample_count), "samples");
  sizes.ticks_per_sample = std::max(1, to_checked_count(kTicksPerPeriod * fc / fs, "ticks per sample"));
  const double tick_rate = fs * sizes.ticks_per_sample;
  job.ticks_per_metre = tick_rate / acquisition.sound_speed;
  job.medium.turns_per_tick = static_cast<float>(fc / tick_rate);

  // The amplitude spectrum is at half its maximum (-6 dB) at the band edges.
  const double sigma = std::sqrt(2 * std::log(2.0)) / (kPi * acquisition.bandwidth) * tick_rate;
  sizes.half_pulse_tick_count = to_checked_count(3.5 * sigma, "ticks per pulse");
  for (double tick = -sizes.half_pulse_tick_count; tick <= sizes.half_pulse_tick_count; ++tick)
    job.pulse.push_back(static_cast<float>(std::exp(-tick * tick / (2 * sigma * sigma))));
  const double signal_ticks = 1.0 * sizes.sample_count * sizes.ticks_per_sample;
  sizes.record_tick_count =
      to_checked_count(signal_ticks + 2 * sizes.half_pulse_tick_count + 1, "ticks per record");

  const double diagonal = add_elements(job, acquisition);
  double max_firing_ticks = 0;
  for (int i = 0; i < sizes.transmit_count; ++i)
    max_firing_ticks = std::max(max_firing_ticks, add_transmit(job, acquisition, i));
  sizes.wave_tick_count = to_checked_count(diagonal + max_firing_ticks + 8, "ticks per transmit");
  return job;
}

}  // namespace sono
