// The CPU plan of EchoJob. One thread adds all scatterers to a record in a fixed order, so results are
// reproducible.
#include <algorithm>

#include "core/base/parallel.hpp"
#include "core/device/device.hpp"
#include "core/sim/echoes.hpp"

namespace sono {
namespace {

constexpr int kGroupSize = 4;  // transmits that reuse one trace_paths() result per scatterer

// Stores the three members of `Triple` in separate arrays, so that loops over them vectorise.
template <class Triple>
struct StructOfArrays {
  std::vector<float> a, b, c;

  explicit StructOfArrays(size_t count) : a(count), b(count), c(count) {}
  explicit StructOfArrays(const std::vector<Triple>& values) : StructOfArrays(values.size()) {
    for (size_t i = 0; i < values.size(); ++i) set(i, values[i]);
  }
  SONO_HD Triple operator[](size_t i) const { return {a[i], b[i], c[i]}; }
  SONO_HD void set(size_t i, Triple value) {
    const auto [first, second, third] = value;
    a[i] = first;
    b[i] = second;
    c[i] = third;
  }
};

class EchoPlan final : public Plan<EchoJob> {
 public:
  EchoPlan(Device& /*device*/, const EchoJob& job)
      : job_(job), sizes_(job.sizes), positions_(job.positions), normals_(job.normals), drives_(job.drives) {
    for (const float tap : job.pulse) pulse_.insert(pulse_.end(), 2, tap);
    pulse_.resize(round_up<size_t>(pulse_.size(), 4));
  }

  void run(Queue& /*queue*/, const EchoJob::Args& args) override {
    const int group_count = ceil_div(sizes_.transmit_count, kGroupSize);
    parallel_for(std::ssize(args.frames) * group_count, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        simulate_group(args.frames[i / group_count], static_cast<int>(i % group_count) * kGroupSize,
                       args.output + i / group_count * sizes_.get_frame_size());
    });
  }

 private:
  struct Scratch {
    StructOfArrays<Impulse> paths, arrivals;  // [segment][element]
    std::vector<Complex> train;               // the incident wave's impulse train, zero-padded at both ends
    std::vector<Sample> waveform;
  };
  // The incident wave is `start` convolved with `impulses`, which are one tick apart.
  struct IncidentWave {
    Impulse start;
    std::span<const Complex> impulses;  // with a zero at each end; empty if the wave is only `start`
  };

  // Not inlined, so that the compiler honours __restrict and vectorises the loop.
  [[gnu::noinline]] void trace_paths(Vec3 point, float* __restrict ticks, float* __restrict re,
                                     float* __restrict im) const {
    const Vec3f p = to_float(point * job_.ticks_per_metre);
    const Medium medium = job_.medium;
    const size_t element_count = sizes_.element_count;
    for (size_t row = 0; row < job_.positions.size(); row += element_count)
      for (size_t e = 0; e < element_count; ++e) {
        const Impulse path = medium.trace_path(p - positions_[row + e], normals_[e]);
        ticks[row + e] = path.ticks;
        re[row + e] = path.re;
        im[row + e] = path.im;
      }
  }

  // Sums the pulses of all elements at the point last passed to trace_paths().
  IncidentWave compute_incident_wave(int transmit, Scratch& scratch) const {
    if (!job_.transmits[transmit].is_firing) return {{0, 1, 0}};
    StructOfArrays<Impulse>& arrivals = scratch.arrivals;
    const size_t element_count = sizes_.element_count, drive_offset = transmit * element_count;
    float first_tick = INFINITY, last_tick = -INFINITY;
    for (size_t row = 0; row < arrivals.a.size(); row += element_count) {
#pragma omp simd reduction(min : first_tick) reduction(max : last_tick)
      for (size_t e = 0; e < element_count; ++e) {
        arrivals.set(row + e, convolve(scratch.paths[row + e], drives_[drive_offset + e]));
        first_tick = fast_min(first_tick, arrivals.a[row + e]);
        last_tick = fast_max(last_tick, arrivals.a[row + e]);
      }
    }
    const int padding = kPadding + sizes_.half_pulse_tick_count,
              tick_count = static_cast<int>(last_tick - first_tick) + 3;
    scratch.train.assign(tick_count + 2 * padding + 2 * kPeakStep + 2, {});
    const float origin = first_tick - static_cast<float>(padding);
    Complex* train = scratch.train.data();
    for (size_t i = 0; i < arrivals.a.size(); ++i)
      add_impulse(train, {arrivals.a[i] - origin, arrivals.b[i], arrivals.c[i]});
    if (job_.is_peak_only) return {convolve({first_tick, 1, 0}, find_peak(tick_count, scratch))};
    const auto is_zero = [](Complex value) { return value.re == 0 && value.im == 0; };
    int begin = padding - 1, end = padding + tick_count;
    while (end - begin > 1 && is_zero(train[begin])) ++begin;
    while (end - begin > 1 && is_zero(train[end - 1])) --end;
    return {{origin + static_cast<float>(begin), 1, 0}, {train + begin, train + end}};
  }

  // find_peak() samples the wave every kPeakStep ticks, from kPadding ticks before the first impulse to after
  // the last, and refines the maximum by parabolic interpolation.
  static constexpr int kPeakStep = 2, kPadding = 2 * kPeakStep;
  Impulse find_peak(int tick_count, Scratch& scratch) const {
    std::vector<Sample>& wave = scratch.waveform;
    wave.resize((tick_count - 3 + 2 * kPadding) / kPeakStep + 2);
    apply_pulse(scratch.train.data(), kPeakStep, wave);
    const auto get_power = [](Sample z) { return z.real() * z.real() + z.imag() * z.imag(); };
    const auto peak = std::ranges::max_element(wave.begin() + 1, wave.end() - 1, {}, get_power);
    const float left = std::sqrt(get_power(peak[-1])), right = std::sqrt(get_power(peak[1]));
    const float curvature = left + right - 2 * std::sqrt(get_power(*peak));
    const float shift = curvature < 0 ? clamp((left - right) / (2 * curvature), -1, 1) : 0;
    const Sample slope = (peak[1] - peak[-1]) / 2.F, quadratic = (peak[1] + peak[-1]) / 2.F - *peak;
    const Sample gain = *peak + (slope + quadratic * shift) * shift;
    const float peak_index = static_cast<float>(peak - wave.begin()) + shift;
    return {peak_index * kPeakStep - kPadding, gain.real(), gain.imag()};
  }

  // Adds `wave` to `record`, delayed and scaled by `path`.
  void add_wave(std::span<const Complex> wave, Impulse path, Complex* __restrict record) const {
    const float integer_ticks = std::floor(path.ticks), fraction = path.ticks - integer_ticks;
    if (!(std::fabs(integer_ticks) < 1e9F)) return;
    const int shift = static_cast<int>(integer_ticks), begin = std::max(0, -shift);
    const int end = std::min(static_cast<int>(wave.size()) + 1, sizes_.record_tick_count - shift);
    const Complex* in = wave.data();
#pragma omp simd
    for (int k = begin; k < end; ++k) {
      const float re = in[k].re + (in[k - 1].re - in[k].re) * fraction;
      const float im = in[k].im + (in[k - 1].im - in[k].im) * fraction;
      record[shift + k].re += re * path.re - im * path.im;
      record[shift + k].im += re * path.im + im * path.re;
    }
  }

  void add_echoes(int transmit, const IncidentWave& wave, const StructOfArrays<Impulse>& paths,
                  Complex* records) const {
    const Impulse start = convolve(wave.start, job_.transmits[transmit].record_transform);
    const auto end_tick = static_cast<float>(sizes_.record_tick_count - 1);
    const std::span channel_elements(&job_.channel_elements[int64_t{transmit} * sizes_.channel_count],
                                     sizes_.channel_count);
    for (size_t row = 0; row < paths.a.size(); row += sizes_.element_count)
      for (Complex* record = records; const int element : channel_elements) {
        if (element >= 0) {
          const Impulse path = convolve(start, paths[row + element]);
          if (!wave.impulses.empty()) {
            add_wave(wave.impulses, path, record);
          } else if (path.ticks >= 0 && path.ticks < end_tick) {
            add_impulse(record, path);
          }
        }
        record += sizes_.record_tick_count;
      }
  }

  // Convolves `train` with the pulse envelope. wave[n] is centred on train[n * step + half_pulse_tick_count].
  void apply_pulse(const Complex* train, int step, std::span<Sample> wave) const {
    const size_t tap_count = pulse_.size();
    for (Sample& value : wave) {
      const auto* components = reinterpret_cast<const float*>(train);
      float sums[4] = {};
      for (size_t tap = 0; tap < tap_count; tap += 4) {
#pragma omp simd
        for (size_t i = 0; i < 4; ++i) sums[i] += components[tap + i] * pulse_[tap + i];
      }
      value = {sums[0] + sums[2], sums[1] + sums[3]};
      train += step;
    }
  }

  void simulate_group(std::span<const Scatterer> scatterers, int first_transmit, Sample* frame) const {
    const int64_t transmit_count = std::min(kGroupSize, sizes_.transmit_count - first_transmit);
    const int64_t channel_count = sizes_.channel_count;
    const StructOfArrays<Impulse> zero_impulses(job_.positions.size());
    Scratch scratch{zero_impulses, zero_impulses};
    std::vector<Complex> records(transmit_count * channel_count * sizes_.record_tick_count);
    for (const Scatterer& scatterer : scatterers) {
      trace_paths(scatterer.position, scratch.paths.a.data(), scratch.paths.b.data(), scratch.paths.c.data());
      for (int i = 0; i < transmit_count; ++i) {
        IncidentWave wave = compute_incident_wave(first_transmit + i, scratch);
        wave.start = convolve(wave.start, {0, static_cast<float>(scatterer.amplitude), 0});
        add_echoes(first_transmit + i, wave, scratch.paths,
                   &records[i * channel_count * sizes_.record_tick_count]);
      }
    }
    for (int64_t i = 0; i < transmit_count * channel_count; ++i)
      apply_pulse(
          &records[i * sizes_.record_tick_count], sizes_.ticks_per_sample,
          std::span(frame + (first_transmit * channel_count + i) * sizes_.sample_count, sizes_.sample_count));
  }

  EchoJob job_;
  EchoSizes sizes_;
  StructOfArrays<Vec3f> positions_, normals_;
  StructOfArrays<Impulse> drives_;
  std::vector<float> pulse_;  // the envelope, with each tap duplicated for the real and imaginary parts
};

const bool is_registered = get_cpu_registry().add<EchoJob, EchoPlan>();

}  // namespace
}  // namespace sono
