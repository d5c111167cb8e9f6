// Delay-and-sum as a sparse matrix product: the code that the mma and wgmma kernels share.
//
// A thread block processes one tile of voxels and one block of frames. MmaBackend<kWidth> defines the tile
// size, allocates registers to producers and consumers, and adds the products of one stage to the sums.
#pragma once

#include <algorithm>
#include <utility>

#include "cuda/stages/das/producer.cuh"
#include "cuda/stages/das/weights.cuh"

namespace sono::cuda {

// The accumulators of one lane. Per eight frames: the real parts of two frames, then their imaginary parts.
template <int kWidth>
using Sums = float[kWidth / 2];

// With kSplit (Storage::fp16_pair), the first half of the columns has the high parts of the samples, and the
// second half has the remainders.
template <int kWidth, bool kSplit>
__device__ void store_sums(const Sums<kWidth>& sums, float scale, bool accumulate, float2* frames,
                           int frame_count, bool is_aligned) {
  constexpr int kOctetCount = kWidth / (kSplit ? 16 : 8);
#pragma unroll
  for (int octet = 0; octet < kOctetCount; ++octet) {
    const auto get_sum = [&](int i) {
      return scale *
             (kSplit ? sums[4 * octet + i] + sums[4 * (octet + kOctetCount) + i] : sums[4 * octet + i]);
    };
    const int frame = 8 * octet + 2 * (threadIdx.x % 4);
    if (is_aligned && !accumulate) {
      if (frame < frame_count)
        __stcs(reinterpret_cast<float4*>(frames + frame),
               float4{get_sum(0), get_sum(2), get_sum(1), get_sum(3)});
      continue;
    }
    for (int i = 0; i < 2; ++i) {
      if (frame + i >= frame_count) continue;
      const float2 previous_sum = accumulate ? frames[frame + i] : float2{};
      frames[frame + i] = {previous_sum.x + get_sum(i), previous_sum.y + get_sum(2 + i)};
    }
  }
}

template <class MmaBackend, int kWidth, ReceiveMode kMode, bool kSplit>
__device__ void consume_serial(const Geometry& geometry, Ring<kWidth, kMode>& ring, TileWave wave,
                               const LaneState& lane, Sums<kWidth>& sums) {
#pragma unroll 1
  for (int stages_left = wave.stage_count; stages_left > 0; --stages_left, ring.advance()) {
    await_phase(ring.get_full_barrier(), ring.phase);
#pragma unroll
    for (int first_product = 0; first_product < kProductCount; first_product += Weights<kSplit>::kCount) {
      const auto factors = WeightFactors<kSplit>::template compute<kMode>(
          geometry, {ring.get_header(), first_product, lane.window}, lane, stages_left > wave.unpaired_count);
      MmaBackend::multiply(sums, factors.expand(lane.window),
                           ring.get_operands() + first_product * Operand<kWidth>::kBytes);
      MmaBackend::wait_for_products(sums);
    }
    arrive(ring.get_empty_barrier());
  }
}

// Computes the weights of one stage while the previous stage multiplies. Sparse products saturate the shared
// memory bandwidth, so the loads and shuffles are placed between the products of two stages.
template <class MmaBackend, int kWidth, ReceiveMode kMode>
__device__ void consume_pipelined(const Geometry& geometry, Ring<kWidth, kMode>& ring, TileWave wave,
                                  const LaneState& lane, Sums<kWidth>& sums) {
  // The empty barrier of the slot that the tensor cores may still be reading, or 0.
  uint32_t pending_barrier = 0;
  await_phase(ring.get_full_barrier(), ring.phase);
  LaneWindows<kMode, kProductCount> windows(ring.get_header(), 0, lane.window);
#pragma unroll 1
  for (int stages_left = wave.stage_count; stages_left > 0; --stages_left) {
    const auto factors =
        WeightFactors<false>::compute<kMode>(geometry, windows, lane, stages_left > wave.unpaired_count);
    const uint32_t operands = ring.get_operands(), empty_barrier = ring.get_empty_barrier();
    const uint32_t header = ring.get_header();
    ring.advance();
    if (stages_left > 1) await_phase(ring.get_full_barrier(), ring.phase);
    // The branch also keeps the compiler from moving this wait ahead of the work that overlaps it.
    if (pending_barrier) {
      MmaBackend::wait_for_products(sums);
      arrive(pending_barrier);
    }
    // The load is unconditional, because a branch would need more registers.
    windows = {stages_left > 1 ? ring.get_header() : header, 0, lane.window};
    MmaBackend::multiply(sums, factors.expand(lane.window), operands);
    pending_barrier = empty_barrier;
  }
  MmaBackend::wait_for_products(sums);
  arrive(pending_barrier);
}

template <class MmaBackend, int kWidth, ReceiveMode kMode, bool kSplit>
__device__ void run_consumer(const Geometry& geometry, const Slab& slab, Ring<kWidth, kMode> ring,
                             const char* input, float2* output, bool is_remainder) {
  // Tensor cores round their accumulators towards zero. Flushing them every kStagesPerSum stages limits the
  // bias to about 1e-4 (3e-5 with kSplit).
  constexpr int kStagesPerSum = kSplit ? 128 : 1280;
  const ReorderedLayout& layout = geometry.layout;
  for (unsigned index = blockIdx.x; index < slab.tile_count * layout.get_block_count(); index += gridDim.x) {
    const WorkItem item(slab, index);
    // The voxel is reloaded for each use, because wide accumulators leave no registers for it.
    const auto load_voxel = [&] {
      const Voxel* voxel = geometry.voxels + int64_t{item.tile} * MmaBackend::kTileSize;
      return voxel[threadIdx.x / 4];
    };
    int wave_index = 0;
    TileWave wave = make_uniform(item.get_wave(geometry, slab, wave_index));
    do {
      const bool accumulate = wave_index > 0 || is_remainder;
      Sums<kWidth> sums = {};
      for (int stage_count = 0; wave.transmit >= 0 && stage_count < kStagesPerSum;) {
        const TileWave prefetched_wave = item.get_wave(geometry, slab, ++wave_index);
        const Voxel voxel = load_voxel();
        const Arrival arrival = Arrival::compute(geometry, wave.transmit, voxel);
        // The shuffle keeps the lane's window in a register, for this wave only.
        const LaneState lane{__shfl_sync(kAllLanes, threadIdx.x % kWindowsPerProduct, threadIdx.x),
                             voxel.position, arrival};
        const TileWave next_wave = make_uniform(prefetched_wave);
        if constexpr (MmaBackend::kIsAsync && !kSplit && kMode != ReceiveMode::general) {
          consume_pipelined<MmaBackend>(geometry, ring, wave, lane, sums);
        } else {  // synchronous backend, or too few registers for the next stage
          consume_serial<MmaBackend, kWidth, kMode, kSplit>(geometry, ring, wave, lane, sums);
        }
        stage_count += wave.stage_count;
        wave = next_wave;
      }
      const int first_frame = item.block * layout.frames_per_block;
      if (const Voxel voxel = load_voxel(); voxel.is_valid())
        store_sums<kWidth, kSplit>(sums, *reinterpret_cast<const float*>(input), accumulate,
                                   output + int64_t{voxel.index} * layout.frame_count + first_frame,
                                   layout.frame_count - first_frame, layout.frame_count % 2 == 0);
    } while (wave.transmit >= 0);
  }
}

template <class MmaBackend>
constexpr int kTensorThreadCount = 4 * MmaBackend::kTileSize + 32 * kProducerWarpCount;

template <class MmaBackend, int kWidth, ReceiveMode kMode, bool kSplit>
__global__ void __launch_bounds__(kTensorThreadCount<MmaBackend>, 1)
    beamform(const __grid_constant__ Geometry geometry, const __grid_constant__ Slab slab,
             const char* __restrict__ input, float2* __restrict__ output, uint32_t stage_count,
             bool is_remainder) {
  if constexpr (MmaBackend::kIsAvailable) {
    if (is_remainder && is_plane_absent(input)) return;
    constexpr int kConsumerWarpCount = MmaBackend::kTileSize / 8;
    extern __shared__ __align__(1024) char shared[];
    const Ring<kWidth, kMode> ring{make_uniform(__cvta_generic_to_shared(shared)), stage_count};
    ring.initialize(kConsumerWarpCount);
    if (const uint32_t warp = make_uniform(threadIdx.x / 32); warp >= kConsumerWarpCount) {
      MmaBackend::set_producer_registers();
      run_producer(geometry, slab, ring, warp - kConsumerWarpCount, input);
    } else {
      MmaBackend::set_consumer_registers();
      run_consumer<MmaBackend, kWidth, kMode, kSplit>(geometry, slab, ring, input, output, is_remainder);
    }
  }
}

template <template <int> class MmaBackend>
class TensorPlan final : public Plan<DasJob> {
 public:
  TensorPlan(Gpu& gpu, const DasJob& job, const Tiling& tiling)
      : geometry_(gpu, job, tiling), windows_(gpu, geometry_.get_view(), tiling.mean_window_count) {
    const ReorderedLayout& layout = job.layout;
    [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      (select_kernel<kTensorWidths[kIndex]>(gpu, job), ...);
    }(std::make_index_sequence<std::size(kTensorWidths)>{});
    if (!kernel_) fail(Fault::format, "packing=", format_packing(layout), " has no kernel; use sonoreorder");
    blocks_for(tiling.tile_count * layout.get_block_count(), 1);
    // A block that processes several tiles loads the next while it finishes the current one. Many short-lived
    // blocks balance the load, and allow kernels of other streams to be scheduled.
    max_block_count_ = 16 * gpu.get_sm_count();
  }

  void run(Queue& queue, const TransformArgs& args) override {
    const ReorderedLayout& layout = geometry_.get_view().layout;
    windows_.for_each_slab(queue, [&](const Slab& slab) {
      const unsigned item_count = slab.tile_count * layout.get_block_count();
      for (int plane = 0; plane < layout.get_plane_count(); ++plane) {
        // The remainder plane is usually absent, and then a small grid exits faster than a large one.
        const unsigned max_block_count = plane == 0 ? max_block_count_ : max_block_count_ / 8;
        shape_.grid = ceil_div(item_count, ceil_div(item_count, max_block_count));
        launch(queue, kernel_, shape_, geometry_.get_view(), slab,
               static_cast<const char*>(args.input) + layout.get_plane_offset(plane),
               static_cast<float2*>(args.output), stage_count_, plane > 0);
      }
    });
  }

 private:
  template <int kWidth>
  void select_kernel(const Gpu& gpu, const DasJob& job) {
    if (job.layout.frames_per_block * (job.layout.storage == Storage::fp16_pair ? 2 : 1) != kWidth) return;
    dispatch_receive_mode(job.aperture.receive_mode, [&]<ReceiveMode kMode> {
      using Ring = cuda::Ring<kWidth, kMode>;
      if (job.layout.storage == Storage::fp16) kernel_ = beamform<MmaBackend<kWidth>, kWidth, kMode, false>;
      if constexpr (std::ranges::count(kPairWidths, kWidth) > 0)
        if (job.layout.storage == Storage::fp16_pair)
          kernel_ = beamform<MmaBackend<kWidth>, kWidth, kMode, true>;
      constexpr size_t kStageBytes = Ring::kOperandBytes + Ring::kHeaderBytes;
      stage_count_ = std::min<size_t>(12, gpu.properties.sharedMemPerBlockOptin / kStageBytes);
      shape_ = {1, kTensorThreadCount<MmaBackend<kWidth>>, stage_count_ * kStageBytes, true};
    });
  }

  GeometryTables geometry_;
  WindowPlan windows_;
  void (*kernel_)(Geometry, Slab, const char*, float2*, uint32_t, bool) = nullptr;
  LaunchShape shape_;
  uint32_t stage_count_ = 0, max_block_count_ = 0;
};

}  // namespace sono::cuda
