#include "core/stages/render/layout.hpp"

#include <algorithm>

namespace sono::display {
namespace {

// Limits on the longer side, in pixels. Within them, the pixel size equals the smallest voxel spacing.
constexpr double kMinSideLength = 512, kMaxSideLength = 4096;

struct Size {
  double width = 0, height = 0;
};

// Returns the size of the viewports placed side by side, in metres.
Size get_extent(const std::vector<Viewport>& viewports) {
  Size size;
  for (const Viewport& viewport : viewports) {
    size.width += viewport.horizontal.get_length();
    size.height = std::max(size.height, viewport.vertical.get_length());
  }
  return size;
}

// Encoders with chroma subsampling reject odd sizes.
int round_even(double length_px) { return 2 * static_cast<int>(std::lround(length_px / 2)); }
int round_int(double length_px) { return static_cast<int>(std::lround(length_px)); }

struct Margins {
  Margins(int font_size, size_t pane_count, const RenderSettings& settings)
      : right(settings.colorbar ? round_even(5.2 * font_size) : 0),
        bottom(settings.scale ? round_even(2.0 * font_size) : 0),
        gap(round_even(0.6 * font_size)),
        total_gap(gap * static_cast<int>(pane_count - 1)) {}

  int right, bottom, gap, total_gap;
};

}  // namespace

Canvas choose_canvas(const std::vector<Viewport>& viewports, const RenderSettings& settings) {
  const Size extent = get_extent(viewports);
  double min_step = INFINITY, max_length = 0;
  for (const Viewport& viewport : viewports) {
    min_step = std::min({min_step, viewport.horizontal.step, viewport.vertical.step});
    max_length = std::max({max_length, viewport.horizontal.get_length(), viewport.vertical.get_length()});
  }
  const double pixel_size = std::max(std::min(min_step, max_length / kMinSideLength),
                                     std::max(extent.width, extent.height) / kMaxSideLength);
  const double font_size = max_length / pixel_size / 30;
  const auto clamp_font_size = [&](double size) { return std::clamp(round_int(size), 8, 256); };
  const Margins margins(clamp_font_size(font_size), viewports.size(), settings);
  const int width = std::max(2, round_even(extent.width / pixel_size)) + margins.right + margins.total_gap;
  const int height = std::max(2, round_even(extent.height / pixel_size)) + margins.bottom;
  if (!settings.nearest_width) return {width, height, clamp_font_size(font_size)};

  // A dimension that downstream does not constrain is scaled to preserve the aspect ratio.
  const auto scale_side = [](int side, int old_other_side, int new_other_side) {
    if (new_other_side == old_other_side) return side;
    return std::max(2, round_even(std::min(1e6, 1.0 * side * new_other_side / old_other_side)));
  };
  const int preferred_height = scale_side(height, width, settings.nearest_width(width));
  const int final_height = settings.nearest_height(preferred_height);
  const int final_width = settings.nearest_width(
      final_height == preferred_height ? width : scale_side(width, height, final_height));
  return {final_width, final_height,
          clamp_font_size(font_size * std::min(1.0 * final_width / width, 1.0 * final_height / height))};
}

Layout compute_layout(const Canvas& canvas, const std::vector<Viewport>& viewports,
                      const RenderSettings& settings) {
  const Margins margins(canvas.font_size, viewports.size(), settings);
  const Size extent = get_extent(viewports);
  Layout layout{
      .area = {0, 0, std::max(1, canvas.width - margins.right), std::max(1, canvas.height - margins.bottom)}};
  const Size pane_area{std::max(1.0, 1.0 * layout.area.width - margins.total_gap), 1.0 * layout.area.height};
  const double fit_scale = std::min(pane_area.width / extent.width, pane_area.height / extent.height);
  // The few pixels that result from rounding the canvas to even sizes are filled by stretching, not padding.
  const double tolerance =
      1 + std::max(pane_area.width / pane_area.height, pane_area.height / pane_area.width);
  const auto choose_scale = [&](double length_px, double length_m) {
    const bool should_stretch = length_px - fit_scale * length_m <= std::min(tolerance, 2 + 0.01 * length_px);
    return should_stretch ? length_px / length_m : fit_scale;
  };
  const double x_scale = layout.pixels_per_metre = choose_scale(pane_area.width, extent.width);
  const double y_scale = choose_scale(pane_area.height, extent.height);
  double left = (pane_area.width - x_scale * extent.width) / 2;
  for (const Viewport& viewport : viewports) {
    const double right = left + x_scale * viewport.horizontal.get_length();
    const int height = std::max(1, round_int(y_scale * viewport.vertical.get_length()));
    layout.panes.push_back({round_int(left), (layout.area.height - height) / 2,
                            std::max(1, round_int(right) - round_int(left)), height});
    left = right + margins.gap;
  }
  const int em = canvas.font_size, top = round_int(2.4 * em);
  if (settings.colorbar)
    layout.bar = {layout.area.width + round_int(0.7 * em), top, round_int(0.9 * em),
                  std::max(0, layout.area.height - top - em)};
  return layout;
}

}  // namespace sono::display
