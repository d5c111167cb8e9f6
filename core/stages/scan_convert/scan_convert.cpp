#include "core/stages/scan_convert/scan_convert.hpp"

#include <algorithm>

#include "core/base/error.hpp"

namespace sono {
namespace {

void override_range(AxisRange& range, const std::string& text, const char* property) {
  if (text.empty()) return;
  constexpr double kTolerance = 1e-9;
  const AxisRange new_range = parse_axis_range(text, property, 1e-3);
  const auto [low, high] = std::minmax(range.first, range.last);
  if (new_range.first > high + kTolerance || new_range.last < low - kTolerance ||
      (range.count == 1 && new_range.count > 1))
    fail(Fault::settings, property, "=", text, " does not fit the input, whose ", property, " ranges from ",
         low * 1e3, " to ", high * 1e3, " mm; specify millimetres within that range, or unset it");
  range = new_range;
}

}  // namespace

ScanConvert::ScanConvert(Device& device, const Stream& input, const Settings& settings)
    : passes_(device), input_grid_(input.grid.value_or(Grid{})) {
  Grid grid = input.grid.value_or(Grid{});
  const bool is_axis_aligned = grid == make_cartesian_grid(grid.x, grid.y, grid.z);
  if (!is_axis_aligned) grid = make_bounding_grid(grid);
  override_range(grid.x, settings.x, "x");
  override_range(grid.y, settings.y, "y");
  override_range(grid.z, settings.z, "z");
  validate(grid);
  output_grid_ = grid;
  output_ = input;
  const auto axes = output_.axes.rbegin();
  axes[0].size = grid.x.count;
  axes[1].size = grid.y.count;
  axes[2].size = grid.z.count;
  output_.grid = std::move(grid);
  device.check_free_memory(output_.bytes());
}

void ScanConvert::run(Queue& queue, const void* input, void* output) {
  passes_(queue, Resample{output_.values(), input_grid_, output_grid_, static_cast<const float*>(input),
                          static_cast<float*>(output)});
}

}  // namespace sono
