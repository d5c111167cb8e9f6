// The singular components of one ensemble, as a column-major frames x voxels matrix X. They are the
// eigenvectors of X X^H, and removing a set U of them gives X - U U^H X.
#pragma once

#include "core/stages/svd/job.hpp"
#include "cuda/runtime/runtime.cuh"

namespace sono::cuda {

class Components {
 public:
  virtual ~Components() = default;
  // Writes `args.energies` and `args.totals`.
  virtual void decompose(Queue& queue, const SvdJob::Args& args) = 0;
  // Both require a preceding decompose(), with X and `args.energies` unchanged since.
  virtual void find_vectors(Queue& queue, int vector_count, Complex* vectors) = 0;
  virtual void remove(Queue& queue, Ranks ranks, const Complex* x, Complex* output) = 0;
};

// Writes the trace of the n x n `covariance` to `args.totals` and records `args.totals_ready`, if not null.
void write_trace(Queue& queue, const double2* covariance, int n, const SvdJob::Args& args);

std::unique_ptr<Components> make_components(Gpu& gpu, int64_t voxel_count, int frame_count, GramRoute route);

// Uses fp64 tensor cores and never blocks the host. Returns null unless the GPU is Hopper or later with fast
// fp64, and `frame_count` <= 256.
std::unique_ptr<Components> make_fused_components(Gpu& gpu, int64_t voxel_count, int frame_count);

}  // namespace sono::cuda
