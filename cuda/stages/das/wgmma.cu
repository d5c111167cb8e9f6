// The tensor kernel for Hopper: four warps multiply together, reading the samples from shared memory.
#include "cuda/stages/das/tensor.cuh"

namespace sono::cuda {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool kIsCompiledForHopper = true;
#else
constexpr bool kIsCompiledForHopper = false;
#endif

// PTX requires an explicit list of all accumulator registers.
// clang-format off
#define SONO_OPERANDS_8(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), \
                      "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define SONO_REGISTERS_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define SONO_REGISTERS_32 SONO_REGISTERS_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define SONO_REGISTERS_48 SONO_REGISTERS_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define SONO_REGISTERS_64 SONO_REGISTERS_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define SONO_REGISTERS_80 SONO_REGISTERS_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define SONO_REGISTERS_96 SONO_REGISTERS_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define SONO_REGISTERS_104 SONO_REGISTERS_96 ",%48,%49,%50,%51"
#define SONO_REGISTERS_112 SONO_REGISTERS_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define SONO_REGISTERS_128 SONO_REGISTERS_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define SONO_SUMS_16 SONO_OPERANDS_8(0)
#define SONO_SUMS_32 SONO_SUMS_16, SONO_OPERANDS_8(8)
#define SONO_SUMS_48 SONO_SUMS_32, SONO_OPERANDS_8(16)
#define SONO_SUMS_64 SONO_SUMS_48, SONO_OPERANDS_8(24)
#define SONO_SUMS_80 SONO_SUMS_64, SONO_OPERANDS_8(32)
#define SONO_SUMS_96 SONO_SUMS_80, SONO_OPERANDS_8(40)
#define SONO_SUMS_104 SONO_SUMS_96, "+f"(d[48]), "+f"(d[49]), "+f"(d[50]), "+f"(d[51])
#define SONO_SUMS_112 SONO_SUMS_96, SONO_OPERANDS_8(48)
#define SONO_SUMS_128 SONO_SUMS_112, SONO_OPERANDS_8(56)
#define SONO_WGMMA(width, inputs)                                                                       \
  if constexpr (kWidth == width)                                                                          \
    asm volatile("wgmma.mma_async.sp.sync.aligned.m64n" #width "k32.f32.f16.f16 {" SONO_REGISTERS_##width "}, " \
                 inputs ", 1, 1, 1, 1;"                                                                   \
                 : SONO_SUMS_##width                                                                      \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor), "r"(pattern), "n"(kPair))
// clang-format on

// kPair selects the two lanes of each quad that supply `pattern`.
template <int kWidth, int kPair>
__device__ void multiply_sparse(Sums<kWidth>& d, const Fragment& weights, uint64_t descriptor,
                                uint32_t pattern) {
  const auto& a = weights.registers;
  SONO_WGMMA(32, "{%16,%17,%18,%19}, %20, %21, %22");
  SONO_WGMMA(64, "{%32,%33,%34,%35}, %36, %37, %38");
  SONO_WGMMA(80, "{%40,%41,%42,%43}, %44, %45, %46");

  SONO_WGMMA(104, "{%52,%53,%54,%55}, %56, %57, %58");
  SONO_WGMMA(128, "{%64,%65,%66,%67}, %68, %69, %70");
}

template <int kWidth>
struct Wgmma {
  static constexpr bool kIsAvailable = kIsCompiledForHopper;
  static constexpr int kTileSize = kWgmmaTileSize;
  static constexpr bool kIsAsync = true;

  // All threads start with 96 registers, which is too few for the accumulators if kWidth > 80.
  static constexpr bool kIsWide = kWidth > 80;
  __device__ static void set_producer_registers() {
    if constexpr (kIsWide) asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
  }
  __device__ static void set_consumer_registers() {
    if constexpr (kIsWide) asm volatile("setmaxnreg.inc.sync.aligned.u32 112;");
  }

  // Frames are the contiguous axis. The descriptor has the swizzle mode, and the strides of eight rows and of
  // a panel.
  __device__ static uint64_t make_descriptor(uint32_t address, int index) {
    using Operand = cuda::Operand<kWidth>;
    constexpr uint64_t kHigh =
        uint64_t{Operand::kRowBytes == 128 ? 1 : 2} << 30 | 8 * Operand::kRowBytes / 16;
    return kHigh << 32 | (address / 16 + (index * Operand::kBytes / 16 + (Operand::kPanelBytes / 16 << 16)));
  }

  // The barrier orders cp.async's writes before these reads, as in CUTLASS's kernels of this kind.
  template <bool kSplit>
  __device__ static void multiply(Sums<kWidth>& sums, Weights<kSplit> weights, uint32_t operands) {
    // Forces the weights into registers before the fence; otherwise the compiler serializes the products.
    for (auto& fragments : weights.fragments)
      for (Fragment& fragment : fragments)
        for (uint32_t& value : fragment.registers) asm volatile("" : "+r"(value));
    for (uint32_t& value : weights.patterns) asm volatile("" : "+r"(value));
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (const auto& fragments : weights.fragments)
#pragma unroll
      for (int i = 0; i < weights.kCount; i += 2) {
        multiply_sparse<kWidth, 0>(sums, fragments[i], make_descriptor(operands, i), weights.patterns[i / 2]);
        multiply_sparse<kWidth, 1>(sums, fragments[i + 1], make_descriptor(operands, i + 1),
                                   weights.patterns[i / 2]);
      }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  __device__ static void wait_for_products(Sums<kWidth>& sums) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    for (float& sum : sums) asm volatile("" : "+f"(sum));
  }
};

__device__ bool is_compiled_for_hopper = kIsCompiledForHopper;

}  // namespace

bool has_wgmma(Gpu& gpu) {
  bool is_compiled = false;
  if (gpu.get_architecture() == 90)
    check_cuda(cudaMemcpyFromSymbol(&is_compiled, is_compiled_for_hopper, sizeof is_compiled),
               "loading a kernel");
  return is_compiled;
}

PlanPtr<DasJob> plan_wgmma(Gpu& gpu, const DasJob& job, const Tiling& tiling) {
  return std::make_unique<TensorPlan<Wgmma>>(gpu, job, tiling);
}

}  // namespace sono::cuda
