// Rounding noise is white in slow time, so no clutter filter removes it. It is compared with the noise floor:
// the smallest eigenvalue of the covariance C of kWindowLength consecutive frames. That is the power which
// remains after all clutter is removed, whether the clutter is static, moving or broadband.
//
// With q the rounding noise's power, the floor exceeds q / kMaxNoiseRatio exactly if C - (q / kMaxNoiseRatio)
// I is positive definite, which Gaussian elimination shows by the signs of its pivots.
#include "cuda/stages/reorder/rounding_check.cuh"

namespace sono::cuda {
namespace {

constexpr int kWindowLength = 16;
constexpr int kThreadCount = kWindowLength * kWindowLength;
constexpr int kBatchCount = 2;  // a batch has one point per thread
constexpr int kPointCount = kBatchCount * kThreadCount;
constexpr int kTileSize = 4;  // a thread sums kTileSize x kTileSize entries of C
constexpr int kGroupCount = kTileSize * kTileSize;
// The smallest sample eigenvalue of 512 points is 0.63 to 0.88 of the true floor, depending on the clutter's
// rank. So the true ratio at this threshold is 0.6% to 0.84%.
constexpr double kMaxNoiseRatio = 0.0095;

// Loads `frame_count` frames at one point of the block's depth band. With few records, the band is widened
// until its points are distinct. Each band starts at a different frame and record.
template <class Value>
__device__ void load_point(const SampleView& view, const Value* input, unsigned point, int frame_count,
                           float gain, float2 (&values)[kWindowLength]) {
  const int band = blockIdx.x;
  const int min_sample_count =
      max(ceil_div(view.sample_count, kDepthBandCount), ceil_div(kPointCount, view.record_count));
  const int sample_count = min(min_sample_count, view.sample_count);
  const int sample =
      int64_t{view.sample_count - sample_count} * band / (kDepthBandCount - 1) + point % sample_count;
  const int64_t record_offset =
      int64_t{point / sample_count} * view.record_count / ceil_div(kPointCount, sample_count);
  const int record = (record_offset + band * 37) % view.record_count;
  const int first_frame =
      (band * 23 % kDepthBandCount) * int64_t{view.frame_count - frame_count} / (kDepthBandCount - 1);
  const Value* source = input + view.get_offset(first_frame, record, sample);
  const bool is_blanked = sample < view.get_first_sample(record);
#pragma unroll
  for (int frame = 0; frame < kWindowLength; ++frame) {
    const float2 value =
        unpack_sample(frame < frame_count && !is_blanked ? source[frame * view.frame_stride] : Value{});
    // An unused channel may contain NaN.
    values[frame] = isfinite(value.x + value.y) ? float2{gain * value.x, gain * value.y} : float2{};
  }
}

// `entry` is this thread's entry of a Hermitian matrix. All threads get the result.
__device__ bool is_positive_definite(double2 entry, int order) {
  __shared__ double2 pivot_columns[kWindowLength][kWindowLength];
  const int row = threadIdx.x / kWindowLength;
  const int column = threadIdx.x % kWindowLength;
  for (int step = 0; step < order; ++step) {
    if (column == step) pivot_columns[step][row] = entry;
    __syncthreads();
    const double pivot = pivot_columns[step][step].x;
    if (!(pivot > 0)) return false;
    if (column <= step || row < column) continue;
    const double2 a = pivot_columns[step][row];
    const double2 b = pivot_columns[step][column];
    const double inverse_pivot = 1 / pivot;
    entry.x -= (a.x * b.x + a.y * b.y) * inverse_pivot;
    entry.y -= (a.y * b.x - a.x * b.y) * inverse_pivot;
  }
  return true;
}

// One block per depth band. The threshold is about 4e-6 of the diagonal of C, so only 32 products are summed
// in fp32, and the partial sums are added in fp64.
template <class Value>
__global__ void __launch_bounds__(kThreadCount)
    check_band(SampleView view, const Value* __restrict__ input, const unsigned* peak, int* needs_remainder) {
  __shared__ float2 scratch[kWindowLength][kThreadCount + 1];  // [frame][point], then [group][entry]
  __shared__ float warp_noise[kThreadCount / 32];
  const int frame_count = min(view.frame_count, kWindowLength);
  const float gain = ldexpf(1, -get_scale_exponent(peak));
  float2 values[kBatchCount][kWindowLength];
  float noise_energy = 0;
#pragma unroll
  for (int batch = 0; batch < kBatchCount; ++batch)
    load_point(view, input, batch * kThreadCount + threadIdx.x, frame_count, gain, values[batch]);
#pragma unroll
  for (int batch = 0; batch < kBatchCount; ++batch)
#pragma unroll
    for (const float2 value : values[batch])
      noise_energy +=
          get_remainder(value.x) * get_remainder(value.x) + get_remainder(value.y) * get_remainder(value.y);
  noise_energy = warp_sum(noise_energy);
  if (threadIdx.x % 32 == 0) warp_noise[threadIdx.x / 32] = noise_energy;

  const int group = threadIdx.x % kGroupCount;
  const int first_row = threadIdx.x / kGroupCount / kTileSize * kTileSize;
  const int first_column = threadIdx.x / kGroupCount % kTileSize * kTileSize;
  float2 sums[kTileSize][kTileSize] = {};
#pragma unroll
  for (int batch = 0; batch < kBatchCount; ++batch) {
#pragma unroll
    for (int frame = 0; frame < kWindowLength; ++frame) scratch[frame][threadIdx.x] = values[batch][frame];
    __syncthreads();
    for (int point = group; point < kThreadCount; point += kGroupCount)
#pragma unroll
      for (int i = 0; i < kTileSize; ++i)
#pragma unroll
        for (int j = 0; j < kTileSize; ++j) {
          const float2 a = scratch[first_row + i][point];
          const float2 b = scratch[first_column + j][point];
          sums[i][j].x += a.x * b.x + a.y * b.y;
          sums[i][j].y += a.y * b.x - a.x * b.y;
        }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kTileSize; ++i)
#pragma unroll
    for (int j = 0; j < kTileSize; ++j)
      scratch[group][(first_row + i) * kWindowLength + first_column + j] = sums[i][j];
  __syncthreads();

  double2 entry{};
  for (int group_index = 0; group_index < kGroupCount; ++group_index) {
    entry.x += scratch[group_index][threadIdx.x].x;
    entry.y += scratch[group_index][threadIdx.x].y;
  }
  noise_energy = 0;
  for (const float partial_sum : warp_noise) noise_energy += partial_sum;
  if (threadIdx.x % (kWindowLength + 1) == 0) entry.x -= noise_energy / frame_count / kMaxNoiseRatio;
  const bool is_needed = noise_energy > 0 && !is_positive_definite(entry, frame_count);
  if (threadIdx.x == 0) needs_remainder[blockIdx.x] = is_needed;
}

}  // namespace

void check_rounding(Queue& queue, SampleView view, DataType type, const void* input, const unsigned* peak,
                    int* needs_remainder) {
  const LaunchShape shape{kDepthBandCount, kThreadCount};
  if (type == DataType::complex64) {
    launch(queue, check_band<float2>, shape, view, static_cast<const float2*>(input), peak, needs_remainder);
  } else {
    launch(queue, check_band<uint32_t>, shape, view, static_cast<const uint32_t*>(input), peak,
           needs_remainder);
  }
}

}  // namespace sono::cuda
