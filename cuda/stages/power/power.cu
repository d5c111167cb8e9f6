// Power Doppler on the GPU. A block reads a range of voxels as a flat array, so that the access pattern is
// independent of the frame count, and sums the squared magnitudes per voxel in shared memory.
#include <algorithm>

#include "core/stages/power/job.hpp"
#include "cuda/runtime/runtime.cuh"

namespace sono::cuda {
namespace {

constexpr int kThreadCount = 256, kWarpCount = kThreadCount / 32;
constexpr int kLoadCount = 8;                             // 16-byte loads in flight per thread
constexpr int kTileSize = 2 * kLoadCount * kThreadCount;  // samples
constexpr int kMinWarpFrameCount = 128;  // from this count on, a tile has too few voxels for one per thread

__device__ float abs2(float re, float im) { return re * re + im * im; }

// tile[i] = |samples[i]|^2 for i < sample_count, which is 1 to kTileSize. All threads must call this.
__device__ void load_tile(const Complex* samples, int sample_count, float* tile) {
  const int thread = static_cast<int>(threadIdx.x);
  const int head_count = reinterpret_cast<uintptr_t>(samples) % sizeof(float4) != 0;
  const int pair_count = (sample_count - head_count) / 2;
  const auto* aligned_pairs = reinterpret_cast<const float4*>(samples + head_count);
  float4 values[kLoadCount];
#pragma unroll
  for (int i = 0; i < kLoadCount; ++i) {
    const int pair = thread + i * kThreadCount;
    values[i] = pair < pair_count ? __ldg(aligned_pairs + pair) : float4{};
  }
  // At most one sample at each end is outside the aligned pairs.
  if (const int end = thread == 0 ? 0 : sample_count - 1;
      thread < 2 && (end < head_count || end >= head_count + 2 * pair_count))
    tile[end] = abs2(samples[end].re, samples[end].im);
#pragma unroll
  for (int i = 0; i < kLoadCount; ++i) {
    const int pair = thread + i * kThreadCount;
    if (pair >= pair_count) continue;
    tile[head_count + 2 * pair] = abs2(values[i].x, values[i].y);
    tile[head_count + 2 * pair + 1] = abs2(values[i].z, values[i].w);
  }
  __syncthreads();
}

// The voxels of this block.
struct VoxelRange {
  int64_t first;
  int count;

  __device__ VoxelRange(int64_t voxel_count, int block_voxels)
      : first(int64_t{blockIdx.x} * block_voxels),
        count(static_cast<int>(voxel_count - first < block_voxels ? voxel_count - first : block_voxels)) {}
};

__global__ void __launch_bounds__(kThreadCount)
    sum_per_thread(PowerJob::Args args, int64_t voxel_count, int block_voxels) {
  __shared__ float tile[kTileSize];
  const VoxelRange range(voxel_count, block_voxels);
  const int frame_count = static_cast<int>(args.frame_count);
  load_tile(args.input + range.first * frame_count, range.count * frame_count, tile);
  // With an even stride, adjacent threads would have bank conflicts, so each starts one frame later.
  const int first_frame = frame_count % 2 == 0 ? static_cast<int>(threadIdx.x) % frame_count : 0;
  for (int voxel = static_cast<int>(threadIdx.x); voxel < range.count; voxel += kThreadCount) {
    float energy = 0;
    for (int frame = first_frame; frame < first_frame + frame_count; ++frame)
      energy += tile[voxel * frame_count + (frame < frame_count ? frame : frame - frame_count)];
    args.accumulate(range.first + voxel, energy);
  }
}

// If frame_count > kTileSize, each block processes one voxel in several iterations.
__global__ void __launch_bounds__(kThreadCount)
    sum_per_warp(PowerJob::Args args, int64_t voxel_count, int block_voxels) {
  __shared__ float tile[kTileSize];
  __shared__ float energies[kTileSize / kMinWarpFrameCount];
  const VoxelRange range(voxel_count, block_voxels);
  const int thread = static_cast<int>(threadIdx.x), lane = thread % 32;
  double total_energy = 0;  // of voxel `thread`
  for (int64_t offset = 0; offset < args.frame_count; offset += kTileSize) {
    const int frame_count =
        static_cast<int>(args.frame_count - offset < kTileSize ? args.frame_count - offset : kTileSize);
    load_tile(args.input + range.first * args.frame_count + offset, range.count * frame_count, tile);
    for (int voxel = thread / 32; voxel < range.count; voxel += kWarpCount) {
      float energy = 0;
      for (int frame = lane; frame < frame_count; frame += 32) energy += tile[voxel * frame_count + frame];
      energy = warp_sum(energy);
      if (lane == 0) energies[voxel] = energy;
    }
    __syncthreads();
    if (thread < range.count) total_energy += energies[thread];
  }
  if (thread < range.count) args.accumulate(range.first + thread, total_energy);
}

class PowerPlan final : public Plan<PowerJob> {
 public:
  PowerPlan(Device& /*device*/, const PowerJob& job) : job_(job) {}

  void run(Queue& queue, const PowerJob::Args& args) override {
    const auto block_voxels = static_cast<int>(std::max<int64_t>(1, kTileSize / args.frame_count));
    launch(queue, args.frame_count < kMinWarpFrameCount ? sum_per_thread : sum_per_warp,
           {blocks_for(job_.voxel_count, block_voxels), kThreadCount}, args, job_.voxel_count, block_voxels);
  }

 private:
  PowerJob job_;
};

const bool is_registered = get_gpu_registry().add<PowerJob, PowerPlan>();

}  // namespace
}  // namespace sono::cuda
