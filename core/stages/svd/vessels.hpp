// Excludes strong vessels from the components that find_knee() classifies as tissue.
#pragma once

#include <optional>
#include <span>

#include "core/stages/common/passes.hpp"
#include "core/stages/power/job.hpp"
#include "core/stages/svd/job.hpp"

namespace sono {

class VesselFinder {
 public:
  VesselFinder(Device& device, int64_t voxel_count, int frame_count);

  // Returns the number of leading components to remove, at most `knee`. `plan` must have decomposed
  // `args.input`, with the result `energies`. Synchronizes `queue`.
  int limit_rank(Queue& queue, Plan<SvdJob>& plan, SvdJob::Args args, std::span<const double> energies,
                 int knee);

 private:
  std::vector<double> measure_extents(Queue& queue, const SvdJob::Args& args, int component_count);

  CommonPasses passes_;
  VoxelSample sample_;
  int frame_count_;
  Memory vectors_, powers_;
};

// Excludes the voxels of the strongest vessels from the decomposition. If a vessel is stronger than a tissue
// component, no rank removes that component and retains the vessel.
class VesselMask {
 public:
  VesselMask(Device& device, int64_t voxel_count, int frame_count);

  // Returns the value for SvdJob::Args::weights; null while no mask is set.
  const float* get_weights() const { return source_index_ ? weights_.data<float>() : nullptr; }
  // Masks the voxels of `filter_output` whose power exceeds a threshold, if any. Synchronizes `queue`.
  void build(Queue& queue, const Complex* filter_output, int64_t ensemble_index);
  void clear() { source_index_.reset(); }
  bool is_built_from(int64_t ensemble_index) const { return source_index_ == ensemble_index; }

 private:
  int64_t voxel_count_;
  int frame_count_;
  PlanPtr<PowerJob> power_plan_;
  Memory weights_, non_finite_flag_;
  std::optional<int64_t> source_index_;
};

}  // namespace sono
