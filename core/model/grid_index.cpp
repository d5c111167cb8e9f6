#include "core/model/grid_index.hpp"

#include <algorithm>
#include <array>

#include "core/base/error.hpp"

namespace sono {
namespace {

// Returns the values of `axis` at which a Cartesian coordinate can have an extremum: its endpoints and, if
// `is_angular`, evenly spaced samples and the multiples of 90 degrees in its range.
std::vector<double> get_extremum_candidates(const AxisRange& axis, bool is_angular) {
  constexpr int kStepCount = 64;  // a tilted sector has extrema at other angles too
  if (!is_angular) return {axis.first, axis.last};
  std::vector<double> values;
  for (int i = 0; i <= kStepCount; ++i)
    values.push_back(AxisRange{axis.first, axis.last, kStepCount + 1}.at(i));
  for (const double angle : {-kPi / 2, 0.0, kPi / 2})
    if (angle > axis.first && angle < axis.last) values.push_back(angle);
  return values;
}

// Returns the smallest non-zero step in metres. Angular steps are measured at the sector's mid-range.
double get_min_step(const Grid& grid) {
  const double radius = grid.shape == GridShape::sector ? (grid.z.first + grid.z.last) / 2 : 1;
  double min_step = INFINITY;
  for (const double step : {grid.x.get_step() * radius, grid.y.get_step() * radius, grid.z.get_step()})
    if (step != 0) min_step = std::min(min_step, std::abs(step));
  return min_step;
}

// Converts a sector with a single azimuth to the equivalent rotated grid with azimuth 0.
Grid convert_azimuth_to_tilt(Grid grid) {
  if (grid.shape != GridShape::sector || grid.x.count > 1 || grid.x.first == 0) return grid;
  const double cosine = std::cos(grid.x.first), sine = std::sin(grid.x.first);
  const Vec3 x = grid.x_axis, z = grid.z_axis;
  grid.x = {};
  grid.x_axis = x * cosine - z * sine;
  grid.z_axis = x * sine + z * cosine;
  return grid;
}

}  // namespace

AxisRange Extent::make_axis_range(double spacing) const {
  if (is_flat()) return {low, low, 1};
  const double step_count = std::clamp<double>(std::ceil(get_width() / spacing - 1e-6), 1, kMaxVoxelCount);
  return {low, high, static_cast<int64_t>(step_count) + 1};
}

Grid make_bounding_grid(const Grid& input_grid) {
  if (input_grid.shape == GridShape::points)
    fail(Fault::format, "a list of points cannot be interpolated; beamform on a grid instead");
  const Grid grid = convert_azimuth_to_tilt(input_grid);
  const bool is_sector = grid.shape == GridShape::sector;
  const bool is_volume = grid.x.count > 1 && grid.y.count > 1 && grid.z.count > 1;
  const bool is_tilted = grid.x_axis != Grid{}.x_axis || grid.y_axis != Grid{}.y_axis;
  Grid box_grid;
  if (is_tilted && !is_volume)
    box_grid = {{.origin = grid.origin, .x_axis = grid.x_axis, .y_axis = grid.y_axis, .z_axis = grid.z_axis}};

  BoundingBox box;
  for (const double x : get_extremum_candidates(grid.x, is_sector))
    for (const double y : get_extremum_candidates(grid.y, is_sector))
      for (const double z : get_extremum_candidates(grid.z, false)) {
        const GridGeometry point_grid{grid.shape,  {x, x},      {y, y},      {z, z},
                                      grid.origin, grid.x_axis, grid.y_axis, grid.z_axis};
        const Vec3 offset = point_grid.get_position(0, nullptr) - box_grid.origin;
        box.include(
            {dot(offset, box_grid.x_axis), dot(offset, box_grid.y_axis), dot(offset, box_grid.z_axis)});
      }
  if (is_sector && std::ranges::count(std::array{box.x.is_flat(), box.y.is_flat(), box.z.is_flat()}, true) <
                       std::ranges::count(std::array{grid.x.count, grid.y.count, grid.z.count}, 1))
    fail(Fault::format,
         "a sector with a single range or a single non-zero elevation is curved, so it has no Cartesian "
         "grid; set tilt on sonodas to image a plane");
  // Increase `spacing` until the voxel count is at most 8 times that of the input, or 1e6.
  const double max_voxel_count = std::max(8.0 * static_cast<double>(grid.get_voxel_count()), 1e6);
  constexpr double kMinStep = 1e-12;  // multiplying by 1.1 would not increase a zero or subnormal step
  for (double spacing = std::max(kMinStep, get_min_step(grid));; spacing *= 1.1) {
    box_grid.x = box.x.make_axis_range(spacing);
    box_grid.y = box.y.make_axis_range(spacing);
    box_grid.z = box.z.make_axis_range(spacing);
    const double slice_voxel_count =
        static_cast<double>(box_grid.x.count) * static_cast<double>(box_grid.y.count);
    if (slice_voxel_count * static_cast<double>(box_grid.z.count) <= max_voxel_count) return box_grid;
  }
}

}  // namespace sono
