// The ring buffer in shared memory that passes stages from a tensor kernel's producer warps to its consumer
// warps. The operand of a product has 32 rows, [re, im][window][sample], and one column per frame of a block.
#pragma once

#include "cuda/stages/das/windows.cuh"

namespace sono::cuda {

constexpr int kProducerWarpCount = 4;

// Rows of frames, in the swizzled form that wgmma reads: 16-byte chunks are permuted within panels of 64
// frames (32 for the narrowest width), so that eight rows of a column lie in different banks.
template <int kWidth>
struct Operand {
  static constexpr int kRowBytes = kWidth <= 32 ? 64 : 128;
  static constexpr int kPanelBytes = 32 * kRowBytes;
  static constexpr int kBytes = ceil_div(2 * kWidth, kRowBytes) * kPanelBytes;

  // Returns the byte offset of the chunk of `row` that contains frames 8 x chunk to 8 x chunk + 7.
  __device__ static uint32_t get_offset(uint32_t row, uint32_t chunk) {
    if constexpr (kRowBytes == 64) return row * 64 + (chunk ^ (row >> 1 & 3)) * 16;
    return chunk / 8 * kPanelBytes + row * 128 + ((chunk ^ row) & 7) * 16;
  }
};

// The window metadata and barriers of one stage. This type only defines the layout: Ring computes addresses.
template <ReceiveMode kMode>
struct alignas(16) SlotHeader {
  static constexpr bool kIsOriented = kMode == ReceiveMode::general;

  // Row 0 has each window's element position and first sample. With kIsOriented, rows 1 and 2 have the rest
  // of each Receiver. ReceiveMode::lines stores `half_length` instead of z.
  float4 rows[kIsOriented ? 3 : 1][kWindowsPerStage];
  uint64_t full_barrier, empty_barrier;
};

// Shared memory is accessed by 32-bit address. A generic pointer would add a special-register read to the
// inner loops, and that read queues behind tensor-core traffic.
__device__ inline float4 load_shared(uint32_t address) {
  float4 v;
  asm volatile("ld.shared.v4.f32 {%0,%1,%2,%3}, [%4];"
               : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
               : "r"(address));
  return v;
}

__device__ inline void arrive(uint32_t barrier) {
  asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(barrier) : "memory");
}

// Arrives at `barrier` when all previous asynchronous copies of this thread have completed.
__device__ inline void arrive_after_copies(uint32_t barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

__device__ inline void await_phase(uint32_t barrier, uint32_t parity) {
#if __CUDA_ARCH__ >= 900
#define SONO_WAIT "try_wait"
#else
#define SONO_WAIT "test_wait"
#endif
  asm volatile("{ .reg .pred done; AGAIN: mbarrier." SONO_WAIT
               ".parity.shared.b64 done, [%0], %1; @!done bra AGAIN; }" ::"r"(barrier),
               "r"(parity)
               : "memory");
#undef SONO_WAIT
}

// One warp's position in the ring. Shared memory has the operands of all stages, then their SlotHeaders.
template <int kWidth, ReceiveMode kMode>
struct Ring {
  using SlotHeader = cuda::SlotHeader<kMode>;
  static constexpr uint32_t kOperandBytes = kProductCount * Operand<kWidth>::kBytes;
  static constexpr uint32_t kHeaderBytes = sizeof(SlotHeader);

  uint32_t base, stage_count, stage = 0, phase = 0;

  __device__ uint32_t get_operands() const { return base + stage * kOperandBytes; }
  __device__ uint32_t get_header() const { return base + stage_count * kOperandBytes + stage * kHeaderBytes; }
  __device__ uint32_t get_full_barrier() const { return get_header() + offsetof(SlotHeader, full_barrier); }
  __device__ uint32_t get_empty_barrier() const { return get_header() + offsetof(SlotHeader, empty_barrier); }
  __device__ void advance(uint32_t step = 1) {  // requires step <= stage_count
    if ((stage += step) >= stage_count) {
      stage -= stage_count;
      phase ^= 1;
    }
  }

  // The full barrier counts 64 arrivals: each producer lane arrives once for its asynchronous copies and once
  // for its synchronous stores.
  __device__ void initialize(int consumer_warp_count) const {
    if (threadIdx.x < stage_count) {
      const Ring slot{base, stage_count, threadIdx.x};
      asm volatile("mbarrier.init.shared.b64 [%0], 64;" ::"r"(slot.get_full_barrier()) : "memory");
      asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(slot.get_empty_barrier()),
                   "r"(32 * consumer_warp_count)
                   : "memory");
    }
    __syncthreads();
  }
};

__device__ inline TileWave make_uniform(TileWave wave) {
  wave.transmit = make_uniform(wave.transmit);
  wave.stage_count = make_uniform(wave.stage_count);
  wave.unpaired_count = make_uniform(wave.unpaired_count);
  return wave;
}

// One tile and one block of frames. The deepest tiles have the widest apertures, so they are scheduled first.
struct WorkItem {
  unsigned tile, block;

  __device__ WorkItem(const Slab& slab, unsigned index)
      : tile(make_uniform(slab.first_tile + slab.tile_count - 1 - index % slab.tile_count)),
        block(make_uniform(index / slab.tile_count)) {}
  __device__ TileWave get_wave(const Geometry& geometry, const Slab& slab, int wave_index) const {
    return slab.waves[int64_t{tile} * (geometry.layout.transmit_count + 1) + wave_index];
  }
};

}  // namespace sono::cuda
