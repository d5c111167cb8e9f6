// Statistics of beamformed ensembles, for rank selection and outlier detection.
#pragma once

#include <cfloat>

#include "core/base/math.hpp"
#include "core/device/passes.hpp"

namespace sono {

// A stratified sample: one voxel from each of `count` equal ranges. The offset within a range is
// pseudo-random, so that the sample does not align with the columns of the grid.
struct VoxelSample {
  int64_t voxel_count, count;

  SONO_HD int64_t get_voxel(int64_t index) const {
    const int64_t first_voxel = index * voxel_count / count;
    const int64_t range_length = (index + 1) * voxel_count / count - first_voxel;
    return first_voxel + (range_length * (static_cast<uint32_t>(index) * 0x9e3779b9U) >> 32);
  }
};

// The power of each singular component in each sampled voxel.
struct ComponentPower {
  int64_t count;         // sampled voxels times components
  const Complex* input;  // [voxel][frame]
  const float* weights;  // [voxel]; may be null
  VoxelSample sample;
  int frame_count, component_count;
  const Complex* vectors;  // [component][frame]
  float* powers;           // [sampled voxel][component]

  SONO_HD int64_t get_step_count() const { return frame_count; }
  SONO_HD Complex reduce_lane(int64_t index, int lane, int lane_count) const {
    const Complex* x = input + sample.get_voxel(index / component_count) * frame_count;
    const Complex* u = vectors + index % component_count * frame_count;
    Complex sum{0, 0};
    for (int frame = lane; frame < frame_count; frame += lane_count) {
      sum.re += u[frame].re * x[frame].re + u[frame].im * x[frame].im;
      sum.im += u[frame].re * x[frame].im - u[frame].im * x[frame].re;
    }
    return sum;
  }
  static SONO_HD Complex merge(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
  SONO_HD void finish(int64_t index, Complex sum) const {
    const float weight = weights ? weights[sample.get_voxel(index / component_count)] : 1;
    powers[index] = weight * (sum.re * sum.re + sum.im * sum.im);
  }
};

// Indices below `group_count` sum the energy and the frame differences of one group of sampled voxels,
// excluding non-finite voxels. Each further index sums the energy of one frame over the first voxel of every
// group.
struct MeasureChange {
  static constexpr int kLagCount = 2;
  static constexpr int kGroupSize = 8;
  struct Sum {
    float energy;
    float changes[kLagCount];  // half the squared differences at each lag; equals `energy` for white noise
  };

  int64_t count;  // groups, then frames
  int64_t group_count;
  const Complex* input;  // [voxel][frame]
  const float* weights;  // [voxel]: 0 excludes the voxel; may be null
  VoxelSample sample;
  int frame_count;
  int lags[kLagCount];
  Sum* sums;

  SONO_HD int64_t get_step_count() const { return int64_t{kGroupSize} * frame_count; }
  SONO_HD Sum reduce_lane(int64_t group, int lane, int lane_count) const {
    Sum group_sum{};
    if (group >= group_count) {
      for (int64_t i = lane; i < group_count; i += lane_count) {
        const Complex value = input[sample.get_voxel(i * kGroupSize) * frame_count + group - group_count];
        group_sum.energy += value.re * value.re + value.im * value.im;
      }
      return group_sum;
    }
    // Up to kGroupSize lanes process one voxel each; with more lanes, several split the frames of a voxel.
    const int voxel_step = lane_count < kGroupSize ? lane_count : kGroupSize;
    for (int group_offset = lane % voxel_step; group_offset < kGroupSize; group_offset += voxel_step) {
      if (group * kGroupSize + group_offset >= sample.count) break;
      const int64_t voxel = sample.get_voxel(group * kGroupSize + group_offset);
      if (weights && weights[voxel] == 0) continue;
      const Sum sum = sum_frames(input + voxel * frame_count, lane / voxel_step, lane_count / voxel_step);
      if (sum.energy + sum.changes[0] + sum.changes[1] <= FLT_MAX) group_sum = merge(group_sum, sum);
    }
    return group_sum;
  }
  SONO_HD Sum sum_frames(const Complex* x, int first_frame, int step) const {
    Sum sum{};
    for (int frame = first_frame; frame < frame_count; frame += step) {
      sum.energy += x[frame].re * x[frame].re + x[frame].im * x[frame].im;
      for (int k = 0; k < kLagCount; ++k) {
        const Complex previous = x[frame < lags[k] ? frame : frame - lags[k]];
        const Complex difference{x[frame].re - previous.re, x[frame].im - previous.im};
        sum.changes[k] += 0.5F * (difference.re * difference.re + difference.im * difference.im);
      }
    }
    return sum;
  }
  static SONO_HD Sum merge(Sum a, Sum b) {
    return {a.energy + b.energy, {a.changes[0] + b.changes[0], a.changes[1] + b.changes[1]}};
  }
  SONO_HD void finish(int64_t group, Sum sum) const { sums[group] = sum; }
};

// Writes the maximum of each of `count` chunks of `values`. NaN, infinity and negative values count as 0.
struct FindPeaks {
  // Enough chunks to occupy a GPU, and few enough for one thread block to reduce their peaks.
  static constexpr int64_t kChunkCount = 1024;

  int64_t count;
  const float* values;
  int64_t length, stride;  // of `values`
  float* peaks;

  SONO_HD int64_t get_step_count() const { return ceil_div(length, count); }
  SONO_HD float reduce_lane(int64_t chunk, int lane, int lane_count) const {
    const int64_t end = (chunk + 1) * get_step_count() < length ? (chunk + 1) * get_step_count() : length;
    float peak = 0;
    for (int64_t i = chunk * get_step_count() + lane; i < end; i += lane_count) {
      const float value = values[i * stride];
      peak = fast_max(value <= FLT_MAX ? value : 0, peak);
    }
    return peak;
  }
  static SONO_HD float merge(float a, float b) { return fast_max(a, b); }
  SONO_HD void finish(int64_t chunk, float peak) const { peaks[chunk] = peak; }
};

using CommonPasses = PassSet<ComponentPower, FindPeaks, MeasureChange>;

}  // namespace sono
