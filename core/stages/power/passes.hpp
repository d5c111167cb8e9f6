// Power Doppler over a frame range of an ensemble, and per flow direction.
#pragma once

#include "core/device/passes.hpp"
#include "core/stages/power/job.hpp"

namespace sono {

// The energy of `args.frame_count` frames of each voxel, starting at frame `first_frame`.
struct RangeEnergy {
  int64_t count;
  PowerJob::Args args;
  int64_t first_frame, ensemble_size;

  SONO_HD int64_t get_step_count() const { return args.frame_count; }
  SONO_HD float reduce_lane(int64_t voxel, int lane, int lane_count) const {
    const Complex* samples = args.input + voxel * ensemble_size + first_frame;
    float energy = 0;
    for (int frame = lane; frame < static_cast<int>(args.frame_count); frame += lane_count) {
      const Complex sample = samples[frame];
      energy += sample.re * sample.re + sample.im * sample.im;
    }
    return energy;
  }
  static SONO_HD float merge(float a, float b) { return a + b; }
  SONO_HD void finish(int64_t voxel, float energy) const { args.accumulate(voxel, energy); }
};

// Like RangeEnergy, for the positive and negative frequencies (s + jHs) / 2 and (s - jHs) / 2, where H is the
// circular Hilbert transform. That is equivalent to splitting the ensemble's DFT in half, for any frame
// count.
struct DirectionalEnergy {
  static constexpr int kChunkSize = 8;  // output frames that reuse each loaded sample
  struct Sum {
    float positive, negative;
  };

  int64_t count;
  PowerJob::Args args;
  int first_frame, ensemble_size;
  // 2 if `ensemble_size` is even, because H is then zero at even distances; otherwise 1.
  int step;
  const float* taps;  // taps[t] is H at distance step * t + step - 1, for |t| <= ensemble_size + 2 kChunkSize
  int64_t positive_offset, negative_offset;  // the offset of each map in the output; -1 to omit that map

  SONO_HD int get_chunk_count() const {
    return ceil_div(static_cast<int>(args.frame_count), kChunkSize * step) * step;
  }
  SONO_HD int64_t get_step_count() const { return int64_t{get_chunk_count()} * kChunkSize; }

  // hilbert[i] = (Hs)(chunk_start + step * i)
  SONO_HD void apply_hilbert(const Complex* samples, int chunk_start, Complex (&hilbert)[kChunkSize]) const {
    int frame = (chunk_start + 1) % step;
    for (const float* tap = taps + (chunk_start - frame - (step - 1)) / step; frame < ensemble_size;
         frame += step * kChunkSize, tap -= kChunkSize) {
      for (int j = 0; j < kChunkSize; ++j) {
        const Complex sample = frame + step * j < ensemble_size ? samples[frame + step * j] : Complex{0, 0};
        for (int i = 0; i < kChunkSize; ++i) {
          hilbert[i].re += tap[i - j] * sample.re;
          hilbert[i].im += tap[i - j] * sample.im;
        }
      }
    }
  }

  SONO_HD Sum reduce_lane(int64_t voxel, int lane, int lane_count) const {
    const Complex* samples = args.input + voxel * ensemble_size;
    const auto get_energy = [](float re, float im) { return (re * re + im * im) / 4; };
    Sum sum{0, 0};
    for (int chunk = lane; chunk < get_chunk_count(); chunk += lane_count) {
      const int chunk_start = first_frame + chunk / step * step * kChunkSize + chunk % step;
      Complex hilbert[kChunkSize] = {};
      apply_hilbert(samples, chunk_start, hilbert);
      for (int i = 0; i < kChunkSize; ++i) {
        if (chunk_start + step * i >= first_frame + args.frame_count) continue;
        const Complex sample = samples[chunk_start + step * i];
        sum.positive += get_energy(sample.re - hilbert[i].im, sample.im + hilbert[i].re);
        sum.negative += get_energy(sample.re + hilbert[i].im, sample.im - hilbert[i].re);
      }
    }
    return sum;
  }
  static SONO_HD Sum merge(Sum a, Sum b) { return {a.positive + b.positive, a.negative + b.negative}; }
  SONO_HD void finish(int64_t voxel, Sum sum) const {
    if (positive_offset >= 0) args.accumulate(positive_offset + voxel, sum.positive);
    if (negative_offset >= 0) args.accumulate(negative_offset + voxel, sum.negative);
  }
};

using PowerPasses = PassSet<RangeEnergy, DirectionalEnergy>;

}  // namespace sono
