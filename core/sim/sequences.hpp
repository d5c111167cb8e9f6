// Common transmit sequences, for the simulator's presets and the benchmark. Angles are in radians.
#pragma once

#include "core/model/acquisition.hpp"
#include "core/model/grid.hpp"

namespace sono {

// Each function appends transmits to `acquisition`, whose `elements` and `sound_speed` must be set.

// Adds one wave for each of `azimuths`, from a virtual source at `distance` behind the origin.
void add_diverging_waves(Acquisition& acquisition, AxisRange azimuths, double distance);
// Adds `line_count` beams, focused at `depth` along the normals of evenly spaced elements. The elements
// within `half_width` of a beam's centre element fire.
void add_focused_lines(Acquisition& acquisition, int line_count, double depth, double half_width);
// Adds plane waves transmitted on the columns and received on the rows, then the reverse. The array must have
// equal row and column counts.
void add_row_column_waves(Acquisition& acquisition, AxisRange angles);

}  // namespace sono
