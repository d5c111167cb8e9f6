// Eigenvalues of a tridiagonal matrix by multisection, and eigenvectors by inverse iteration; one warp each.
#include <cfloat>

#include "cuda/stages/svd/eigen.cuh"

namespace sono::cuda {
namespace {

constexpr int kLaneValues = kMaxOrder / 32;

// The matrix divided by an upper bound on the magnitude of its eigenvalues. load() returns that bound.
struct ScaledTridiagonal {
  double diagonal[kMaxOrder], subdiagonal[kMaxOrder];

  __device__ double load(const Tridiagonal& t) {
    double bound = DBL_MIN;
    for (int i = threadIdx.x; i < t.n; i += 32)
      bound = fmax(bound,
                   fabs(t.diagonal[i]) + fabs(t.subdiagonal[i]) + (i > 0 ? fabs(t.subdiagonal[i - 1]) : 0));
    for (int step = 16; step > 0; step /= 2) bound = fmax(bound, __shfl_xor_sync(kAllLanes, bound, step));
    for (int i = threadIdx.x; i < t.n; i += 32) {
      diagonal[i] = t.diagonal[i] / bound;
      subdiagonal[i] = t.subdiagonal[i] / bound;
    }
    __syncwarp();
    return bound;
  }
};

// Returns eigenvalue `index`, in ascending order, of a matrix whose eigenvalues are within [-1, 1]. Each lane
// counts the eigenvalues below one trial value from the signs of a Sturm sequence.
__device__ double bisect_eigenvalue(const double* diagonal, const double* subdiagonal, int n, int index) {
  double low = -1, step = 2;
  for (int round = 0; round < 11; ++round) {
    step /= 33;
    const double trial = low + step * (threadIdx.x + 1);
    double minor = 1, previous_minor = 0;  // the last two leading minors, on a common scale
    int lower_count = 0;
#pragma unroll 4
    for (int i = 0; i < n; ++i) {
      const double off_diagonal = i > 0 ? subdiagonal[i - 1] : 0;
      double next_minor = fma(diagonal[i] - trial, minor, -off_diagonal * off_diagonal * previous_minor);
      if (next_minor == 0) next_minor = -1e-30 * minor;
      lower_count += (__double2hiint(next_minor) ^ __double2hiint(minor)) < 0;
      previous_minor = minor;
      minor = next_minor;
      if (i % 4 == 3) {  // rescales by a power of two, so that `minor` is about 1
        const double scale = __hiloint2double(0x7fe00000 - (__double2hiint(minor) & 0x7ff00000), 0);
        minor *= scale;
        previous_minor *= scale;
      }
    }
    low += step * __popc(__ballot_sync(kAllLanes, lower_count <= index));
  }
  return low + step / 2;
}

// The small imaginary part of `shift` keeps every pivot nonzero, and amplifies a cluster of equal eigenvalues
// uniformly, so that different initial vectors converge to independent eigenvectors.
__device__ void iterate_inverse(const double* diagonal, const double* subdiagonal, int n, double eigenvalue,
                                Complex128* pivots, Complex128* x) {
  const Complex128 shift{-eigenvalue, 8 * DBL_EPSILON};
  Complex128 previous{};
  for (int i = 0; i < n; ++i) {
    const double off_diagonal = i > 0 ? subdiagonal[i - 1] : 0;
    pivots[i] = previous =
        inverse(Complex128{diagonal[i], 0} + shift + previous * (-off_diagonal * off_diagonal));
  }
  for (int pass = 0; pass < 3; ++pass) {
    previous = x[0];
    for (int i = 1; i < n; ++i) x[i] = previous = mad(pivots[i - 1] * -subdiagonal[i - 1], previous, x[i]);
    previous = {};
    for (int i = n - 1; i >= 0; --i)
      x[i] = previous = mad(pivots[i] * -subdiagonal[i], previous, pivots[i] * x[i]);
  }
}

__device__ double hash_to_uniform(unsigned seed) {
  for (int round = 0; round < 3; ++round) seed = (seed ^ seed >> 15) * 0x9e3779b1 + 1;
  return static_cast<int>(seed) * 0x1p-31;
}

__global__ void compute_eigenvalues(Tridiagonal t, double* values) {
  __shared__ ScaledTridiagonal matrix;
  const double bound = matrix.load(t);
  const double value = bisect_eigenvalue(matrix.diagonal, matrix.subdiagonal, t.n, t.n - 1 - blockIdx.x);
  // A zero matrix gives exact zeros, and a non-finite matrix gives NaN.
  if (threadIdx.x == 0)
    values[blockIdx.x] = !isfinite(t.diagonal[t.n - 1] + t.subdiagonal[0] + bound) ? NAN
                         : bound == DBL_MIN                                        ? 0
                                                                                   : value * bound;
}

__global__ void compute_eigenvectors(Tridiagonal t, const double* values, Ranks ranks, Complex128* vectors) {
  __shared__ ScaledTridiagonal matrix;
  __shared__ Complex128 x[kMaxOrder], pivots[kMaxOrder];
  const int n = t.n, lane = threadIdx.x;
  for (int i = lane; i < n; i += 32) x[i] = {hash_to_uniform(blockIdx.x * kMaxOrder + i), 0};
  const double bound = matrix.load(t);
  if (lane == 0)
    iterate_inverse(matrix.diagonal, matrix.subdiagonal, n,
                    values[ranks.get_component(blockIdx.x, n)] / bound, pivots, x);
  __syncwarp();

  Complex128 y[kLaneValues], prefetched[kLaneValues];
  const auto prefetch = [&](int j) {
    for (int k = 0; k < kLaneValues; ++k) prefetched[k] = t.reflectors[max(j, 0) * kMaxOrder + 32 * k + lane];
  };
  for (int k = 0; k < kLaneValues; ++k) y[k] = 32 * k + lane < n ? x[32 * k + lane] : Complex128{};
  __syncwarp();
  for (int i = lane; i < n; i += 32) x[i] = t.tau[i];
  __syncwarp();
  prefetch(n - 2);
  for (int j = n - 2; j >= 0; --j) {
    Complex128 v[kLaneValues], projection{};
    for (int k = 0; k < kLaneValues; ++k) v[k] = prefetched[k];
    prefetch(j - 1);
    for (int k = 0; k < kLaneValues; ++k) projection = projection + conj(v[k]) * y[k];
    projection = -x[j] * warp_sum(projection);
    for (int k = 0; k < kLaneValues; ++k) y[k] = mad(projection, v[k], y[k]);
  }
  for (int k = 0; k < kLaneValues; ++k) vectors[blockIdx.x * kMaxOrder + 32 * k + lane] = y[k];
}

// Modified Gram-Schmidt, in one block.
__global__ void __launch_bounds__(512) orthonormalise(Complex128* vectors, int vector_count) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  for (int current = 0; current < vector_count; ++current) {
    Complex128 q[kLaneValues];
    double square_sum = 0;
    for (int k = 0; k < kLaneValues; ++k)
      square_sum += abs2(q[k] = vectors[current * kMaxOrder + 32 * k + lane]);
    const double scale = rsqrt(warp_sum(square_sum) + DBL_MIN);
    for (Complex128& value : q) value = value * scale;
    for (int other = current + 1 + warp; other < vector_count; other += blockDim.x / 32) {
      Complex128 *const vector = vectors + other * kMaxOrder + lane, y[kLaneValues], projection{};
      for (int k = 0; k < kLaneValues; ++k) projection = mad(conj(q[k]), y[k] = vector[32 * k], projection);
      projection = -warp_sum(projection);
      for (int k = 0; k < kLaneValues; ++k) vector[32 * k] = mad(projection, q[k], y[k]);
    }
    __syncthreads();
    if (warp == 0)
      for (int k = 0; k < kLaneValues; ++k) vectors[current * kMaxOrder + 32 * k + lane] = q[k];
  }
}

}  // namespace

void find_eigenvalues(Queue& queue, Tridiagonal tridiagonal, double* values) {
  launch(queue, compute_eigenvalues, {static_cast<unsigned>(tridiagonal.n), 32}, tridiagonal, values);
}

void find_eigenvectors(Queue& queue, Tridiagonal tridiagonal, const double* values, Ranks ranks,
                       Complex128* vectors) {
  launch(queue, compute_eigenvectors, {static_cast<unsigned>(ranks.get_removed_count()), 32}, tridiagonal,
         values, ranks, vectors);
  launch(queue, orthonormalise, {1, 512}, vectors, ranks.get_removed_count());
}

}  // namespace sono::cuda
