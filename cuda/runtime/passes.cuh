// The plan that runs a pass on the GPU.
#pragma once

#include <cstring>

#include "core/device/passes.hpp"
#include "cuda/runtime/runtime.cuh"

namespace sono::cuda {

constexpr int kThreadCount = 256, kWarpSize = 32;
constexpr int kStepsPerLane = 8;  // enough loads in flight to amortise the merge

template <class Sum>
__device__ Sum shuffle_xor(Sum sum, int lane_mask) {
  int words[sizeof(Sum) / sizeof(int)];
  memcpy(words, &sum, sizeof(Sum));
#pragma unroll
  for (int& word : words) word = __shfl_xor_sync(kAllLanes, word, lane_mask);
  memcpy(&sum, words, sizeof(Sum));
  return sum;
}

// kLaneCount consecutive threads, either within a warp or a full block, reduce one index.
template <class Pass, int kLaneCount>
__global__ void __launch_bounds__(kThreadCount) reduce_kernel(Pass pass) {
  using Sum = decltype(pass.reduce_lane(0, 0, 1));
  const int64_t index = thread_index() / kLaneCount;
  const int lane = static_cast<int>(threadIdx.x % kLaneCount);
  Sum sum = index < pass.count ? pass.reduce_lane(index, lane, kLaneCount) : Sum{};
#pragma unroll
  for (int lane_mask = (kLaneCount < kWarpSize ? kLaneCount : kWarpSize) / 2; lane_mask > 0; lane_mask /= 2)
    sum = Pass::merge(sum, shuffle_xor(sum, lane_mask));
  if constexpr (kLaneCount > kWarpSize) {
    __shared__ Sum warp_sums[kLaneCount / kWarpSize];
    if (lane % kWarpSize == 0) warp_sums[lane / kWarpSize] = sum;
    __syncthreads();
    if (lane == 0)
      for (int warp = 1; warp < kLaneCount / kWarpSize; ++warp) sum = Pass::merge(sum, warp_sums[warp]);
  }
  if (lane == 0 && index < pass.count) pass.finish(index, sum);
}

template <class Pass>
struct CudaPassPlan final : Plan<PassJob<Pass>> {
  CudaPassPlan(Device& /*device*/, const PassJob<Pass>& /*job*/) {}

  void run(Queue& queue, const Pass& pass) override {
    if constexpr (kIsReduction<Pass>) {
      const int64_t lane_count = pass.get_step_count() / kStepsPerLane;
      if (lane_count < 4) return launch_reduction<2>(queue, pass);
      if (lane_count < 8) return launch_reduction<4>(queue, pass);
      if (lane_count < 20) return launch_reduction<8>(queue, pass);
      if (lane_count < kThreadCount / 2) return launch_reduction<kWarpSize>(queue, pass);
      launch_reduction<kThreadCount>(queue, pass);
    } else {
      for_each(queue, pass.count, pass);
    }
  }

  template <int kLaneCount>
  static void launch_reduction(Queue& queue, const Pass& pass) {
    launch(queue, reduce_kernel<Pass, kLaneCount>,
           {blocks_for(pass.count, kThreadCount / kLaneCount), kThreadCount}, pass);
  }
};

template <class Set>
bool register_cuda_passes() noexcept {
  return Set::template register_plans<CudaPassPlan>(get_gpu_registry());
}

}  // namespace sono::cuda
