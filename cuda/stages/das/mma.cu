// The tensor kernel for Ampere, Ada and later GPUs without wgmma. Each warp multiplies independently.
#include "cuda/stages/das/tensor.cuh"

namespace sono::cuda {
namespace {

// kPair selects the two lanes of each quad that supply `pattern`.
template <int kPair>
__device__ void multiply_sparse(float* d, const Fragment& weights, const uint32_t (&b)[4], uint32_t pattern) {
#if CUDART_VERSION >= 12050
#define SONO_SPARSE "sp::ordered_metadata"
#else
#define SONO_SPARSE "sp"
#endif
  const auto& a = weights.registers;
  asm("mma." SONO_SPARSE
      ".sync.aligned.m16n8k32.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9,%10,%11}, {%0,%1,%2,%3}, %12, %13;"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]), "r"(pattern),
        "n"(kPair));
#undef SONO_SPARSE
}

template <int kWidth>
struct Mma {
#if __CUDA_ARCH__ >= 800
  static constexpr bool kIsAvailable = true;
#else
  static constexpr bool kIsAvailable = false;
#endif
  static constexpr int kTileSize = kMmaTileSize;
  static constexpr bool kIsAsync = false;

  __device__ static void set_producer_registers() {}
  __device__ static void set_consumer_registers() {}
  __device__ static void wait_for_products(Sums<kWidth>&) {}

  template <bool kSplit>
  __device__ static void multiply(Sums<kWidth>& sums, const Weights<kSplit>& weights, uint32_t operands) {
#pragma unroll
    for (int i = 0; i < Weights<kSplit>::kCount; ++i)
#pragma unroll
      for (int octet = 0; octet < kWidth / 8; ++octet) {
        uint32_t b[4];  // 32 rows of eight frames; each lane supplies the address of one row
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
                     : "r"(operands + Operand<kWidth>::get_offset(threadIdx.x % 32, octet) +
                           i * Operand<kWidth>::kBytes)
                     : "memory");
      // The product of two remainders is negligible, and is skipped.
#pragma unroll
        for (int part = 0; part < (kSplit && octet < kWidth / 16 ? 2 : 1); ++part) {
          const Fragment& fragment = weights.fragments[part][i];
          if (i % 2 == 0) multiply_sparse<0>(sums + 4 * octet, fragment, b, weights.patterns[i / 2]);
          if (i % 2 == 1) multiply_sparse<1>(sums + 4 * octet, fragment, b, weights.patterns[i / 2]);
        }
      }
  }
};

}  // namespace

PlanPtr<DasJob> plan_mma(Gpu& gpu, const DasJob& job, const Tiling& tiling) {
  return std::make_unique<TensorPlan<Mma>>(gpu, job, tiling);
}

}  // namespace sono::cuda
