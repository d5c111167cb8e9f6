// Partitions a grid into tiles whose voxels read nearly the same samples.
#pragma once

#include "core/stages/das/job.hpp"

namespace sono::cuda {

constexpr int kWindowSize = 4;  // consecutive samples of one channel per tensor-core product

struct Tiling {
  int x = 1, y = 1, z = 1;  // voxels per tile along each axis
  int64_t tile_count = 0;
  double mean_window_count = 1;  // windows per tile and channel, over the channels that contribute

  SONO_HD int get_size() const { return x * y * z; }
};

// Returns the tiling with `tile_size` voxels per tile that needs the fewest windows, estimated from a sample
// of tiles and channels.
Tiling choose_tiling(const DasJob& job, int tile_size);

// The samples that linear interpolation reads for positions from `low` to `high`, clamped to the record.
struct SampleRange {
  int first, last;  // empty when last < first

  SONO_HD SampleRange(float low, float high, int sample_count)
      : first(static_cast<int>(clamp(low, 0, 1e9F))),
        last(static_cast<int>(std::floor(clamp(high + 1, -1, static_cast<float>(sample_count - 1))))) {}
};

}  // namespace sono::cuda
