// Colour Doppler by the autocorrelation of each voxel's frames (Kasai's estimator).
#pragma once

#include <cfloat>

#include "core/base/math.hpp"
#include "core/device/passes.hpp"

namespace sono {

struct alignas(16) Correlation {
  float re, im, power;
  float weight;  // 1; if the input was not finite, all four members are 0
};

SONO_HD float get_phase(const Correlation& correlation) { return atan2f(correlation.im, correlation.re); }

// Writes `correlations` if that is not null, and otherwise `velocities`.
struct Autocorrelate {
  struct Sum {
    float re, im, power;
  };

  int64_t count;
  const Complex* input;  // [voxel][frame]
  int frame_count, lag;
  float speed_per_radian;
  float* velocities;
  Correlation* correlations;  // may be null
  int* non_finite_flag;       // set to 1 if a value is not finite

  SONO_HD int64_t get_step_count() const { return frame_count; }
  SONO_HD Sum reduce_lane(int64_t voxel, int lane, int lane_count) const {
    constexpr int kBatchSize = 4;  // loads in flight per lane
    const Complex* samples = input + voxel * frame_count;
    Sum sum{0, 0, 0};
    for (int first_frame = lane; first_frame < frame_count; first_frame += kBatchSize * lane_count) {
      Complex current[kBatchSize], lagged[kBatchSize];
      for (int i = 0; i < kBatchSize; ++i) {
        const int frame = first_frame + i * lane_count;
        current[i] = frame < frame_count ? samples[frame] : Complex{0, 0};
        lagged[i] = frame + lag < frame_count ? samples[frame + lag] : Complex{0, 0};
      }
      for (int i = 0; i < kBatchSize; ++i) {
        sum.re += lagged[i].re * current[i].re + lagged[i].im * current[i].im;
        sum.im += lagged[i].im * current[i].re - lagged[i].re * current[i].im;
        sum.power += current[i].re * current[i].re + current[i].im * current[i].im;
      }
    }
    return sum;
  }
  static SONO_HD Sum merge(Sum a, Sum b) { return {a.re + b.re, a.im + b.im, a.power + b.power}; }
  SONO_HD void finish(int64_t voxel, Sum sum) const {
    const bool is_finite = sum.power <= FLT_MAX;
    if (!is_finite) *non_finite_flag = 1;
    const Correlation correlation =
        is_finite ? Correlation{sum.re, sum.im, sum.power, 1} : Correlation{0, 0, 0, 0};
    if (correlations) {
      correlations[voxel] = correlation;
    } else {
      velocities[voxel] = is_finite ? speed_per_radian * get_phase(correlation) : NAN;
    }
  }
};

// A Gaussian-weighted mean of the finite voxels along one axis. Correlations are averaged rather than
// velocities, so that strong echoes have more weight and aliased phases do not cancel.
struct Smooth {
  int64_t count;
  const Correlation* source;
  Correlation* destination;
  unsigned length, stride;  // of the axis
  int radius;
  float falloff;  // a neighbour at distance d has weight 2^(-falloff d^2)

  SONO_HD void operator()(int64_t voxel) const {
    const auto index = static_cast<int>(static_cast<unsigned>(voxel) / stride % length);
    const int max_distance = static_cast<int>(length) - 1 - index;
    Correlation sum{0, 0, 0, 0};
    for (int distance = index < radius ? -index : -radius;
         distance <= (max_distance < radius ? max_distance : radius); ++distance) {
      const Correlation neighbour = source[voxel + int64_t{distance} * stride];
      const float weight = exp2f(-falloff * static_cast<float>(distance) * static_cast<float>(distance));
      sum = {sum.re + weight * neighbour.re, sum.im + weight * neighbour.im,
             sum.power + weight * neighbour.power, sum.weight + weight * neighbour.weight};
    }
    const float scale = 1 / sum.weight;
    destination[voxel] = source[voxel].weight == 0
                             ? Correlation{0, 0, 0, 0}
                             : Correlation{sum.re * scale, sum.im * scale, sum.power * scale, 1};
  }
};

struct ToVelocity {
  int64_t count;
  const Correlation* correlations;
  const float* peak;  // the maximum power, or null to disable `threshold`
  float threshold;    // fraction of `*peak`
  float speed_per_radian;
  float* velocities;

  SONO_HD void operator()(int64_t voxel) const {
    const Correlation correlation = correlations[voxel];
    const bool is_masked = peak && correlation.power < threshold * *peak;
    velocities[voxel] = correlation.weight == 0 ? NAN
                        : is_masked             ? 0
                                                : speed_per_radian * get_phase(correlation);
  }
};

using VelocityPasses = PassSet<Autocorrelate, Smooth, ToVelocity>;

}  // namespace sono
