// The producer warps of a tensor kernel. They load full stages round-robin, and must fit in 32 registers.
#pragma once

#include "cuda/stages/das/ring.cuh"

namespace sono::cuda {

template <int kBytes>
__device__ void copy_async(uint32_t destination, const void* source) {
  if constexpr (kBytes == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(destination), "l"(source) : "memory");
  if constexpr (kBytes == 4)
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(destination), "l"(source) : "memory");
}

// Each quarter of the warp copies one window of every product, 128 contiguous bytes at a time, across row
// boundaries.
template <int kWidth>
__device__ void copy_samples(uint32_t operands, const char* records, const Window (&windows)[kProductCount],
                             uint32_t record_length) {
  constexpr uint32_t kChunksPerRow = round_up(kWidth / 8, 2), kSampleBytes = 2 * 16 * kChunksPerRow;
  uint32_t lane = threadIdx.x % 32;
  asm volatile("" : "+r"(lane));  // prevents hoisting of the offsets below, which would spill
  const char* sources[kProductCount];
  for (int product = 0; product < kProductCount; ++product) {
    const Window window = windows[product];
    const uint32_t sample =
        window.channel * record_length + (window.first == Window::kPadding ? 0 : window.first);
    sources[product] = records + uint64_t{sample} * kSampleBytes + lane % 8 * 16;
  }
#pragma unroll
  for (uint32_t first_chunk = 0; first_chunk < 2 * kWindowSize * kChunksPerRow; first_chunk += 8) {
    const uint32_t column = first_chunk % kChunksPerRow + lane % 8;
    const uint32_t row = first_chunk / kChunksPerRow + (column >= kChunksPerRow);
    const uint32_t chunk = column >= kChunksPerRow ? column - kChunksPerRow : column;
    const uint32_t destination =
        operands + Operand<kWidth>::get_offset(row % 2 * 16 + lane / 8 * kWindowSize + row / 2, chunk);
    for (int product = 0; product < kProductCount; ++product)
      copy_async<16>(destination + product * Operand<kWidth>::kBytes, sources[product] + first_chunk * 16);
  }
}

template <int kWidth, ReceiveMode kMode>
__device__ void load_stage(const Geometry& geometry, const Ring<kWidth, kMode>& ring,
                           const StageWindows& stage, const char* records, int transmit) {
  // Two lanes write the SlotHeader entry of each window.
  const uint32_t lane = threadIdx.x % 32, slot = lane % kWindowsPerStage, half_warp = lane / kWindowsPerStage;
  const Window window = stage.windows[slot % kWindowsPerProduct][slot / kWindowsPerProduct];
  Window windows[kProductCount];
  const uint4 packed_windows = __ldg(reinterpret_cast<const uint4*>(stage.windows[lane / 8]));
  memcpy(windows, &packed_windows, sizeof windows);
  const auto* receiver =
      reinterpret_cast<const float*>(geometry.receivers + geometry.get_element(transmit, window.channel));

  await_phase(ring.get_empty_barrier(), ring.phase ^ 1);
  const uint32_t row = ring.get_header() + slot * 16;
  copy_async<4>(row + 4 * half_warp, receiver + half_warp);
  if (half_warp == 0) copy_async<4>(row + 8, receiver + (kMode == ReceiveMode::lines ? 3 : 2));
  const float first_sample = window.first == Window::kPadding ? -1e9F : window.first;
  if (half_warp == 1) asm volatile("st.shared.f32 [%0], %1;" ::"r"(row + 12), "f"(first_sample) : "memory");
  if constexpr (SlotHeader<kMode>::kIsOriented)
    copy_async<16>(row + (1 + half_warp) * kWindowsPerStage * 16, receiver + 4 + 4 * half_warp);
  copy_samples<kWidth>(ring.get_operands(), records, windows, geometry.layout.get_padded_length());
  arrive_after_copies(ring.get_full_barrier());
  arrive(ring.get_full_barrier());
}

template <int kWidth, ReceiveMode kMode>
__device__ void run_producer(const Geometry& geometry, const Slab& slab, Ring<kWidth, kMode> ring,
                             uint32_t warp, const char* input) {
  // With more producers than slots, one could be two phases ahead, which barrier parity cannot distinguish.
  const uint32_t producer_count = min(kProducerWarpCount, ring.stage_count);
  if (warp >= producer_count) return;
  ring.advance(warp);
  int next_stage = warp;  // this warp's next stage, counted from the start of the wave
  for (unsigned index = blockIdx.x; index < slab.tile_count * geometry.layout.get_block_count();
       index += gridDim.x) {
    const WorkItem item(slab, index);
    for (int wave_index = 0;; ++wave_index) {
      const TileWave wave = make_uniform(item.get_wave(geometry, slab, wave_index));
      if (wave.transmit < 0) break;
      const char* records = input + geometry.layout.get_record_offset(item.block, wave.transmit, 0);
#pragma unroll 1
      for (; next_stage < wave.stage_count; next_stage += producer_count, ring.advance(producer_count))
        load_stage(geometry, ring, slab.stages[wave.first_stage + next_stage], records, wave.transmit);
      next_stage -= wave.stage_count;
    }
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
}

}  // namespace sono::cuda
