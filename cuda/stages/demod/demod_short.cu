// Demodulation with a short, fully unrolled filter whose taps are kernel parameters. Each thread computes
// kOutputCount outputs.
#include <algorithm>

#include "cuda/stages/demod/demod_short.cuh"

namespace sono::cuda {
namespace {

constexpr int kOutputCount = 8, kMaxRadius = 32, kThreadCount = 128;
// Lanes per warp that compute outputs. The first and last lanes only load halo samples.
constexpr int kOutputLaneCount = 30;

struct FirArgs {
  SampleView input;
  int channel_count, output_count;
  const float2* rotation;       // [transmit][output]
  float2 taps[2 * kMaxRadius];  // the centre is at kMaxRadius
};

// kCount consecutive samples in their memory representation.
template <class Value, int kCount>
struct PackedSamples {
  static constexpr int kWordCount = kCount * sizeof(Value) / 4, kChunkSize = sizeof(uint4) / sizeof(Value);
  uint32_t words[kWordCount];

  __device__ float operator[](int i) const {
    if constexpr (std::is_same_v<Value, float>) return __uint_as_float(words[i]);
    // The conversion instruction has 1/8 of the multiply throughput, so the bits are inserted in a mantissa.
    return __uint_as_float(__byte_perm(words[i / 2] ^ 0x80008000, 0x4b000000, i % 2 ? 0x7432 : 0x7410)) -
           0x808000;
  }

  // Samples whose index relative to `source` is outside [low, high) are not read, and are set to 0.
  __device__ static PackedSamples load(const Value* source, int64_t stride, int low, int high) {
    PackedSamples packed;
    const int misalignment = reinterpret_cast<uintptr_t>(source) % sizeof(uint4);
    const int lead_count = misalignment / sizeof(Value);
    if (stride != 1 || -lead_count < low || kCount + (misalignment ? kChunkSize - lead_count : 0) > high) {
      const auto load_bits = [&](int i) -> uint32_t {
        using Bits = std::conditional_t<sizeof(Value) == 2, uint16_t, uint32_t>;
        return i >= low && i < high ? __ldg(reinterpret_cast<const Bits*>(source) + i * stride) : 0;
      };
      for (int i = 0; i < kWordCount; ++i)
        packed.words[i] =
            sizeof(Value) == 2 ? load_bits(2 * i + 1) * 0x10000 + load_bits(2 * i) : load_bits(i);
      return packed;
    }
    uint4 chunks[kWordCount / 4 + 1] = {};
    for (int i = 0; i <= kWordCount / 4; ++i)
      if (i < kWordCount / 4 || misalignment)
        chunks[i] = __ldg(reinterpret_cast<const uint4*>(source - lead_count) + i);
    uint32_t words[kWordCount + 4];
    memcpy(words, chunks, sizeof words);
    if (misalignment) {
      for (int i = 0; i < kWordCount + 2; ++i) words[i] = misalignment & 8 ? words[i + 2] : words[i];
      for (int i = 0; i < kWordCount + 1; ++i) words[i] = misalignment & 4 ? words[i + 1] : words[i];
      for (int i = 0; i < kWordCount && sizeof(Value) == 2; ++i)
        words[i] = __funnelshift_r(words[i], words[i + 1], 8 * misalignment);
    }
    memcpy(&packed, words, sizeof packed);
    return packed;
  }
};

// All taps are less than kRadius samples from the centre. With kIsQuarterRate, the carrier is at a quarter of
// the sampling frequency, so the taps are alternately real and imaginary.
template <class Value, int kDecimation, int kRadius, bool kIsQuarterRate>
__global__ void __launch_bounds__(kThreadCount)
    demodulate(const __grid_constant__ FirArgs job, const void* input, float2* __restrict__ output,
               unsigned chunk_count) {
  const unsigned lane = threadIdx.x % 32, chunks_per_record = ceil_div(job.output_count, kOutputCount);
  const unsigned raw_index = static_cast<unsigned>(thread_index() / 32) * kOutputLaneCount + lane - 1;
  const unsigned index = min(raw_index, chunk_count - 1);
  const unsigned row = index / chunks_per_record, record = row % job.input.record_count;
  const int first_output = index % chunks_per_record * kOutputCount, first_input = first_output * kDecimation;
  const Value* source = static_cast<const Value*>(input) +
                        job.input.get_offset(row / job.input.record_count, record, first_input);

  // A thread loads the kLocalCount samples of its outputs, and gets the halo samples from the adjacent lanes.
  constexpr int kLocalCount = kOutputCount * kDecimation;
  static_assert(kRadius <= kLocalCount);
  using LocalSamples = PackedSamples<Value, kLocalCount>;
  const LocalSamples local =
      LocalSamples::load(source, job.input.sample_stride, job.input.get_first_sample(record) - first_input,
                         job.input.sample_count - first_input);
  constexpr int kHaloWordCount = PackedSamples<Value, kRadius>::kWordCount;
  PackedSamples<Value, kLocalCount + 2 * kRadius> samples;
  for (int i = 0; i < LocalSamples::kWordCount; ++i) samples.words[kHaloWordCount + i] = local.words[i];
#pragma unroll
  for (int i = 0; i < kHaloWordCount; ++i) {
    const uint32_t left_halo =
        __shfl_up_sync(kAllLanes, local.words[LocalSamples::kWordCount - kHaloWordCount + i], 1);
    const uint32_t right_halo = __shfl_down_sync(kAllLanes, local.words[i], 1);
    samples.words[i] = first_output > 0 ? left_halo : 0;
    samples.words[kHaloWordCount + LocalSamples::kWordCount + i] =
        first_output + kOutputCount < job.output_count ? right_halo : 0;
  }
  float2 sums[kOutputCount] = {};
#pragma unroll
  for (int i = 0; i < kLocalCount + 2 * kRadius; ++i)
#pragma unroll
    for (int m = 0; m < kOutputCount; ++m)
      if (const int offset = i - kRadius - m * kDecimation; offset > -kRadius && offset < kRadius) {
        const float2 tap = job.taps[kMaxRadius + offset];
        if (!kIsQuarterRate || offset % 2 == 0) sums[m].x += tap.x * samples[i];
        if (!kIsQuarterRate || offset % 2 != 0) sums[m].y += tap.y * samples[i];
      }

  // A warp's outputs are contiguous. They are transposed in shared memory, so that the stores are coalesced.
  __shared__ float2 staging[kThreadCount][kOutputCount + 1];
  const int64_t position = int64_t{row} * job.output_count + first_output;
  const int64_t base = __shfl_sync(kAllLanes, position, 1);
  const int valid_count = lane - 1 < kOutputLaneCount && raw_index < chunk_count
                              ? min(kOutputCount, job.output_count - first_output)
                              : 0;
  for (int m = 0; m < kOutputCount; ++m) staging[threadIdx.x][m] = sums[m];
  staging[threadIdx.x][kOutputCount] = {
      __uint_as_float(static_cast<unsigned>(position - base) << 4 | valid_count),
      __uint_as_float(record / job.channel_count * job.output_count + first_output)};
  __syncwarp();
  const unsigned m = lane % kOutputCount;
#pragma unroll
  for (unsigned source_lane = lane / kOutputCount, step = 0; step < kOutputCount;
       ++step, source_lane += 32 / kOutputCount) {
    const float2* slot = staging[threadIdx.x - lane + source_lane];
    const float2 a = slot[m], metadata = slot[kOutputCount];
    const unsigned extent = __float_as_uint(metadata.x);
    const float2 factor = __ldg(job.rotation + __float_as_uint(metadata.y) + (m < extent % 16 ? m : 0));
    if (m < extent % 16)
      output[base + extent / 16 + m] = {a.x * factor.x - a.y * factor.y, a.x * factor.y + a.y * factor.x};
  }
}

using Kernel = void (*)(FirArgs, const void*, float2*, unsigned);

template <class Value, bool kIsQuarterRate>
Kernel select_kernel(int decimation, int radius) {
  if (decimation == 2 && radius <= 8) return demodulate<Value, 2, 8, kIsQuarterRate>;
  if (decimation != 4 || radius > kMaxRadius) return nullptr;
  return radius <= 16   ? demodulate<Value, 4, 16, kIsQuarterRate>
         : radius <= 24 ? demodulate<Value, 4, 24, kIsQuarterRate>
                        : demodulate<Value, 4, 32, kIsQuarterRate>;
}

template <class Value>
Kernel select_kernel(const DemodJob& job) {
  const int tap_count = static_cast<int>(job.taps.size());
  const int radius = std::max(job.centre + 1, tap_count - job.centre);
  bool is_quarter_rate = true;
  for (int k = 0; k < tap_count; ++k)
    is_quarter_rate &= std::abs((k - job.centre) % 2 ? job.taps[k].re : job.taps[k].im) <
                       1e-9 * std::abs(job.taps[job.centre].re);
  return is_quarter_rate ? select_kernel<Value, true>(job.decimation, radius)
                         : select_kernel<Value, false>(job.decimation, radius);
}

class ShortDemodPlan final : public Plan<DemodJob> {
 public:
  ShortDemodPlan(Device& device, const DemodJob& job, Kernel kernel)
      : table_(device, job.input),
        rotation_(device.upload_table(job.rotation)),
        kernel_(kernel),
        fir_args_{table_.get_view(), job.input.channel_count, job.sample_count, rotation_.data<float2>()},
        chunk_count_(blocks_for(std::ssize(job.input.record_offsets) * job.input.frame_count *
                                    ceil_div(job.sample_count, kOutputCount),
                                1)) {
    for (size_t k = 0; k < job.taps.size(); ++k)
      fir_args_.taps[kMaxRadius - job.centre + k] = {job.taps[k].re, job.taps[k].im};
  }

  void run(Queue& queue, const TransformArgs& args) override {
    launch(queue, kernel_, {blocks_for(chunk_count_, kThreadCount / 32 * kOutputLaneCount), kThreadCount},
           fir_args_, args.input, static_cast<float2*>(args.output), chunk_count_);
  }

 private:
  SampleTable table_;
  Memory rotation_;
  Kernel kernel_;
  FirArgs fir_args_;
  unsigned chunk_count_;
};

}  // namespace

PlanPtr<DemodJob> plan_short_demod(Device& device, const DemodJob& job) {
  const ChannelView& view = job.input;
  const Kernel kernel = view.type == DataType::float32 ? select_kernel<float>(job)
                        : view.type == DataType::int16 ? select_kernel<short>(job)
                                                       : nullptr;
  if (!kernel || job.rotation.size() > UINT32_MAX) return nullptr;
  return std::make_unique<ShortDemodPlan>(device, job, kernel);
}

}  // namespace sono::cuda
