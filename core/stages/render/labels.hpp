// The text and lines in an image's margins: the millimetre scale and the colour bar's ticks.
#pragma once

#include "core/stages/render/colour_scale.hpp"
#include "core/stages/render/font.hpp"
#include "core/stages/render/layout.hpp"

namespace sono::display {

// The caller sets `atlas` and `image` in the result.
DrawLabels make_labels(const Canvas& canvas, const Font& font, const Layout& layout,
                       const std::vector<Viewport>& viewports, const ColourScale& scale,
                       const RenderSettings& settings);

}  // namespace sono::display
