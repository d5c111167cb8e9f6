// Complex arithmetic and matrix products in fp64.
#pragma once

#include "cuda/runtime/runtime.cuh"

namespace sono::cuda {

struct alignas(16) Complex128 {
  double re, im;
};

__device__ inline Complex128 operator+(Complex128 a, Complex128 b) { return {a.re + b.re, a.im + b.im}; }
__device__ inline Complex128 operator-(Complex128 a) { return {-a.re, -a.im}; }
__device__ inline Complex128 operator*(Complex128 a, double s) { return {a.re * s, a.im * s}; }
__device__ inline Complex128 operator*(Complex128 a, Complex128 b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
__device__ inline Complex128 conj(Complex128 a) { return {a.re, -a.im}; }
__device__ inline double abs2(Complex128 a) { return a.re * a.re + a.im * a.im; }
__device__ inline Complex128 inverse(Complex128 a) { return conj(a) * (1 / abs2(a)); }
// a b + c
__device__ inline Complex128 mad(Complex128 a, Complex128 b, Complex128 c) {
  return {fma(a.re, b.re, fma(-a.im, b.im, c.re)), fma(a.re, b.im, fma(a.im, b.re, c.im))};
}
__device__ inline Complex128 warp_sum(Complex128 value) { return {warp_sum(value.re), warp_sum(value.im)}; }

// A warp-wide 16 x 8 += (16 x 4) (4 x 8). Lane 4 g + k passes a0 = a[g][k], a1 = a[g + 8][k] and b[k][g]. Its
// `d` contains row g, then row g + 8, for columns 2 k and 2 k + 1.
__device__ inline void multiply_add(double (&d)[4], double a0, double a1, double b) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
      : "d"(a0), "d"(a1), "d"(b));
#elif __CUDA_ARCH__ >= 800
  for (int half = 0; half < 2; ++half)
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+d"(d[2 * half]), "+d"(d[2 * half + 1])
        : "d"(half ? a1 : a0), "d"(b));
#else
  const int lane = threadIdx.x % 32;
  for (int k = 0; k < 4; ++k)
    for (int i = 0; i < 4; ++i)
      d[i] += __shfl_sync(kAllLanes, i < 2 ? a0 : a1, k, 4) *
              __shfl_sync(kAllLanes, b, 4 * (lane % 4 * 2 + i % 2) + k);
#endif
}

// Loads two consecutive frames; the second is zero unless `has_second`. kEven: rows are 16-byte aligned.
template <bool kEven>
__device__ float4 load_frame_pair(const float2* source, bool has_second) {
  if constexpr (kEven) {
    return *reinterpret_cast<const float4*>(source);
  } else {
    const float2 first = source[0], second = has_second ? source[1] : float2{};
    return {first.x, first.y, second.x, second.y};
  }
}

}  // namespace sono::cuda
