// The layout of an image. Labels are drawn in the right and bottom margins, so they cover no data, and images
// with and without labels align at the top left corner.
#pragma once

#include "core/stages/render/camera.hpp"

namespace sono::display {

struct Canvas {
  int width = 0, height = 0;
  int font_size = 0;  // pixels per em; the margins are proportional to it
  bool operator==(const Canvas&) const = default;
};

// Returns the preferred size for `viewports`, or the nearest size that downstream accepts.
Canvas choose_canvas(const std::vector<Viewport>& viewports, const RenderSettings& settings);

struct Layout {
  Rect area;                // the canvas without its margins
  std::vector<Rect> panes;  // side by side, at one scale
  double pixels_per_metre = 0;
  Rect bar;  // the colour bar; empty if it is disabled
};

Layout compute_layout(const Canvas& canvas, const std::vector<Viewport>& viewports,
                      const RenderSettings& settings);

}  // namespace sono::display
