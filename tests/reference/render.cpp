#include "tests/reference/render.hpp"

#include <algorithm>

namespace sono::test {
namespace {

struct Plane {
  int64_t width, height;
  std::vector<double> levels;
};

Plane extract_plane(const Tensor& map, const RenderOptions& options) {
  const Stream& stream = map.stream;
  const std::string horizontal_axis = options.axis == 'x' ? "y" : "x",
                    vertical_axis = options.axis == 'z' ? "y" : "z";
  Plane plane{stream.size(horizontal_axis), stream.size(vertical_axis)};
  plane.levels.resize(plane.width * plane.height);
  double peak_value = 0;
  for (int64_t voxel = 0; voxel < stream.values(); ++voxel) {
    const auto get_axis_index = [&](const std::string& axis) {
      return voxel / stream.get_stride(axis) % stream.size(axis);
    };
    const double value = map.at(voxel).real();
    if (!std::isfinite(value)) continue;
    peak_value = std::max(peak_value, value);
    double& cell =
        plane.levels[get_axis_index(vertical_axis) * plane.width + get_axis_index(horizontal_axis)];
    if (options.layer < 0 || options.layer == get_axis_index({options.axis})) cell = std::max(cell, value);
  }
  const double decibels_per_decade = stream.kind == Kind::power ? 10 : 20;
  for (double& cell : plane.levels)
    if (cell > 0)
      cell = std::max(0.0, 1 + decibels_per_decade * std::log10(cell / peak_value) / options.dynamic_range);
  return plane;
}

double pixel_to_cell(int64_t pixel, int64_t pixel_count, int64_t cell_count) {
  const auto extent = static_cast<double>(cell_count);
  return std::clamp((static_cast<double>(pixel) + 0.5) / static_cast<double>(pixel_count) * extent - 0.5, 0.0,
                    extent - 1);
}

double interpolate_level(const Plane& plane, double x, double y) {
  double level = 0;
  for (auto row = static_cast<int64_t>(y); row <= static_cast<int64_t>(std::ceil(y)); ++row)
    for (auto column = static_cast<int64_t>(x); column <= static_cast<int64_t>(std::ceil(x)); ++column)
      level += plane.levels.at(row * plane.width + column) * (1 - std::abs(static_cast<double>(row) - y)) *
               (1 - std::abs(static_cast<double>(column) - x));
  return level;
}

}  // namespace

std::vector<double> compute_reference_render(const Tensor& map, const RenderOptions& options,
                                             int64_t column_count, int64_t row_count) {
  const Plane plane = extract_plane(map, options);
  std::vector<double> picture;
  for (int64_t row = 0; row < row_count; ++row) {
    for (int64_t column = 0; column < column_count; ++column) {
      const double level = interpolate_level(plane, pixel_to_cell(column, column_count, plane.width),
                                             pixel_to_cell(row, row_count, plane.height));
      for (const auto& [ramp_begin, ramp_end] : {std::pair{0.0, 0.375}, {0.375, 0.75}, {0.75, 1.0}})
        picture.push_back(255 * (options.uses_hot_colormap
                                     ? std::clamp((level - ramp_begin) / (ramp_end - ramp_begin), 0.0, 1.0)
                                     : level));
      picture.push_back(255);
    }
  }
  return picture;
}

}  // namespace sono::test
