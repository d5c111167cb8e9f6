// The work partition of CPU delay-and-sum: splits the grid into tiles and orders the records.
#pragma once

#include <array>
#include <span>

#include "core/stages/das/job.hpp"

namespace sono {

constexpr int kTileSize = 64;
constexpr int kTransmitsPerGroup = 16;  // the transmits of a group reuse each element's receive paths

// The voxel indices of a tile. Positions outside the grid repeat the nearest edge voxel.
using TileVoxels = std::array<int64_t, kTileSize>;

struct Tile {
  alignas(64) float x[kTileSize], y[kTileSize], z[kTileSize];  // in samples
  TileVoxels voxel;
};

struct Record {
  int element, transmit, channel;
};

// A DasJob on fp32 data, arranged for the kernel.
class TiledDas {
 public:
  explicit TiledDas(DasJob job);

  const DasJob& get_job() const { return job_; }
  int64_t get_tile_count() const { return tile_counts_[0] * tile_counts_[1] * tile_counts_[2]; }
  TileVoxels get_voxels(int64_t index) const;
  Tile make_tile(int64_t index) const;
  // For each group of kTransmitsPerGroup transmits, the records that have an element, sorted by element.
  std::span<const std::vector<Record>> get_groups() const { return groups_; }

 private:
  DasJob job_;
  std::array<int64_t, 3> shape_, tile_counts_{};  // voxels per tile and tiles per grid, along x, y and z
  std::vector<std::vector<Record>> groups_;
};

}  // namespace sono
