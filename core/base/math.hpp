// Small value types and arithmetic that compile for host and device.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define SONO_HD __host__ __device__ __forceinline__
#else
#define SONO_HD inline __attribute__((always_inline))
#endif

namespace sono {

constexpr double kPi = 3.14159265358979323846;

// The layout of `complex64` samples.
struct alignas(8) Complex {
  float re, im;
};

template <class T>
struct Vector {
  T x = 0, y = 0, z = 0;

  friend SONO_HD Vector operator+(Vector a, Vector b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
  friend SONO_HD Vector operator-(Vector a, Vector b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
  friend SONO_HD Vector operator*(Vector a, T s) { return {a.x * s, a.y * s, a.z * s}; }
  friend SONO_HD bool operator==(Vector a, Vector b) { return a.x == b.x && a.y == b.y && a.z == b.z; }
  friend SONO_HD T dot(Vector a, Vector b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
  friend SONO_HD T norm(Vector a) { return std::sqrt(dot(a, a)); }
  friend SONO_HD Vector normalize(Vector a) { return a * (1 / norm(a)); }
  friend SONO_HD Vector cross(Vector a, Vector b) {
    return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
  }
};
using Vec3 = Vector<double>;
using Vec3f = Vector<float>;

SONO_HD Vec3f to_float(Vec3 v) {
  return {static_cast<float>(v.x), static_cast<float>(v.y), static_cast<float>(v.z)};
}

// Returns a unit vector. `azimuth` rotates it from z towards x; `elevation` then tilts it towards y.
SONO_HD Vec3 compute_direction(double azimuth, double elevation) {
  return {std::sin(azimuth) * std::cos(elevation), std::sin(elevation),
          std::cos(azimuth) * std::cos(elevation)};
}

template <class T>
SONO_HD constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

template <class T>
SONO_HD constexpr T round_up(T a, T multiple) {
  return ceil_div(a, multiple) * multiple;
}

// Unlike std::fmin and std::fmax, these vectorise on the host.
SONO_HD float fast_min(float a, float b) {
#ifdef __CUDA_ARCH__
  return fminf(a, b);
#else
  return a < b ? a : b;
#endif
}
SONO_HD float fast_max(float a, float b) {
#ifdef __CUDA_ARCH__
  return fmaxf(a, b);
#else
  return a > b ? a : b;
#endif
}
SONO_HD float clamp(float value, float low, float high) { return fast_min(fast_max(value, low), high); }

// Clamps `value` to [0, 1]; returns 0 for NaN.
SONO_HD float saturate(float value) {
#ifdef __CUDA_ARCH__
  return __saturatef(value);
#else
  return clamp(value, 0, 1);
#endif
}

// A single instruction on both host and device, accurate to 1 ULP.
SONO_HD float fast_sqrt(float value) {
#ifdef __CUDA_ARCH__
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
#else
  return std::sqrt(value);
#endif
}

SONO_HD float fast_divide(float a, float b) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(b));
  return a * b;
#else
  return a / b;
#endif
}

// Returns exp(j 2 pi turns) with an error below 1e-6, for `turns` in [-1/2, 1/2].
SONO_HD Complex phasor(float turns) {
  Complex result{};
#ifdef __CUDA_ARCH__
  __sincosf(static_cast<float>(2 * kPi) * turns, &result.im, &result.re);
#else
  // Taylor series of the half angle, then the double-angle formulas. It is branch-free, so loops vectorise.
  const float x = static_cast<float>(kPi) * turns, s = x * x;
  const float sine =
      x *
      (1 + s * (-1.F / 6 + s * (1.F / 120 + s * (-1.F / 5040 + s * (1.F / 362880 - s * (1.F / 39916800))))));
  const float cosine =
      1 + s * (-1.F / 2 + s * (1.F / 24 + s * (-1.F / 720 + s * (1.F / 40320 - s * (1.F / 3628800)))));
  result = {1 - 2 * sine * sine, 2 * sine * cosine};
#endif
  return result;
}

}  // namespace sono
