// Householder reduction, with the matrix in the registers of one cluster of blocks.
#include <cooperative_groups.h>

#include <bit>

#include "cuda/stages/svd/eigen.cuh"

namespace sono::cuda {
namespace {

constexpr int kWarpCount = kMaxOrder / 32, kRowCount = kMaxOrder / 32, kColumnCount = 4;  // per lane

#if __CUDA_ARCH__ >= 900
template <class T>
__device__ T block_sum(T value, T (&scratch)[kWarpCount]) {
  value = warp_sum(value);
  if (threadIdx.x % 32 == 0) scratch[threadIdx.x / 32] = value;
  __syncthreads();
  return ((scratch[0] + scratch[1]) + (scratch[2] + scratch[3])) +
         ((scratch[4] + scratch[5]) + (scratch[6] + scratch[7]));
}

// Returns the warp's total of sums[k] in lanes 8 k to 8 k + 7. Each shuffle halves the number of terms.
__device__ Complex128 reduce_columns(const Complex128 (&sums)[kColumnCount]) {
  const auto shuffle_xor = [](Complex128 value, int distance) {
    return Complex128{__shfl_xor_sync(kAllLanes, value.re, distance),
                      __shfl_xor_sync(kAllLanes, value.im, distance)};
  };
  const auto select = [&](Complex128 low, Complex128 high, int bit) {
    return threadIdx.x & bit ? high : low;
  };
  const auto reduce_pair = [&](Complex128 low, Complex128 high, int bit) {
    return select(low, high, bit) + shuffle_xor(select(high, low, bit), bit);
  };
  Complex128 sum = reduce_pair(reduce_pair(sums[0], sums[2], 16), reduce_pair(sums[1], sums[3], 16), 8);
  for (int distance = 4; distance > 0; distance /= 2) sum = sum + shuffle_xor(sum, distance);
  return sum;
}
#endif

// Each warp stores four full columns. Each step makes one pass over them, which applies the previous step's
// update A -= v w^H + w v^H and multiplies by the new reflector. Every block has a copy of all vectors, with
// one element per thread.
__global__ void __launch_bounds__(kMaxOrder)
    reduce_householder(const Complex128* __restrict__ matrix, Tridiagonal t) {
#if __CUDA_ARCH__ >= 900
  __shared__ Complex128 v[kMaxOrder], w[kMaxOrder], reflector[kMaxOrder], sums_scratch[kWarpCount], pivot;
  // All blocks write these one step ahead, so they are double-buffered.
  __shared__ Complex128 pivot_column[2][kMaxOrder], product[2][kMaxOrder];
  __shared__ double norm_scratch[kWarpCount];
  const auto cluster = cooperative_groups::this_cluster();
  const int n = t.n, thread = threadIdx.x, lane = thread % 32, block_count = gridDim.x;
  const auto get_column = [&](int k) {
    return (k * kWarpCount + thread / 32) * block_count + static_cast<int>(blockIdx.x);
  };

  Complex128 a[kColumnCount][kRowCount];
  for (int k = 0; k < kColumnCount; ++k)
    for (int r = 0; r < kRowCount; ++r)
      a[k][r] =
          get_column(k) < n && 32 * r + lane < n ? matrix[get_column(k) * n + 32 * r + lane] : Complex128{};
  v[thread] = w[thread] = Complex128{};
  pivot_column[0][thread] = thread < n ? matrix[thread] : Complex128{};
  cluster.sync();

  for (int j = 0; j < n; ++j) {
    const Complex128 x =
        thread >= j && thread < n
            ? mad(-v[thread], conj(w[j]), mad(-w[thread], conj(v[j]), pivot_column[j % 2][thread]))
            : Complex128{};
    if (thread == (j + 1) % kMaxOrder) pivot = j + 1 < n ? x : Complex128{};
    const double column_norm = sqrt(block_sum(thread > j ? abs2(x) : 0, norm_scratch));
    const Complex128 alpha = pivot;
    const double beta = -copysign(column_norm, alpha.re);
    Complex128 tau{}, v_new{};
    if (column_norm > 1e-150) {
      tau = Complex128{beta - alpha.re, -alpha.im} * (1 / beta);
      v_new = thread == j + 1  ? Complex128{1, 0}
              : thread > j + 1 ? x * inverse({alpha.re - beta, alpha.im})
                               : Complex128{};
    }
    reflector[thread] = v_new;
    if (blockIdx.x == 0) t.reflectors[j * kMaxOrder + thread] = v_new;
    if (blockIdx.x == 0 && thread == j) {
      t.diagonal[j] = x.re;
      t.subdiagonal[j] = beta;
      t.tau[j] = tau;
    }
    if (j + 1 == n) break;
    __syncthreads();

    Complex128 sums[kColumnCount] = {}, vc[kColumnCount], wc[kColumnCount];
    for (int k = 0; k < kColumnCount; ++k) {
      vc[k] = -conj(v[get_column(k)]);
      wc[k] = -conj(w[get_column(k)]);
    }
#pragma unroll
    for (int r = 0; r < kRowCount; ++r) {
      if (32 * r + 31 <= j || 32 * r >= n) continue;
      const int i = 32 * r + lane;
      const Complex128 vi = v[i], wi = w[i], ri = reflector[i];
#pragma unroll
      for (int k = 0; k < kColumnCount; ++k) {
        a[k][r] = mad(vi, wc[k], mad(wi, vc[k], a[k][r]));
        sums[k] = mad(conj(a[k][r]), ri, sums[k]);
      }
    }
#pragma unroll
    for (int k = 0; k < kColumnCount; ++k)
      if (get_column(k) == j + 1)
        for (int block = 0; block < block_count; ++block) {
          Complex128* destination = cluster.map_shared_rank(&pivot_column[(j + 1) % 2][lane], block);
#pragma unroll
          for (int r = 0; r < kRowCount; ++r)
            if (32 * r + lane > j && 32 * r < n) destination[32 * r] = a[k][r];
        }
    const Complex128 sum = reduce_columns(sums);
    if (lane % 8 < block_count)
      *cluster.map_shared_rank(&product[j % 2][get_column(lane / 8)], lane % 8) = sum;
    cluster.sync();

    const Complex128 p = thread > j && thread < n ? tau * product[j % 2][thread] : Complex128{};
    const Complex128 projection = block_sum(conj(p) * v_new, sums_scratch);
    v[thread] = v_new;
    w[thread] = mad(tau * projection * -0.5, v_new, p);
    __syncthreads();
  }
#endif
}

}  // namespace

void tridiagonalise(Queue& queue, const Complex128* matrix, Tridiagonal tridiagonal) {
  const unsigned block_count = std::bit_ceil<unsigned>(ceil_div(tridiagonal.n, kWarpCount * kColumnCount));
  launch(queue, reduce_householder, {.grid = block_count, .block = kMaxOrder, .cluster_size = block_count},
         matrix, tridiagonal);
}

}  // namespace sono::cuda
