// Converts positions to indices in a Cartesian or sector grid, on host and device.
#pragma once

#include "core/model/grid.hpp"

namespace sono {

// Sets `index` to the fractional index of `value`, and returns false if it is out of range. If `axis` has one
// point, every value maps to index 0.
SONO_HD bool find_axis_index(const AxisRange& axis, double value, double& index) {
  constexpr double kTolerance = 1e-6;  // in voxels; accepts positions on the boundary despite rounding
  const auto last_index = static_cast<double>(axis.count - 1);
  const double unclamped_index = axis.count > 1 ? (value - axis.first) / axis.get_step() : 0;
  index = unclamped_index < 0 ? 0 : unclamped_index > last_index ? last_index : unclamped_index;
  return unclamped_index >= -kTolerance && unclamped_index <= last_index + kTolerance;
}

// The inverse of GridGeometry::get_position(): sets `index` to the fractional x, y and z indices of
// `position`. Returns false if `position` is outside the grid.
SONO_HD bool find_grid_index(const GridGeometry& grid, Vec3 position, Vec3& index) {
  const Vec3 d = position - grid.origin;
  Vec3 p{dot(d, grid.x_axis), dot(d, grid.y_axis), dot(d, grid.z_axis)};
  if (grid.shape == GridShape::sector)
    p = {std::atan2(p.x, p.z), std::atan2(p.y, std::sqrt(p.x * p.x + p.z * p.z)), norm(p)};
  return find_axis_index(grid.x, p.x, index.x) && find_axis_index(grid.y, p.y, index.y) &&
         find_axis_index(grid.z, p.z, index.z);
}

// Trilinear interpolation at an `index` from find_grid_index(). `values` is [z][y][x].
SONO_HD float interpolate(const GridGeometry& grid, const float* values, Vec3 index) {
  const auto x = static_cast<int64_t>(index.x);
  const auto y = static_cast<int64_t>(index.y);
  const auto z = static_cast<int64_t>(index.z);
  const Vec3f fraction =
      to_float(index - Vec3{static_cast<double>(x), static_cast<double>(y), static_cast<double>(z)});
  float sum = 0;
  for (int corner = 0; corner < 8; ++corner) {
    const int dx = corner & 1, dy = corner >> 1 & 1, dz = corner >> 2;
    const float weight = (dx ? fraction.x : 1 - fraction.x) * (dy ? fraction.y : 1 - fraction.y) *
                         (dz ? fraction.z : 1 - fraction.z);
    // A corner outside the grid has weight 0 and must not be read.
    if (weight != 0) sum += weight * values[((z + dz) * grid.y.count + y + dy) * grid.x.count + x + dx];
  }
  return sum;
}

// The minimum and maximum of a set of values.
struct Extent {
  double low = INFINITY, high = -INFINITY;

  void include(double value) {
    low = value < low ? value : low;
    high = value > high ? value : high;
  }
  double get_width() const { return high - low; }
  bool is_flat() const { return get_width() < 1e-6; }
  // Returns the range from `low` to `high`, with a step of at most `spacing`.
  AxisRange make_axis_range(double spacing) const;
};

// The axis-aligned box around a set of points.
struct BoundingBox {
  Extent x, y, z;

  void include(Vec3 point) {
    x.include(point.x);
    y.include(point.y);
    z.include(point.z);
  }
};

// Returns the Cartesian grid that encloses a Cartesian or sector `grid`, at a spacing that preserves its
// resolution. The result has the probe's axes, except that a tilted plane retains its axes. Throws for
// GridShape::points.
Grid make_bounding_grid(const Grid& grid);

}  // namespace sono
