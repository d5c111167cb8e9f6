#include <algorithm>

#include "cuda/stages/svd/covariance.cuh"
#include "cuda/stages/svd/fp64.cuh"

namespace sono::cuda {
namespace {

// The fp64 kernel treats a voxel's frames as 2 n real values, split into panels of 32. Each warp multiplies
// one pair of panels for one part of the voxels.
constexpr int kPanelWidth = 32, kPanelFrameCount = kPanelWidth / 2, kWarpCount = 16;

// A tile is a pair of panels with row <= column. Tiles are numbered in column-major order.
__host__ __device__ int get_tile_index(int row, int column) { return column * (column + 1) / 2 + row; }

// Lane 4 g + k loads frames 2 g and 2 g + 1 of each panel for voxel k directly from global memory, which is
// possible because the rows and columns of a product may be permuted.
template <bool kEven, bool kWeighted>
__global__ void __launch_bounds__(32 * kWarpCount, 1)
    multiply_panels(const float2* __restrict__ x, const float* __restrict__ weights, int64_t voxel_count,
                    int frame_count, int tile_count, int part_count, double2* __restrict__ partial_sums) {
  const int warp = blockIdx.x * kWarpCount + threadIdx.x / 32;
  const int lane = threadIdx.x % 32, g = lane / 4, k = lane % 4;
  const int tile = warp % tile_count, part = warp / tile_count;
  if (part >= part_count) return;
  int column = 0;
  while (get_tile_index(0, column + 1) <= tile) ++column;
  const int row = tile - get_tile_index(0, column);
  const int64_t first_voxel = voxel_count * part / part_count;
  const int part_size = voxel_count * (part + 1) / part_count - first_voxel;

  // Results for frames beyond `frame_count` are unused, so their indices are clamped.
  const float2* lane_input = x + (first_voxel + k) * frame_count;
  const auto get_frame = [&](int panel) {
    return min(panel * kPanelFrameCount + 2 * g, (frame_count - 1) & ~1);
  };
  const int frames[] = {get_frame(row), get_frame(column)};
  const auto load_frames = [&](int operand, int voxel) {
    if (voxel + k >= part_size) return float4{};
    return load_frame_pair<kEven>(lane_input + int64_t{voxel} * frame_count + frames[operand],
                                  frames[operand] + 1 < frame_count);
  };

  const auto load_weight = [&](int voxel) {
    return kWeighted && voxel + k < part_size ? weights[first_voxel + voxel + k] : 1.F;
  };

  constexpr int kPrefetchDepth = 3;
  // [frame of the row's pair][frame and re/im of the column's pair][layout of multiply_add()]
  double sums[2][4][4] = {};
  float4 prefetched[kPrefetchDepth][2];
  float next_weights[kPrefetchDepth];
  for (int step = 0; step < kPrefetchDepth; ++step) next_weights[step] = load_weight(4 * step);
  for (int step = 0; step < kPrefetchDepth; ++step) {
    prefetched[step][0] = load_frames(0, 4 * step);
    prefetched[step][1] = load_frames(1, 4 * step);
  }
  for (int voxel = 0; voxel < part_size; voxel += 4 * kPrefetchDepth) {
#pragma unroll
    for (int step = 0; step < kPrefetchDepth; ++step) {
      const float4 left = prefetched[step][0], right = prefetched[step][1];
      const float weight = kWeighted ? next_weights[step] : 1;
      const double a[] = {weight * left.x, weight * left.y, weight * left.z, weight * left.w};
      const double b[] = {right.x, right.y, right.z, right.w};
      next_weights[step] = load_weight(voxel + 4 * (kPrefetchDepth + step));
      for (int operand = 0; operand < 2; ++operand)
        prefetched[step][operand] = load_frames(operand, voxel + 4 * (kPrefetchDepth + step));
      for (int i = 0; i < 2; ++i)
        for (int j = 0; j < 4; ++j) multiply_add(sums[i][j], a[2 * i], a[2 * i + 1], b[j]);
    }
  }
  double2* destination = partial_sums + int64_t{warp} * kPanelFrameCount * kPanelFrameCount;
  for (int i = 0; i < 2; ++i)
    for (int j = 0; j < 2; ++j)
      for (int c = 0; c < 2; ++c) {
        const auto &re_sums = sums[i][2 * j], &im_sums = sums[i][2 * j + 1];
        destination[(2 * (2 * k + c) + j) * kPanelFrameCount + 2 * g + i] = {re_sums[c] + im_sums[2 + c],
                                                                             re_sums[2 + c] - im_sums[c]};
      }
}

struct PanelEntries {
  const double2* partial_sums;
  int tile_count;
  __device__ double2 operator()(int part, int i, int j) const {
    const int64_t tile =
        int64_t{part} * tile_count + get_tile_index(i / kPanelFrameCount, j / kPanelFrameCount);
    return partial_sums[(tile * kPanelFrameCount + j % kPanelFrameCount) * kPanelFrameCount +
                        i % kPanelFrameCount];
  }
};

struct Fp32Entries {
  const Complex* partial_sums;
  int frame_count;
  __device__ double2 operator()(int part, int i, int j) const {
    const Complex value = partial_sums[(int64_t{part} * frame_count + j) * frame_count + i];
    return {value.re, value.im};
  }
};

// kLanesPerEntry lanes sum each entry i <= j in a fixed order, and also write its conjugate to (j, i).
constexpr int kLanesPerEntry = 8;
template <class Entries>
__global__ void sum_parts(Entries entries, int part_count, int frame_count, double2* covariance) {
  const int64_t entry = thread_index() / kLanesPerEntry;
  const int i = entry % frame_count, j = entry / frame_count;
  const bool is_active = j < frame_count && i <= j;
  double2 sum{};
#pragma unroll 4
  for (int part = threadIdx.x % kLanesPerEntry; is_active && part < part_count; part += kLanesPerEntry) {
    const double2 value = entries(part, i, j);
    sum.x += value.x;
    sum.y += value.y;
  }
  for (int step = 1; step < kLanesPerEntry; step *= 2) {
    sum.x += __shfl_xor_sync(kAllLanes, sum.x, step);
    sum.y += __shfl_xor_sync(kAllLanes, sum.y, step);
  }
  if (!is_active || threadIdx.x % kLanesPerEntry != 0) return;
  if (i == j) sum.y = 0;
  covariance[j * frame_count + i] = sum;
  covariance[i * frame_count + j] = {sum.x, -sum.y};
}

template <class Entries>
void launch_sum_parts(Queue& queue, Entries entries, int64_t part_count, int frame_count,
                      double2* covariance) {
  launch(queue, sum_parts<Entries>,
         {blocks_for(int64_t{frame_count} * frame_count * kLanesPerEntry, 256), 256}, entries,
         static_cast<int>(part_count), frame_count, covariance);
}

}  // namespace

Covariance::Covariance(Gpu& gpu, int64_t voxel_count, int frame_count)
    : voxel_count_(voxel_count),
      frame_count_(frame_count),
      tile_count_(get_tile_index(0, ceil_div(frame_count, kPanelFrameCount))) {
  // Launches full waves of blocks, and leaves up to two multiprocessors free for other streams.
  const int64_t wave_size = int64_t{kWarpCount} * std::max(gpu.get_sm_count() - 2, 1);
  const int64_t wave_count = std::clamp<int64_t>(voxel_count * tile_count_ / (wave_size * 4096), 1, 8);
  part_count_ = static_cast<int>(
      std::clamp<int64_t>(wave_count * wave_size / tile_count_, 1, ceil_div<int64_t>(voxel_count, 96)));
  partial_sums_ =
      gpu.allocate(sizeof(double2) * kPanelFrameCount * kPanelFrameCount * tile_count_ * part_count_);
}

void Covariance::run(Queue& queue, const Complex* x, const float* weights, double2* covariance) {
  const auto even_kernel = weights ? multiply_panels<true, true> : multiply_panels<true, false>;
  const auto odd_kernel = weights ? multiply_panels<false, true> : multiply_panels<false, false>;
  launch(queue, frame_count_ % 2 == 0 ? even_kernel : odd_kernel,
         {blocks_for(int64_t{tile_count_} * part_count_, kWarpCount), 32 * kWarpCount},
         reinterpret_cast<const float2*>(x), weights, voxel_count_, frame_count_, tile_count_, part_count_,
         partial_sums_.data<double2>());
  launch_sum_parts(queue, PanelEntries{partial_sums_.data<double2>(), tile_count_}, part_count_, frame_count_,
                   covariance);
}

Fp32Covariance::Fp32Covariance(Gpu& gpu, int64_t voxel_count, int frame_count)
    : voxel_count_(voxel_count), frame_count_(frame_count) {
  const int64_t matrix_bytes = sizeof(Complex) * frame_count * frame_count;
  const int64_t part_count = std::clamp<int64_t>((128 << 20) / matrix_bytes, 1, 1024);
  part_size_ = round_up<int64_t>(ceil_div(voxel_count, part_count), 64);
  partial_sums_ = gpu.allocate(matrix_bytes * ceil_div(voxel_count, part_size_));
}

void Fp32Covariance::run(Queue& queue, Blas& blas, const Complex* x, double2* covariance) {
  const int64_t full_part_count = voxel_count_ / part_size_, remainder = voxel_count_ % part_size_;
  const auto multiply_parts = [&](int64_t first_part, int64_t voxel_count, int64_t part_count) {
    const Complex* source = x + first_part * part_size_ * frame_count_;
    blas.multiply(queue, partial_sums_.data<Complex>() + first_part * frame_count_ * frame_count_,
                  {source, frame_count_, voxel_count}, {source, frame_count_, voxel_count, true}, 1, nullptr,
                  static_cast<int>(part_count));
  };
  if (full_part_count > 0) multiply_parts(0, part_size_, full_part_count);
  if (remainder > 0) multiply_parts(full_part_count, remainder, 1);
  launch_sum_parts(queue, Fp32Entries{partial_sums_.data<Complex>(), frame_count_},
                   full_part_count + (remainder > 0), frame_count_, covariance);
}

}  // namespace sono::cuda
