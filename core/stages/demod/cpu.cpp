// Demodulation on the CPU. The filter is polyphase, so that loads are contiguous at any decimation.
#include <algorithm>

#include "core/base/parallel.hpp"
#include "core/device/cpu_targets.hpp"
#include "core/stages/common/cpu_samples.hpp"
#include "core/stages/demod/job.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/stages/demod/cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sono::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int kChunkSize = 512;    // output samples per chunk
constexpr int kTapsPerChunk = 64;  // taps of one phase per call of filter_line()
constexpr int kVectorCount = 4;    // output vectors that are accumulated in registers

// line[i] = record[first_sample + i * step], or 0 for an index outside [blanked_count, view.sample_count).
template <class Scalar>
void read_line(const ChannelView& view, const Scalar* record, int blanked_count, int64_t first_sample,
               int64_t step, int64_t line_length, float* HWY_RESTRICT line) {
  const auto find_index = [&](int64_t sample) {
    return std::clamp<int64_t>(ceil_div(sample - first_sample, step), 0, line_length);
  };
  const int64_t begin = find_index(blanked_count), end = find_index(view.sample_count),
                stride = view.sample_stride;
  std::fill(line, line + begin, 0.F);
  const auto copy_samples = [&](auto distance) HWY_ATTR {
    for (int64_t i = begin; i < end; ++i) line[i] = record[first_sample * stride + i * distance];
  };
  switch (step * stride) {  // the compiler vectorises these for a constant distance
    case 1: copy_samples(std::integral_constant<int, 1>()); break;
    case 2: copy_samples(std::integral_constant<int, 2>()); break;
    case 3: copy_samples(std::integral_constant<int, 3>()); break;
    case 4: copy_samples(std::integral_constant<int, 4>()); break;
    default: copy_samples(step * stride);
  }
  std::fill(line + end, line + line_length, 0.F);
}

// (re[m], im[m]) += sum over i of taps[i * step] * line[m + i]
void filter_line(const Complex* taps, int64_t step, int tap_count, const float* line, int output_count,
                 float* re, float* im) {
  const hn::ScalableTag<float> d;
  const int64_t lane_count = hn::MaxLanes(d);
  for (int64_t m = 0; m < output_count; m += kVectorCount * lane_count) {
    hn::Vec<decltype(d)> sum_re[kVectorCount], sum_im[kVectorCount];
    for (int v = 0; v < kVectorCount; ++v) {
      sum_re[v] = hn::Load(d, re + m + v * lane_count);
      sum_im[v] = hn::Load(d, im + m + v * lane_count);
    }
    for (int i = 0; i < tap_count; ++i)
      for (int v = 0; v < kVectorCount; ++v) {
        auto samples = hn::LoadU(d, line + m + i + v * lane_count);
#if HWY_TARGET <= HWY_AVX2
        asm("" : "+v"(samples.raw));  // prevents GCC from repeating the unaligned load for each use
#endif
        sum_re[v] = hn::MulAdd(samples, hn::Set(d, taps[i * step].re), sum_re[v]);
        sum_im[v] = hn::MulAdd(samples, hn::Set(d, taps[i * step].im), sum_im[v]);
      }
    for (int v = 0; v < kVectorCount; ++v) {
      hn::Store(sum_re[v], d, re + m + v * lane_count);
      hn::Store(sum_im[v], d, im + m + v * lane_count);
    }
  }
}

// `index` is a flat index into [frame][transmit][channel].
void demodulate_record(const DemodJob& job, const TransformArgs& args, int64_t index) {
  const ChannelView& view = job.input;
  const int64_t record_count = std::ssize(view.record_offsets), record = index % record_count;
  const int64_t offset = index / record_count * view.frame_stride + view.record_offsets[record];
  const int64_t step = job.decimation, tap_count = std::ssize(job.taps);
  const Complex* rotations = job.rotation.data() + record / view.channel_count * job.sample_count;
  Complex* output = static_cast<Complex*>(args.output) + index * job.sample_count;

  for (int first_output = 0; first_output < job.sample_count; first_output += kChunkSize) {
    const int output_count = std::min(kChunkSize, job.sample_count - first_output);
    const int padded_count =
        round_up<int>(output_count, kVectorCount * hn::MaxLanes(hn::ScalableTag<float>()));
    alignas(64) float re[kChunkSize], im[kChunkSize], line[kChunkSize + kTapsPerChunk];
    std::fill_n(re, padded_count, 0.F);
    std::fill_n(im, padded_count, 0.F);
    for (int64_t phase = 0; phase < std::min(step, tap_count); ++phase)
      for (int64_t tap = phase; tap < tap_count; tap += kTapsPerChunk * step) {
        const int run_length =
            static_cast<int>(std::min<int64_t>(kTapsPerChunk, ceil_div(tap_count - tap, step)));
        visit_scalars(view.type, args.input, [&](const auto* scalars) HWY_ATTR {
          read_line(view, scalars + offset, view.get_first_sample(record),
                    first_output * step + tap - job.centre, step, padded_count + run_length, line);
        });
        filter_line(&job.taps[tap], step, run_length, line, output_count, re, im);
      }
    for (int m = 0; m < output_count; ++m) {
      const Complex rotation = rotations[first_output + m];
      output[first_output + m].re = re[m] * rotation.re - im[m] * rotation.im;
      output[first_output + m].im = re[m] * rotation.im + im[m] * rotation.re;
    }
  }
}

}  // namespace
}  // namespace sono::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sono {
namespace {

HWY_EXPORT(demodulate_record);

class DemodPlan final : public Plan<DemodJob> {
 public:
  DemodPlan(Device& /*device*/, DemodJob job) : job_(std::move(job)) {}

  void run(Queue& /*queue*/, const TransformArgs& args) override {
    const int64_t record_count = job_.input.frame_count * std::ssize(job_.input.record_offsets);
    parallel_for(record_count, 16, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) HWY_DYNAMIC_DISPATCH(demodulate_record)(job_, args, i);
    });
  }

 private:
  DemodJob job_;
};

const bool is_registered = get_cpu_registry().add<DemodJob, DemodPlan>();

}  // namespace
}  // namespace sono
#endif
