// C = sum over voxels of x x^H, where x is a voxel's frames. C is a full, column-major complex128 matrix.
#pragma once

#include "cuda/stages/svd/blas.cuh"

namespace sono::cuda {

// Products and sums in fp64, on tensor cores if available.
class Covariance {
 public:
  Covariance(Gpu& gpu, int64_t voxel_count, int frame_count);
  // `weights` is null, or has one factor per voxel.
  void run(Queue& queue, const Complex* x, const float* weights, double2* covariance);

 private:
  int64_t voxel_count_;
  int frame_count_, tile_count_, part_count_;
  Memory partial_sums_;
};

// Products and partial sums in fp32, accumulated in fp64. An entry is accurate only relative to the power of
// its two frames, so the input should be in a basis that concentrates the strong components in a few rows.
class Fp32Covariance {
 public:
  Fp32Covariance(Gpu& gpu, int64_t voxel_count, int frame_count);
  void run(Queue& queue, Blas& blas, const Complex* x, double2* covariance);

 private:
  int64_t voxel_count_, part_size_;
  int frame_count_;
  Memory partial_sums_;
};

}  // namespace sono::cuda
