// The wall filters on the GPU. A filter reads one voxel's frames sequentially, which would not coalesce in
// global memory, so each block loads a tile of voxels into shared memory and filters its rows there.
#include <cuda_pipeline_primitives.h>

#include <algorithm>
#include <bit>

#include "core/stages/wall/job.hpp"
#include "cuda/runtime/runtime.cuh"

namespace sono::cuda {
namespace {

constexpr int kThreadCount = 128;
// 28 KiB, so that several blocks per multiprocessor overlap loads and filtering
constexpr int kTileSize = 3584;
constexpr int kMaxChunkSize = 256;  // frames; a longer ensemble is processed in several chunks

struct Tiling {
  int64_t voxel_count;
  int row_count, chunk_size;
  int pitch;       // odd, so that the rows of a warp are in different banks
  int lane_count;  // lanes per row; a power of two, at most 32
};

// Calls body(tile index, tensor index) for each value. Adjacent threads get adjacent values.
template <class Body>
__device__ void for_each_value(int row_count, int chunk_size, int pitch, int64_t frame_count,
                               const Body& body) {
  const int thread = static_cast<int>(threadIdx.x);
  const int frame_step = kThreadCount % chunk_size, row_step = kThreadCount / chunk_size;
  int frame = thread % chunk_size, tile_index = thread / chunk_size * pitch + frame;
  int64_t tensor_index = thread / chunk_size * frame_count + frame;
#pragma unroll 4
  for (int index = thread; index < row_count * chunk_size; index += kThreadCount) {
    body(tile_index, tensor_index);
    frame += frame_step;
    tile_index += row_step * pitch + frame_step;
    tensor_index += row_step * frame_count + frame_step;
    if (frame >= chunk_size) {
      frame -= chunk_size;
      tile_index += pitch - chunk_size;
      tensor_index += frame_count - chunk_size;
    }
  }
}

template <class Filter>
__global__ void __launch_bounds__(kThreadCount)
    filter_tiles(const __grid_constant__ WallJob::Args args, Tiling tiling) {
  __shared__ Complex tile[kTileSize];
  __shared__ __align__(16) float basis[Filter::kTermCount > 0 ? Filter::kTermCount * kMaxChunkSize : 1];
  const int64_t first_voxel = int64_t{blockIdx.x} * tiling.row_count, frame_count = args.frame_count;
  const auto row_count = static_cast<int>(min(int64_t{tiling.row_count}, tiling.voxel_count - first_voxel));
  // With few rows only one warp filters. Hashing blockIdx varies which one, to balance the warp schedulers.
  const auto thread = static_cast<int>((threadIdx.x + 32 * (blockIdx.x * 0x9E3779B9U >> 30)) % kThreadCount);
  const int lane_count = Filter::kTermCount > 0 ? tiling.lane_count : 1, row = thread / lane_count;
  const wall::FrameSlice slice{thread % lane_count, lane_count};
  const bool is_active = row < row_count;
  Complex* row_data = tile + row * tiling.pitch;

  const auto get_chunk_size = [&](int64_t first_frame) {
    return static_cast<int>(min(int64_t{tiling.chunk_size}, frame_count - first_frame));
  };
  const auto load_chunk = [&](int64_t first_frame) {
    const Complex* input = args.input + first_voxel * frame_count + first_frame;
    for_each_value(row_count, get_chunk_size(first_frame), tiling.pitch, frame_count,
                   [&](int tile_index, int64_t tensor_index) {
                     __pipeline_memcpy_async(tile + tile_index, input + tensor_index, sizeof(Complex));
                   });
    if constexpr (Filter::kTermCount > 0)
      for (int i = static_cast<int>(threadIdx.x); i < get_chunk_size(first_frame) * Filter::kTermCount;
           i += kThreadCount)
        __pipeline_memcpy_async(basis + i, args.basis + first_frame * Filter::kTermCount + i, sizeof(float));
    __pipeline_commit();
  };
  const auto await_load = [] {
    __pipeline_wait_prior(0);
    __syncthreads();
  };

  Filter filter;
  load_chunk(0);
  if (is_active)
    filter.begin(args, first_voxel + row, tiling.voxel_count, args.input[(first_voxel + row) * frame_count]);
  if constexpr (Filter::kTermCount > 0) {
    for (int64_t first_frame = 0; first_frame < frame_count; first_frame += tiling.chunk_size) {
      await_load();
      if (is_active) filter.fit(row_data, get_chunk_size(first_frame), basis, slice);
      if (frame_count == tiling.chunk_size) break;
      __syncthreads();
      load_chunk(first_frame + tiling.chunk_size < frame_count ? first_frame + tiling.chunk_size : 0);
    }
    for (int step = 1; step < lane_count; step *= 2)
#pragma unroll
      for (int term = 0; term < Filter::kTermCount; ++term) {
        Complex& coefficient = filter.get_coefficient(term);
        coefficient.re += __shfl_xor_sync(kAllLanes, coefficient.re, step);
        coefficient.im += __shfl_xor_sync(kAllLanes, coefficient.im, step);
      }
  }
  for (int64_t first_frame = 0; first_frame < frame_count; first_frame += tiling.chunk_size) {
    await_load();
    if (is_active) filter.apply(args, row_data, get_chunk_size(first_frame), basis, slice);
    __syncthreads();
    Complex* output = args.output + first_voxel * frame_count + first_frame;
    for_each_value(row_count, get_chunk_size(first_frame), tiling.pitch, frame_count,
                   [&](int tile_index, int64_t tensor_index) { output[tensor_index] = tile[tile_index]; });
    if (first_frame + tiling.chunk_size >= frame_count) break;
    __syncthreads();
    load_chunk(first_frame + tiling.chunk_size);
  }
  const bool has_non_finite = is_active && !filter.end(args, first_voxel + row, tiling.voxel_count);
  if (__any_sync(kAllLanes, has_non_finite) && threadIdx.x % 32 == 0) *args.non_finite_flag = 1;
}

class WallPlan final : public Plan<WallJob> {
 public:
  WallPlan(Device& /*device*/, const WallJob& job) : job_(job) {}

  void run(Queue& queue, const WallJob::Args& args) override {
    const int chunk_size =
        args.frame_count <= kMaxChunkSize ? static_cast<int>(args.frame_count) : kMaxChunkSize / 2;
    const int pitch = chunk_size | 1;
    const int row_count = std::min(kThreadCount, kTileSize / pitch);
    const auto lane_count = static_cast<int>(std::bit_floor(static_cast<unsigned>(kThreadCount / row_count)));
    const Tiling tiling{job_.voxel_count, row_count, chunk_size, pitch, lane_count};
    wall::dispatch_filter(args, [&](auto filter) {
      launch(queue, filter_tiles<decltype(filter)>,
             {blocks_for(job_.voxel_count, tiling.row_count), kThreadCount}, args, tiling);
    });
  }

 private:
  WallJob job_;
};

const bool is_registered = get_gpu_registry().add<WallJob, WallPlan>();

}  // namespace
}  // namespace sono::cuda
