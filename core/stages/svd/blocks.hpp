// Runs the SVD filter on equal, overlapping blocks of an ensemble, and blends their results.
#pragma once

#include "core/stages/svd/job.hpp"

namespace sono {

struct BlockPartition {
  static constexpr int kMaxBlockCount = 4096;

  int blocks_x = 1, blocks_y = 1, blocks_z = 1;
  double block_overlap = 0.5;

  int64_t get_block_count() const { return int64_t{blocks_x} * blocks_y * blocks_z; }
  bool operator==(const BlockPartition&) const = default;
};

int64_t count_block_voxels(const Stream& input, const BlockPartition& partition);

// The plan's `energies`, `totals` and `ranks` have one entry per block, x fastest. With several blocks, it
// does not write `vectors`.
PlanPtr<SvdJob> plan_blocks(Device& device, const Stream& input, const BlockPartition& partition,
                            GramRoute route);

}  // namespace sono
