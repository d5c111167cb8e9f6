// The mapping from a map's values to levels and colours, and the unit and range of its colour bar.
#pragma once

#include "core/model/stream.hpp"
#include "core/stages/render/passes.hpp"

namespace sono::display {

struct ColourScale {
  ColourScale() = default;
  ColourScale(const Stream& map, const RenderSettings& settings);

  MapToLevels levels{};  // the caller sets its pointers
  Colormap colormap = Colormap::gray;
  float decibels_per_decade = 0;  // 0 on a linear scale
  const char* unit = "";
  double range = 1;  // from level 0 to level 1, in `unit`
};

}  // namespace sono::display
