// The voxel positions of an image, in metres and radians. Voxels are stored as [z][y][x], with x fastest.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/base/math.hpp"

namespace sono {

constexpr int64_t kMaxVoxelCount = (int64_t{1} << 31) - 1;

// Evenly spaced values, both ends included.
struct AxisRange {
  double first = 0, last = 0;
  int64_t count = 1;

  SONO_HD double get_step() const { return count > 1 ? (last - first) / static_cast<double>(count - 1) : 0; }
  SONO_HD double at(int64_t index) const { return first + get_step() * static_cast<double>(index); }
  bool operator==(const AxisRange&) const = default;
};

// Parses FIRST:LAST:COUNT and multiplies FIRST and LAST by `scale`. `name` is the property's name, used in
// error messages.
AxisRange parse_axis_range(std::string_view text, std::string_view name, double scale);

enum class GridShape {
  cartesian,
  sector,  // x is azimuth, y is elevation, z is the distance from `origin`
  points,  // a list of positions; x.count is its length
};

// The trivially copyable part of a Grid, which a kernel can take by value.
struct GridGeometry {
  GridShape shape = GridShape::cartesian;
  AxisRange x, y, z;
  Vec3 origin;  // with the three axes, the grid's pose in probe coordinates
  Vec3 x_axis{1, 0, 0}, y_axis{0, 1, 0}, z_axis{0, 0, 1};

  SONO_HD int64_t get_voxel_count() const { return x.count * y.count * z.count; }
  // `points` is read only if `shape` is GridShape::points.
  SONO_HD Vec3 get_position(int64_t voxel, const Vec3* points) const {
    if (shape == GridShape::points) return points[voxel];
    Vec3 p{x.at(voxel % x.count), y.at(voxel / x.count % y.count), z.at(voxel / x.count / y.count)};
    if (shape == GridShape::sector) p = compute_direction(p.x, p.y) * p.z;
    return origin + x_axis * p.x + y_axis * p.y + z_axis * p.z;
  }
  bool operator==(const GridGeometry&) const = default;
};

struct Grid : GridGeometry {
  std::vector<Vec3> points;

  Vec3 get_position(int64_t voxel) const { return GridGeometry::get_position(voxel, points.data()); }
  bool operator==(const Grid&) const = default;
};

inline Grid make_cartesian_grid(AxisRange x, AxisRange y, AxisRange z) {
  return {{.x = x, .y = y, .z = z}, {}};
}

void validate(const Grid& grid);
Grid grid_from_json(std::string_view text);
std::string to_json(const Grid& grid);

}  // namespace sono
