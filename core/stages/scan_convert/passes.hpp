// The pass of the scan conversion stage.
#pragma once

#include "core/device/passes.hpp"
#include "core/model/grid_index.hpp"

namespace sono {

// Interpolates maps from `input_grid` to `output_grid`. Voxels outside `input_grid` are set to 0.
struct Resample {
  int64_t count;
  GridGeometry input_grid, output_grid;
  const float* input;
  float* output;

  SONO_HD void operator()(int64_t index) const {
    Vec3 grid_index;
    const bool is_inside = find_grid_index(
        input_grid, output_grid.get_position(index % output_grid.get_voxel_count(), nullptr), grid_index);
    output[index] =
        is_inside ? interpolate(input_grid,
                                input + index / output_grid.get_voxel_count() * input_grid.get_voxel_count(),
                                grid_index)
                  : 0;
  }
};

using ScanConvertPasses = PassSet<Resample>;

}  // namespace sono
