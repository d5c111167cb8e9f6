// The jobs of the SVD clutter filter. X is a [voxel][frame] matrix of complex64.
#pragma once

#include "core/base/math.hpp"
#include "core/stages/stage.hpp"

namespace sono {

// The numbers of strongest (`tissue`) and weakest (`noise`) components to remove.
struct Ranks {
  int tissue, noise;

  SONO_HD int get_removed_count() const { return tissue + noise; }
  // Returns the index of the i-th removed component among `n` components, strongest first.
  SONO_HD int get_component(int i, int n) const { return i < tissue ? i : n - get_removed_count() + i; }
};

// How a GPU computes X^H X. Both methods are equally accurate; the CPU always uses fp64.
enum class GramRoute { automatic, fp64, fp32_deflated };

// Removes from X its strongest and weakest singular components:
//   output = X - X V V^H, where the columns of V are the corresponding eigenvectors of X^H X.
// Clutter can be 80 dB above blood, so X^H X and its eigenvectors require fp64 accuracy.
struct SvdJob {
  // run() has up to three steps, each with one group of members: decompose, write `vectors`, filter.
  struct Args {
    const Complex* input;
    Complex* output;  // also scratch memory for the decomposition

    // [voxel]: 0 excludes a voxel from the decomposition, and 1 includes it. Null includes all voxels.
    const float* weights = nullptr;
    bool should_decompose = true;  // false reuses the previous decomposition, which must be of the same input
    // [frame]: receives the squared singular values, strongest first; NaN if X is not finite
    double* energies;
    // optional, in host memory: receives the sum of `energies` before the eigensolver runs
    double* totals = nullptr;
    Event* totals_ready = nullptr;

    int vector_count = 0;
    Complex* vectors = nullptr;  // [component][frame]: receives the strongest unit temporal singular vectors

    const Ranks* ranks = nullptr;  // in host memory; if set, `output` receives the filtered data
  };

  int64_t voxel_count = 1;
  int frame_count = 1;
  GramRoute route = GramRoute::automatic;
};

// Extracts one block from an ensemble, or adds one weighted block to it.
struct BlockJob {
  // The block's index range along one axis of `size` voxels.
  struct BlockExtent {
    int64_t size;
    int first, length;
    const float* weights;  // [length]
  };
  struct WeightedVoxel {
    int64_t voxel;
    float weight;
  };

  struct Args {
    const Complex* source;
    Complex* destination;
    bool is_blend;           // true: `source` is the block; false: `destination` is
    BlockExtent extents[3];  // x, y, z; every block spans any leading axis in full

    SONO_HD WeightedVoxel locate_voxel(int64_t local_index) const {
      WeightedVoxel location{0, 1};
      int64_t stride = 1;
      for (const BlockExtent& extent : extents) {
        const int64_t index = local_index % extent.length;
        location.voxel += (extent.first + index) * stride;
        location.weight *= extent.weights[index];
        local_index /= extent.length;
        stride *= extent.size;
      }
      location.voxel += local_index * stride;
      return location;
    }
    // Copies or blends frames `first_frame`, `first_frame` + `step` and so on of block voxel `local_index`.
    SONO_HD void copy_voxel(int64_t local_index, int frame_count, int first_frame, int step) const {
      const WeightedVoxel location = locate_voxel(local_index);
      const Complex* __restrict__ input = source + (is_blend ? local_index : location.voxel) * frame_count;
      Complex* __restrict__ output = destination + (is_blend ? location.voxel : local_index) * frame_count;
      for (int frame = first_frame; frame < frame_count; frame += step) {
        Complex value = input[frame];
        if (is_blend)
          value = {output[frame].re + location.weight * value.re,
                   output[frame].im + location.weight * value.im};
        output[frame] = value;
      }
    }
  };

  int64_t voxel_count = 1;  // per block
  int frame_count = 1;
};

}  // namespace sono
