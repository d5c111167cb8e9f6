#include "core/stages/das/cpu_tiles.hpp"

#include <algorithm>

namespace sono {
namespace {

std::array<int64_t, 3> get_grid_shape(const Grid& grid) { return {grid.x.count, grid.y.count, grid.z.count}; }

// Returns a compact shape, so that a tile reads few samples. It is widest laterally, where delays vary least.
std::array<int64_t, 3> choose_tile_shape(const Grid& grid) {
  constexpr std::array kAxisCosts = {1.0, 1.0, 3.0};
  const std::array grid_shape = get_grid_shape(grid);
  const std::array<int64_t, 3> strides = {1, grid_shape[0], grid_shape[0] * grid_shape[1]};
  std::array<int64_t, 3> shape = {1, 1, 1};
  const int64_t last_voxel = grid.get_voxel_count() - 1;
  const auto compute_cost = [&](int axis) -> double {
    if (shape[axis] >= grid_shape[axis]) return INFINITY;
    const double step = norm(grid.get_position(last_voxel) - grid.get_position(last_voxel - strides[axis]));
    return kAxisCosts[axis] * step * static_cast<double>(shape[axis]);
  };
  for (int voxel_count = 1; voxel_count < kTileSize; voxel_count *= 2)
    shape[std::ranges::min(std::array{0, 1, 2}, {}, compute_cost)] *= 2;
  return shape;
}

// Orders tiles by recursive bisection of `box`, so that consecutive tiles are spatially close and reuse
// cached samples.
std::array<int64_t, 3> get_tile_coordinates(int64_t index, std::array<int64_t, 3> box) {
  std::array<int64_t, 3> coordinates = {0, 0, 0};
  while (index > 0) {
    const int axis = box[2] >= std::max(box[0], box[1]) ? 2 : box[1] >= box[0] ? 1 : 0;
    const int64_t split = box[axis] / 2, half_tile_count = split * box[(axis + 1) % 3] * box[(axis + 2) % 3];
    if (index < half_tile_count) {
      box[axis] = split;
    } else {
      index -= half_tile_count;
      coordinates[axis] += split;
      box[axis] -= split;
    }
  }
  return coordinates;
}

}  // namespace

TiledDas::TiledDas(DasJob job)
    : job_(std::move(job)),
      shape_(choose_tile_shape(job_.grid)),
      groups_(ceil_div(job_.layout.transmit_count, kTransmitsPerGroup)) {
  for (int axis = 0; axis < 3; ++axis)
    tile_counts_[axis] = ceil_div(get_grid_shape(job_.grid)[axis], shape_[axis]);
  auto element = job_.elements.begin();
  for (int transmit = 0; transmit < job_.layout.transmit_count; ++transmit)
    for (int channel = 0; channel < job_.layout.channel_count; ++channel, ++element)
      if (*element >= 0) groups_[transmit / kTransmitsPerGroup].push_back({*element, transmit, channel});
  for (auto& group : groups_) std::ranges::stable_sort(group, {}, &Record::element);
}

TileVoxels TiledDas::get_voxels(int64_t index) const {
  const std::array grid_shape = get_grid_shape(job_.grid);
  const std::array corner = get_tile_coordinates(index, tile_counts_);
  const auto get_index = [&](int axis, int64_t i) {
    return std::min(corner[axis] * shape_[axis] + i, grid_shape[axis] - 1);
  };
  TileVoxels voxels;
  int v = 0;
  for (int64_t z = 0; z < shape_[2]; ++z)
    for (int64_t y = 0; y < shape_[1]; ++y)
      for (int64_t x = 0; x < shape_[0]; ++x)
        voxels[v++] = (get_index(2, z) * grid_shape[1] + get_index(1, y)) * grid_shape[0] + get_index(0, x);
  return voxels;
}

Tile TiledDas::make_tile(int64_t index) const {
  Tile tile{.voxel = get_voxels(index)};
  for (int v = 0; v < kTileSize; ++v) {
    const Vec3f position = to_float(job_.grid.get_position(tile.voxel[v]) * job_.samples_per_metre);
    tile.x[v] = position.x;
    tile.y[v] = position.y;
    tile.z[v] = position.z;
  }
  return tile;
}

}  // namespace sono
