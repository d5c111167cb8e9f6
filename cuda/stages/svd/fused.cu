// The SVD filter for Hopper: the small eigensolver, and both products of the projection in one pass.
#include "cuda/stages/svd/covariance.cuh"
#include "cuda/stages/svd/eigen.cuh"

namespace sono::cuda {
namespace {

constexpr int kWarpCount = 12, kWarpVoxelCount = 16, kOctet = 8;
constexpr int kPassOctets = 4;  // groups of 8 components per pass; further passes run in place

// Up to 32 vectors in shared memory, in tiles of 8 frames by 8 components. Each tile is swizzled, so that
// reads along either axis have no bank conflicts.
struct Basis {
  Complex128* values;

  __device__ Complex128& at(int frame_octet, int component_octet, int frame, int component) const {
    return values[((frame_octet * kPassOctets + component_octet) * kOctet + frame) * kOctet +
                  (component ^ frame)];
  }
};

// A warp processes 16 voxels. Lane 4 g + k reads and writes frames 2 k and 2 k + 1 of each octet, for voxels
// g and g + 8. The first product yields `weights` in the operand layout of the second.
template <int kOctetCount, bool kEven>
__device__ void project(Basis basis, int frame_count, const float2* x, float2* output, int voxel_count) {
  const int g = threadIdx.x % 32 / 4, k = threadIdx.x % 4, octet_count = ceil_div(frame_count, kOctet);
  const auto is_in_bounds = [&](int octet, int half) {
    return octet >= 0 && kOctet * octet + 2 * k < frame_count && g + 8 * half < voxel_count;
  };
  const auto get_offset = [&](int octet, int half) {
    return (g + 8 * half) * frame_count + kOctet * octet + 2 * k;
  };
  constexpr int kPrefetchDepth = kOctetCount > 2 ? 3 : 4;
  // Calls body(octet, re, im), where re and im are [frame][half]. Loads run kPrefetchDepth octets ahead.
  const auto for_each_octet = [&](int first_octet, int step, auto body) {
    float4 prefetched[kPrefetchDepth][2];
    const auto prefetch = [&](int slot, int octet) {
      for (int half = 0; half < 2; ++half)
        prefetched[slot][half] = is_in_bounds(octet, half)
                                     ? load_frame_pair<kEven>(x + get_offset(octet, half),
                                                              kOctet * octet + 2 * k + 1 < frame_count)
                                     : float4{};
    };
    for (int slot = 0; slot < kPrefetchDepth; ++slot) prefetch(slot, first_octet + slot * step);
    for (int base = 0; base < octet_count; base += kPrefetchDepth)
#pragma unroll
      for (int slot = 0; slot < kPrefetchDepth; ++slot) {
        if (base + slot >= octet_count) break;
        const int octet = first_octet + (base + slot) * step;
        const float4 a = prefetched[slot][0], b = prefetched[slot][1];
        const double re[2][2] = {{a.x, b.x}, {a.z, b.z}}, im[2][2] = {{a.y, b.y}, {a.w, b.w}};
        prefetch(slot, octet + kPrefetchDepth * step);
        body(octet, re, im);
      }
  };

  double weights[kOctetCount][2][4] = {};  // U^H x: [octet][re, im][layout of multiply_add()]
  for_each_octet(0, 1, [&](int octet, const auto& re, const auto& im) {
    for (int s = 0; s < 2; ++s)
      for (int c = 0; c < kOctetCount; ++c) {
        const Complex128 u = basis.at(octet, c, 2 * k + s, g);
        multiply_add(weights[c][0], re[s][0], re[s][1], u.re);
        multiply_add(weights[c][1], im[s][0], im[s][1], u.re);
        multiply_add(weights[c][0], im[s][0], im[s][1], u.im);
        multiply_add(weights[c][1], re[s][0], re[s][1], -u.im);
      }
  });
  // Iterates in reverse, because the most recently read frames are the most likely to be cached.
  for_each_octet(octet_count - 1, -1, [&](int octet, const auto& re, const auto& im) {
    double sums[2][4] = {{re[0][0], re[1][0], re[0][1], re[1][1]}, {im[0][0], im[1][0], im[0][1], im[1][1]}};
    for (int c = 0; c < kOctetCount; ++c)
      for (int s = 0; s < 2; ++s) {
        const Complex128 u = basis.at(octet, c, g, 2 * k + s);
        const auto &w_re = weights[c][0], &w_im = weights[c][1];
        multiply_add(sums[0], w_re[s], w_re[2 + s], -u.re);
        multiply_add(sums[1], w_im[s], w_im[2 + s], -u.re);
        multiply_add(sums[0], w_im[s], w_im[2 + s], u.im);
        multiply_add(sums[1], w_re[s], w_re[2 + s], -u.im);
      }
    for (int half = 0; half < 2; ++half) {
      if (!is_in_bounds(octet, half)) continue;
      const auto get_frame = [&](int s) {
        return float2{static_cast<float>(sums[0][2 * half + s]), static_cast<float>(sums[1][2 * half + s])};
      };
      float2* destination = output + get_offset(octet, half);
      if constexpr (kEven) {
        __stcs(reinterpret_cast<float4*>(destination),
               float4{get_frame(0).x, get_frame(0).y, get_frame(1).x, get_frame(1).y});
      } else {
        destination[0] = get_frame(0);
        if (kOctet * octet + 2 * k + 1 < frame_count) destination[1] = get_frame(1);
      }
    }
  });
}

template <bool kEven>
__global__ void __launch_bounds__(32 * kWarpCount, 1)
    remove_components(const Complex128* vectors, int removed_count, int frame_count, const float2* x,
                      float2* output, int64_t voxel_count) {
#if __CUDA_ARCH__ >= 900
  extern __shared__ Complex128 shared_basis[];
  const Basis basis{shared_basis};
  const int pitch = round_up(frame_count, kOctet);
  for (int first_component = 0; first_component == 0 || first_component < removed_count;
       first_component += kPassOctets * kOctet, x = output) {
    const int octet_count = min(max(ceil_div(removed_count - first_component, kOctet), 1), kPassOctets);
    __syncthreads();
    for (int i = threadIdx.x; i < pitch * octet_count * kOctet; i += blockDim.x) {
      const int frame = i % pitch, component = i / pitch;
      basis.at(frame / kOctet, component / kOctet, frame % kOctet, component % kOctet) =
          first_component + component < removed_count
              ? vectors[(first_component + component) * kMaxOrder + frame]
              : Complex128{};
    }
    __syncthreads();
    for (int64_t voxel = thread_index() / 32 * kWarpVoxelCount; voxel < voxel_count;
         voxel += int64_t{gridDim.x} * kWarpCount * kWarpVoxelCount) {
      const int row_count = min(voxel_count - voxel, int64_t{kWarpVoxelCount});
      const int64_t offset = voxel * frame_count;
      // Prefetching full rows uses DRAM more efficiently than the 64-byte reads per row in project().
      if (kEven && threadIdx.x % 32 == 0)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(x + offset),
                     "r"(row_count * frame_count * 8));
      if (octet_count == 1) project<1, kEven>(basis, frame_count, x + offset, output + offset, row_count);
      if (octet_count == 2) project<2, kEven>(basis, frame_count, x + offset, output + offset, row_count);
      if (octet_count == 3) project<3, kEven>(basis, frame_count, x + offset, output + offset, row_count);
      if (octet_count == 4) project<4, kEven>(basis, frame_count, x + offset, output + offset, row_count);
    }
  }
#endif
}

struct NarrowVectors {
  const Complex128* source;  // [component][kMaxOrder]
  int n;
  Complex* destination;  // [component][n]

  __device__ void operator()(int64_t index) const {
    const Complex128 value = source[index / n * kMaxOrder + index % n];
    destination[index] = {static_cast<float>(value.re), static_cast<float>(value.im)};
  }
};

class FusedComponents final : public Components {
 public:
  FusedComponents(Gpu& gpu, int64_t voxel_count, int n)
      : voxel_count_(voxel_count),
        block_count_(std::min<unsigned>(blocks_for(voxel_count, kWarpCount * kWarpVoxelCount),
                                        8 * gpu.get_sm_count())),
        covariance_(gpu, voxel_count, n),
        matrix_(gpu.allocate(sizeof(Complex128) * n * n)),
        diagonals_(gpu.allocate(2 * sizeof(double) * n)),
        tau_(gpu.allocate(sizeof(Complex128) * n)),
        reflectors_(gpu.allocate(sizeof(Complex128) * n * kMaxOrder)),
        vectors_(gpu.allocate(sizeof(Complex128) * n * kMaxOrder)),
        tridiagonal_{n, diagonals_.data<double>(), diagonals_.data<double>() + n, tau_.data<Complex128>(),
                     reflectors_.data<Complex128>()} {}

  void decompose(Queue& queue, const SvdJob::Args& args) override {
    covariance_.run(queue, args.input, args.weights, matrix_.data<double2>());
    write_trace(queue, matrix_.data<double2>(), tridiagonal_.n, args);
    tridiagonalise(queue, matrix_.data<Complex128>(), tridiagonal_);
    find_eigenvalues(queue, tridiagonal_, args.energies);
    eigenvalues_ = args.energies;
  }

  void find_vectors(Queue& queue, int vector_count, Complex* vectors) override {
    find_eigenvectors(queue, tridiagonal_, eigenvalues_, {vector_count, 0}, vectors_.data<Complex128>());
    for_each(queue, vector_count * tridiagonal_.n,
             NarrowVectors{vectors_.data<Complex128>(), tridiagonal_.n, vectors});
  }

  void remove(Queue& queue, Ranks ranks, const Complex* x, Complex* output) override {
    find_eigenvectors(queue, tridiagonal_, eigenvalues_, ranks, vectors_.data<Complex128>());
    const int n = tridiagonal_.n;
    launch(queue, n % 2 == 0 ? remove_components<true> : remove_components<false>,
           {block_count_, 32 * kWarpCount, sizeof(Complex128) * round_up(n, kOctet) * kPassOctets * kOctet},
           vectors_.data<Complex128>(), ranks.get_removed_count(), n, reinterpret_cast<const float2*>(x),
           reinterpret_cast<float2*>(output), voxel_count_);
  }

 private:
  int64_t voxel_count_;
  unsigned block_count_;
  Covariance covariance_;
  Memory matrix_, diagonals_, tau_, reflectors_, vectors_;
  Tridiagonal tridiagonal_;
  const double* eigenvalues_ = nullptr;
};

}  // namespace

std::unique_ptr<Components> make_fused_components(Gpu& gpu, int64_t voxel_count, int frame_count) {
  if (gpu.compiled_architecture < 90 || !gpu.has_fast_fp64 || frame_count > kMaxOrder) return nullptr;
  return std::make_unique<FusedComponents>(gpu, voxel_count, frame_count);
}

}  // namespace sono::cuda
