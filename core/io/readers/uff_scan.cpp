// Converts UFF scans to grids. Pixels are stored with depth fastest, then x or azimuth, then y or elevation.
#include <algorithm>
#include <ranges>

#include "core/io/readers/uff_objects.hpp"

namespace sono::uff {
namespace {

using h5::Node;

// Returns nullopt unless the values are evenly spaced.
std::optional<AxisRange> read_axis(const Node& scan, const char* name) {
  const std::vector<double> values = scan.get_numbers(name);
  if (values.empty()) return std::nullopt;
  const AxisRange range{values.front(), values.back(), std::ssize(values)};
  for (int64_t i = 0; i < range.count; ++i)
    if (!(std::abs(values[i] - range.at(i)) <= 0.01 * std::abs(range.get_step()))) return std::nullopt;
  return range;
}

// Applies a right-handed rotation by `angle` radians about `axis`, a unit vector through the origin.
void rotate_grid(Grid& grid, Vec3 axis, double angle) {
  if (angle == 0) return;
  for (Vec3* vector : {&grid.origin, &grid.x_axis, &grid.y_axis, &grid.z_axis})
    *vector = *vector * std::cos(angle) + cross(axis, *vector) * std::sin(angle) +
              axis * (dot(axis, *vector) * (1 - std::cos(angle)));
}

// rotation_order lists the factors of the matrix, so the last one acts first.
void apply_transform(const Node& transform, Grid& grid) {
  const auto order_node = transform.find("rotation_order");
  std::string order = order_node ? read_text(*order_node) : "ypr";
  if (order == "yrp") order = "ypr";  // as USTB computes it
  for (const char letter : std::views::reverse(order)) {
    if (letter == 'r') rotate_grid(grid, {1, 0, 0}, transform.get_number("roll", 0));
    if (letter == 'p') rotate_grid(grid, {0, 1, 0}, transform.get_number("pitch", 0));
    if (letter == 'y') rotate_grid(grid, {0, 0, 1}, transform.get_number("yaw", 0));
  }
  if (const auto translation = transform.find("origo"))
    grid.origin = grid.origin + read_position(*translation);
}

std::optional<Grid> read_linear_scan(const Node& scan) {
  const auto x = read_axis(scan, "x_axis");
  const auto y = scan.find("y_axis") ? read_axis(scan, "y_axis") : AxisRange{};
  const auto z = read_axis(scan, "z_axis");
  return x && y && z ? std::optional(make_cartesian_grid(*x, *y, *z)) : std::nullopt;
}

// USTB's elevation rotates the entire plane about x. Grid's elevation is equivalent only at azimuth 0.
std::optional<Grid> read_sector_scan(const Node& scan) {
  const auto azimuth = read_axis(scan, "azimuth_axis");
  const auto elevation = scan.find("elevation_axis") ? read_axis(scan, "elevation_axis") : AxisRange{};
  const auto depth = read_axis(scan, "depth_axis");
  if (!azimuth || !elevation || !depth) return std::nullopt;
  const bool is_one_plane = elevation->count == 1;
  if (!is_one_plane && *azimuth != AxisRange{}) return std::nullopt;
  Grid grid = make_cartesian_grid(*azimuth, is_one_plane ? AxisRange{} : *elevation, *depth);
  grid.shape = GridShape::sector;
  if (is_one_plane) rotate_grid(grid, {1, 0, 0}, -elevation->first);
  if (const auto apex = scan.find(scan.find("origin") ? "origin" : "apex")) {
    const std::vector<Node> points = list_items(*apex);
    grid.origin = read_position(points[0]);
    if (std::ranges::any_of(points, [&](const Node& point) { return read_position(point) != grid.origin; }))
      return std::nullopt;
  }
  return grid;
}

std::optional<Grid> read_points(const Node& scan) {
  const auto x = scan.get_numbers("x");
  const auto y = scan.get_numbers("y");
  const auto z = scan.get_numbers("z");
  if (x.empty() || x.size() != z.size()) return std::nullopt;
  Grid grid{{.shape = GridShape::points, .x{.count = std::ssize(x)}}};
  for (size_t i = 0; i < x.size(); ++i) grid.points.push_back({x[i], i < y.size() ? y[i] : 0, z[i]});
  return grid;
}

bool has_same_corners(const Grid& grid, const std::vector<Vec3>& pixels) {
  constexpr double kTolerance = 1e-6;  // metres
  for (const int64_t y : {int64_t{0}, grid.y.count - 1})
    for (const int64_t x : {int64_t{0}, grid.x.count - 1})
      for (const int64_t z : {int64_t{0}, grid.z.count - 1})
        if (norm(grid.get_position((z * grid.y.count + y) * grid.x.count + x) -
                 pixels[(y * grid.x.count + x) * grid.z.count + z]) > kTolerance)
          return false;
  return true;
}

}  // namespace

std::optional<Grid> read_scan(const Node& scan) {
  constexpr double kMaxCheckedPixelCount = 1 << 22;
  std::optional<Grid> grid = read_linear_scan(scan).or_else([&] { return read_sector_scan(scan); });
  if (!grid) return read_points(scan);
  if (const auto transforms = scan.find("transform"))
    for (const Node& transform : list_items(*transforms)) apply_transform(transform, *grid);
  const auto beam_count = static_cast<double>(grid->x.count * grid->y.count);
  if (beam_count * static_cast<double>(grid->z.count) > kMaxCheckedPixelCount) return grid;
  // USTB beamforms at the listed positions, so they take precedence over the axes.
  std::optional<Grid> points = read_points(scan);
  if (!points || points->get_voxel_count() != grid->get_voxel_count()) return grid;
  return has_same_corners(*grid, points->points) ? grid : points;
}

}  // namespace sono::uff
