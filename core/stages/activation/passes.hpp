// Each voxel's response: its change from a baseline, or its correlation with a stimulus. A non-finite value
// produces NaN, and leaves the state of its voxel unchanged.
#pragma once

#include <cfloat>

#include "core/base/math.hpp"
#include "core/device/passes.hpp"

namespace sono {

struct alignas(8) Baseline {
  float mean, map_count;
};

struct PercentChange {
  int64_t count;
  const float* power;
  Baseline* baselines;
  bool updates_baseline;  // this map belongs to the baseline
  float* change;          // null to update only `baselines`
  int* non_finite_flag;

  SONO_HD void operator()(int64_t voxel) const {
    const float value = power[voxel];
    Baseline baseline = baselines[voxel];
    const bool is_finite = fabsf(value) <= FLT_MAX;
    if (!is_finite) *non_finite_flag = 1;
    if (is_finite && updates_baseline) {
      baseline.map_count += 1;
      baseline.mean += (value - baseline.mean) / baseline.map_count;
      baselines[voxel] = baseline;
    }
    if (change)
      change[voxel] = !is_finite          ? NAN
                      : baseline.mean > 0 ? (value - baseline.mean) / baseline.mean * 100
                                          : 0;
  }
};

// Pearson's coefficient by Welford's update, which avoids subtracting large sums. It uses fp64 for the range
// of squared powers and for streams of any length.
struct Correlate {
  static constexpr int kSumCount = 6;

  int64_t count;
  const float* power;
  double* sums;  // [kSumCount][voxel]
  double stimulus;
  double decay;       // factor applied to the previous sums
  bool updates_sums;  // false for an outlier, whose output is the previous correlation
  float* correlation;

  SONO_HD void operator()(int64_t voxel) const {
    const float value = power[voxel];
    double state[kSumCount];
    for (int i = 0; i < kSumCount; ++i) state[i] = sums[i * count + voxel];
    if (!(fabsf(value) <= FLT_MAX)) {
      correlation[voxel] = NAN;
      return;
    }
    auto& [weight, mean_p, mean_s, pp, ss, ps] = state;
    if (updates_sums && value != 0) {  // a power of exactly 0 is missing data
      weight = weight * decay + 1;
      const double p = value - mean_p, s = stimulus - mean_s, fraction = 1 / weight;
      mean_p += p * fraction;
      mean_s += s * fraction;
      pp = pp * decay + p * p * (1 - fraction);
      ss = ss * decay + s * s * (1 - fraction);
      ps = ps * decay + p * s * (1 - fraction);
    }
    correlation[voxel] = pp * ss > 0 ? static_cast<float>(ps / std::sqrt(pp * ss)) : 0;
    for (int i = 0; i < kSumCount; ++i) sums[i * count + voxel] = state[i];
  }
};

// Zeroes voxels of low baseline power, where a weak side lobe of a distant vessel would show a full response.
struct MaskLowPower {
  int64_t count;
  const Baseline* baselines;
  const float* peak;
  float threshold;  // fraction of `*peak`
  float* output;

  SONO_HD void operator()(int64_t voxel) const {
    if (baselines[voxel].mean < threshold * *peak) output[voxel] = 0;
  }
};

// Sums the finite voxels of each region into kPartCount partial sums, which the host adds.
struct SumRegions {
  static constexpr int kPartCount = 256;
  struct Sum {
    double voxel_count, power, baseline, output;
  };

  int64_t count;  // regions times kPartCount
  const int32_t* voxels;
  const int64_t* starts;    // the offset of each region in `voxels`, followed by the total count
  int64_t max_region_size;  // in voxels
  const float* power;
  const Baseline* baselines;
  const float* output;
  Sum* sums;

  SONO_HD int64_t get_step_count() const { return ceil_div<int64_t>(max_region_size, kPartCount); }
  SONO_HD Sum reduce_lane(int64_t index, int lane, int lane_count) const {
    const int64_t* range = starts + index / kPartCount;
    Sum sum{0, 0, 0, 0};
    for (int64_t i = range[0] + index % kPartCount * lane_count + lane; i < range[1];
         i += kPartCount * lane_count) {
      const int32_t voxel = voxels[i];
      if (fabsf(power[voxel]) <= FLT_MAX)
        sum = merge(sum,
                    {1, power[voxel], baselines[voxel].map_count > 0 ? baselines[voxel].mean : power[voxel],
                     output[voxel]});
    }
    return sum;
  }
  static SONO_HD Sum merge(Sum a, Sum b) {
    return {a.voxel_count + b.voxel_count, a.power + b.power, a.baseline + b.baseline, a.output + b.output};
  }
  SONO_HD void finish(int64_t index, Sum sum) const { sums[index] = sum; }
};

// Sums and counts the finite values of a map in kPartCount partial sums, which the host adds.
struct SumMap {
  static constexpr int kPartCount = 256;
  struct Sum {
    double power, voxel_count;
  };

  int64_t count;  // kPartCount
  const float* power;
  int64_t voxel_count;
  Sum* sums;

  SONO_HD int64_t get_step_count() const { return ceil_div(voxel_count, count); }
  SONO_HD Sum reduce_lane(int64_t index, int lane, int lane_count) const {
    Sum sum{0, 0};
    for (int64_t i = index * get_step_count() + lane; i < (index + 1) * get_step_count() && i < voxel_count;
         i += lane_count)
      if (fabsf(power[i]) <= FLT_MAX) sum = merge(sum, {power[i], 1});
    return sum;
  }
  static SONO_HD Sum merge(Sum a, Sum b) { return {a.power + b.power, a.voxel_count + b.voxel_count}; }
  SONO_HD void finish(int64_t index, Sum sum) const { sums[index] = sum; }
};

using ActivationPasses = PassSet<PercentChange, Correlate, MaskLowPower, SumMap, SumRegions>;

}  // namespace sono
