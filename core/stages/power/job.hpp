// The job of power Doppler: each voxel's energy over the frames of one ensemble.
#pragma once

#include <cfloat>

#include "core/stages/stage.hpp"

namespace sono {

struct PowerJob {
  // One voxel's sums over the current window. They are fp64, because an fp32 sum stops increasing after
  // millions of ensembles and loses accuracy much earlier.
  struct alignas(16) PowerAccumulator {
    double energy, frame_count;
  };

  struct Args {
    const Complex* input;  // [voxel][frame]
    int64_t frame_count;
    float* mean;                     // [voxel]
    PowerAccumulator* accumulators;  // [voxel], or null if these frames are the full window
    bool is_window_start;            // ignore the previous contents of `accumulators`
    int* non_finite_flag;            // set to 1 if a value is not finite

    SONO_HD void accumulate(int64_t voxel, double energy) const {
      PowerAccumulator sum{energy, static_cast<double>(frame_count)};
      if (!(energy <= DBL_MAX)) {
        *non_finite_flag = 1;
        sum = {0, 0};
      }
      if (accumulators) {
        const PowerAccumulator previous = is_window_start ? PowerAccumulator{0, 0} : accumulators[voxel];
        accumulators[voxel] = sum = {sum.energy + previous.energy, sum.frame_count + previous.frame_count};
      }
      mean[voxel] = static_cast<float>(sum.energy) / static_cast<float>(sum.frame_count);  // NaN for 0 frames
    }
  };

  int64_t voxel_count = 1;
};

}  // namespace sono
