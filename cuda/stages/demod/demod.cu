// Demodulation as a polyphase filter. For output m, tap k = j * decimation + phase multiplies sample m + j of
// the stream of that phase, so a thread reuses each loaded sample for kOutputsPerLane outputs.
#include "cuda/stages/demod/demod_short.cuh"

namespace sono::cuda {
namespace {

constexpr int kWarpCount = 4, kOutputsPerLane = 4, kOutputsPerWarp = 32 * kOutputsPerLane;
constexpr size_t kMaxSharedBytes = 48 << 10;

struct PolyphaseArgs {
  SampleView input;
  int channel_count, decimation, output_count, centre;
  int taps_per_phase;      // a multiple of four
  const float2* taps;      // [phase][taps_per_phase]
  const float2* rotation;  // [transmit][output]

  // Returns the pitch of one phase's stream, in words. A pitch of 8 modulo 32 avoids bank conflicts among
  // four phases.
  __host__ __device__ int get_pitch() const { return round_up(kOutputsPerWarp + taps_per_phase - 8, 32) + 8; }
  __device__ float2 rotate(float2 sum, int record, int output) const {
    const float2 factor = rotation[int64_t{record / channel_count} * output_count + output];
    return {sum.x * factor.x - sum.y * factor.y, sum.x * factor.y + sum.y * factor.x};
  }
};

// One warp computes kOutputsPerWarp outputs of one record in one frame.
template <class Value>
__global__ void __launch_bounds__(32 * kWarpCount)
    demodulate_chunks(PolyphaseArgs job, const Value* __restrict__ input, float2* __restrict__ output,
                      unsigned chunk_count) {
  extern __shared__ float4 shared[];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, pitch = job.get_pitch();
  const unsigned chunk = blockIdx.x * kWarpCount + warp;
  const unsigned chunks_per_record = ceil_div(job.output_count, kOutputsPerWarp);
  if (chunk >= chunk_count) return;
  const unsigned row = chunk / chunks_per_record;
  const int first_output = chunk % chunks_per_record * kOutputsPerWarp, record = row % job.input.record_count;
  float* streams = reinterpret_cast<float*>(shared) + warp * job.decimation * pitch;

  // Sample indices are relative to the first sample that is not blanked.
  const int blanked_count = job.input.get_first_sample(record);
  const unsigned sample_count = job.input.sample_count - blanked_count;
  const Value* source = input + job.input.get_offset(row / job.input.record_count, record, blanked_count);
  const int first_input = first_output * job.decimation - job.centre - blanked_count;
  const int input_count = (min(kOutputsPerWarp, round_up(job.output_count - first_output, kOutputsPerLane)) +
                           job.taps_per_phase) *
                          job.decimation;
  const unsigned reciprocal = (1U << 20) / job.decimation + 1;  // exact for any index within shared memory
  constexpr int kLoadCount = 10;
  for (int batch = lane; batch < input_count; batch += 32 * kLoadCount) {
    Value values[kLoadCount];
    for (int k = 0; k < kLoadCount; ++k) {
      const unsigned sample = first_input + batch + 32 * k;
      values[k] = sample < sample_count ? source[sample * job.input.sample_stride] : Value{};
    }
    for (int k = 0; k < kLoadCount; ++k) {
      const int i = batch + 32 * k, column = i * reciprocal >> 20;
      if (i < input_count) streams[(i - column * job.decimation) * pitch + column] = values[k];
    }
  }
  __syncwarp();
  const int lane_start = first_output + kOutputsPerLane * lane;
  if (lane_start >= job.output_count) return;

  float2 sums[kOutputsPerLane] = {};
  const auto* taps = reinterpret_cast<const float4*>(job.taps);
  for (int phase = 0; phase < job.decimation; ++phase) {
    const auto* stream = reinterpret_cast<const float4*>(streams + phase * pitch) + lane;
    float4 current = *stream;
#pragma unroll 1
    for (int j = 0; j < job.taps_per_phase; j += 4, taps += 2) {
      const float4 next = *++stream, a = __ldg(taps), b = __ldg(taps + 1);
      const float x[] = {current.x, current.y, current.z, current.w, next.x, next.y, next.z};
      const float2 g[] = {{a.x, a.y}, {a.z, a.w}, {b.x, b.y}, {b.z, b.w}};
      for (int m = 0; m < kOutputsPerLane; ++m)
        for (int k = 0; k < 4; ++k) {
          sums[m].x += g[k].x * x[m + k];
          sums[m].y += g[k].y * x[m + k];
        }
      current = next;
    }
  }
  float2* destination = output + int64_t{row} * job.output_count + lane_start;
  for (int m = 0; m < kOutputsPerLane; ++m)
    sums[m] = job.rotate(sums[m], record, min(lane_start + m, job.output_count - 1));
  if (job.output_count % 2 == 0) {
    for (int m = 0; m < kOutputsPerLane; m += 2)
      if (lane_start + m < job.output_count)
        *reinterpret_cast<float4*>(destination + m) = {sums[m].x, sums[m].y, sums[m + 1].x, sums[m + 1].y};
  } else {
    for (int m = 0; m < kOutputsPerLane; ++m)
      if (lane_start + m < job.output_count) destination[m] = sums[m];
  }
}

// The fallback for filters that do not fit in shared memory: one thread per output sample.
template <class Value>
struct DemodulateSample {
  PolyphaseArgs job;
  const Value* input;
  float2* output;

  __device__ void operator()(int64_t index) const {
    const int64_t row = index / job.output_count;
    const int m = index % job.output_count, record = row % job.input.record_count;
    const int blanked_count = job.input.get_first_sample(record);
    const unsigned sample_count = job.input.sample_count - blanked_count;
    const Value* source = input + job.input.get_offset(row / job.input.record_count, record, blanked_count);
    float2 sum{};
    for (int j = 0; j < job.taps_per_phase; ++j)
      for (int phase = 0; phase < job.decimation; ++phase) {
        const unsigned sample = (m + j) * job.decimation + phase - job.centre - blanked_count;
        const float x = sample < sample_count ? source[sample * job.input.sample_stride] : 0;
        const float2 tap = job.taps[phase * job.taps_per_phase + j];
        sum.x += tap.x * x;
        sum.y += tap.y * x;
      }
    output[index] = job.rotate(sum, record, m);
  }
};

class DemodPlan final : public Plan<DemodJob> {
 public:
  DemodPlan(Device& device, const DemodJob& job)
      : table_(device, job.input),
        is_float_(job.input.type == DataType::float32),
        rotation_(device.upload_table(job.rotation)) {
    const int taps_per_phase = round_up(ceil_div(static_cast<int>(job.taps.size()), job.decimation), 4);
    std::vector<Complex> taps(static_cast<size_t>(taps_per_phase) * job.decimation);
    for (size_t k = 0; k < job.taps.size(); ++k)
      taps[k % job.decimation * taps_per_phase + k / job.decimation] = job.taps[k];
    taps_ = device.upload_table(taps);
    job_ = {table_.get_view(), job.input.channel_count, job.decimation,       job.sample_count,
            job.centre,        taps_per_phase,          taps_.data<float2>(), rotation_.data<float2>()};
  }

  void run(Queue& queue, const TransformArgs& args) override {
    is_float_ ? demodulate<float>(queue, args) : demodulate<short>(queue, args);
  }

 private:
  template <class Value>
  void demodulate(Queue& queue, const TransformArgs& args) {
    const auto* input = static_cast<const Value*>(args.input);
    auto* output = static_cast<float2*>(args.output);
    const int64_t row_count = int64_t{job_.input.frame_count} * job_.input.record_count;
    const size_t shared_bytes = sizeof(float) * kWarpCount * job_.decimation * job_.get_pitch();
    if (shared_bytes > kMaxSharedBytes)
      return for_each(queue, row_count * job_.output_count, DemodulateSample<Value>{job_, input, output});
    const unsigned chunk_count = blocks_for(row_count * ceil_div(job_.output_count, kOutputsPerWarp), 1);
    launch(queue, demodulate_chunks<Value>,
           {blocks_for(chunk_count, kWarpCount), 32 * kWarpCount, shared_bytes}, job_, input, output,
           chunk_count);
  }

  SampleTable table_;
  bool is_float_;
  Memory rotation_, taps_;
  PolyphaseArgs job_{};
};

const bool is_registered =
    get_gpu_registry().add<DemodJob>([](Device& device, const DemodJob& job) -> PlanPtr<DemodJob> {
      if (auto plan = plan_short_demod(device, job)) return plan;
      return std::make_unique<DemodPlan>(device, job);
    });

}  // namespace
}  // namespace sono::cuda
