// The left operand of the tensor kernels' products, built in registers.
//
// A warp processes eight voxels; lane 4 v + w has voxel v and window w of each product. Rows are (voxel, re
// or im). Only two adjacent samples of a window's four have nonzero weight. This is the 2:4 sparsity that
// tensor cores multiply at twice the dense rate: the lane supplies the two weights and their indices.
#pragma once

#include <cuda_fp16.h>

#include "cuda/stages/das/ring.cuh"

namespace sono::cuda {

// The re and im output rows for the samples' real parts, then for their imaginary parts.
struct Fragment {
  uint32_t registers[4];

  Fragment() = default;
  __device__ Fragment(__half2 cosine, __half2 sine)
      : registers{to_bits(cosine), to_bits(sine), to_bits(__hneg2(sine)), to_bits(cosine)} {}
  __device__ static uint32_t to_bits(__half2 pair) { return reinterpret_cast<uint32_t&>(pair); }
};

// The left operands of kCount products of a stage. With kSplit, each weight is the sum of two fp16 values and
// has a second fragment for the remainders, so only half a stage fits in registers.
template <bool kSplit>
struct Weights {
  static constexpr int kCount = kSplit ? kProductCount / 2 : kProductCount;

  Fragment fragments[kSplit ? 2 : 1][kCount];
  // The sparsity metadata: the sample indices of the weights. Product 2 i reads word i from the first two
  // lanes of a quad, and product 2 i + 1 from the last two.
  uint32_t patterns[kCount / 2];
};

// The per-lane values that are constant during one wave.
struct LaneState {
  uint32_t window;
  Vec3f voxel;
  Arrival arrival;
};

// One lane's windows for kCount products, loaded from a SlotHeader.
template <ReceiveMode kMode, int kCount>
struct LaneWindows {
  static constexpr int kRowCount = std::extent_v<decltype(SlotHeader<kMode>::rows)>;
  float4 rows[kCount][3] = {};

  __device__ LaneWindows(uint32_t header, int first_product, uint32_t window) {
    for (int product = 0; product < kCount; ++product)
      for (int row = 0; row < kRowCount; ++row)
        rows[product][row] = load_shared(
            header + (row * kWindowsPerStage + (first_product + product) * kWindowsPerProduct + window) * 16);
  }

  __device__ float get_first_sample(int product) const { return rows[product][0].w; }
  __device__ Path compute_path(const Aperture& aperture, int product, Vec3f voxel) const {
    const auto& [origin, a, b] = rows[product];
    if constexpr (kMode == ReceiveMode::lines)
      return compute_receive_path<kMode>(aperture, {origin.x, origin.y, 0}, {},
                                         {fmaxf(origin.z, 0), fminf(origin.z, 0), 0}, voxel);
    return compute_receive_path<kMode>(aperture, {origin.x, origin.y, origin.z}, {a.x, a.y, a.z},
                                       {a.w, b.x, b.y}, voxel);
  }
};

// The weights in factored form, which takes half as many registers. They are computed while the tensor cores
// still read the previous weights.
template <bool kSplit>
class WeightFactors {
  static constexpr int kCount = Weights<kSplit>::kCount;
  using Pair = std::conditional_t<kSplit, float2, __half2>;

 public:
  template <ReceiveMode kMode>
  __device__ static WeightFactors compute(const Geometry& geometry, const LaneWindows<kMode, kCount>& windows,
                                          const LaneState& lane, bool is_paired) {
    return is_paired ? compute_grouped<2>(geometry, windows, lane)
                     : compute_grouped<1>(geometry, windows, lane);
  }

  __device__ Weights<kSplit> expand(uint32_t window) const {
    const uint32_t patterns = exchange_patterns(window);
    Weights<kSplit> weights;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Pair linear = linear_weights_[i], rotation = rotations_[i];
      if constexpr (kSplit) {
        const auto get_high = [&](float factor) {
          return __floats2half2_rn(linear.x * factor, linear.y * factor);
        };
        const auto get_low = [&](float factor) {
          return __floats2half2_rn(fmaf(linear.x, factor, -__low2float(get_high(factor))),
                                   fmaf(linear.y, factor, -__high2float(get_high(factor))));
        };
        weights.fragments[0][i] = {get_high(rotation.x), get_high(rotation.y)};
        weights.fragments[1][i] = {get_low(rotation.x), get_low(rotation.y)};
      } else {
        weights.fragments[0][i] = {linear * __low2half2(rotation), linear * __high2half2(rotation)};
      }
    }
    for (int i = 0; i < kCount / 2; ++i)
      weights.patterns[i] = __byte_perm(patterns, 0, i == 0 ? 0x1010 : 0x3232);
    return weights;
  }

 private:
  // Each group of kGroupSize consecutive products has the same channels.
  template <int kGroupSize, ReceiveMode kMode>
  __device__ static WeightFactors compute_grouped(const Geometry& geometry,
                                                  const LaneWindows<kMode, kCount>& windows,
                                                  const LaneState& lane) {
    const auto& [window, voxel, arrival] = lane;
    constexpr float kRoundingBias = 1 << 23;  // adding it leaves an integer in the low mantissa bits

    WeightFactors factors;
    uint32_t tap_indices[kProductCount] = {};
#pragma unroll
    for (int product = 0; product < kCount; ++product) {
      // The compiler eliminates the common subexpressions within a group.
      const int first_product = product / kGroupSize * kGroupSize;
      const Path rx = windows.compute_path(geometry.aperture, first_product, voxel);

      // The two samples start at index 0, 1 or 2 of the window. If they straddle two windows, each window
      // weights the sample that it contains.
      const float position = rx.delay + (arrival.delay - windows.get_first_sample(first_product)) -
                             kWindowSize * (product - first_product);
      const float tap_index = fmaf(saturate(fmaf(position, 0.5F, -0.25F)), 2, kRoundingBias);
      const float fraction = position - (tap_index - kRoundingBias);
      tap_indices[product] = __float_as_uint(tap_index);

      float sine, cosine;
      __sincosf(fmaf(rx.delay, geometry.radians_per_sample, arrival.phase), &sine, &cosine);
      const float gain = rx.weight * arrival.weight;
      factors.linear_weights_[product] =
          pack_pair(compute_linear_weight(fraction), compute_linear_weight(fraction - 1));
      factors.rotations_[product] = pack_pair(gain * cosine, gain * sine);
    }
    factors.tap_indices_[0] = __byte_perm(tap_indices[0], tap_indices[2], 0x5410);
    factors.tap_indices_[1] = __byte_perm(tap_indices[1], tap_indices[3], 0x5410);

    return factors;
  }

  __device__ static Pair pack_pair(float a, float b) {
    if constexpr (kSplit) {
      return {a, b};
    } else {
      return __floats2half2_rn(a, b);
    }
  }

  // A pattern has one nibble per window, 4 (tap_index + 1) + tap_index, and is repeated for the second row.
  __device__ uint32_t exchange_patterns(uint32_t window) const {
    const uint32_t even_taps = tap_indices_[0], odd_taps = tap_indices_[1];
    const uint32_t multiplier = 5 << 4 * window;
    const bool is_low_pair = window < 2;
    uint32_t pattern_bits = (is_low_pair ? even_taps : odd_taps) * multiplier + 0x22222222;
    pattern_bits += __shfl_xor_sync(kAllLanes, (is_low_pair ? odd_taps : even_taps) * multiplier, 2);
    return pattern_bits + __shfl_xor_sync(kAllLanes, pattern_bits, 1);
  }

  Pair linear_weights_[kCount];  // the weights of the two samples
  Pair rotations_[kCount];       // gain x (cosine, sine)
  uint32_t tap_indices_[2];      // of the even and of the odd products, 16 bits each
};

}  // namespace sono::cuda
