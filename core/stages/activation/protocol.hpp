// Parsers for the `stimulus` and `regions` properties.
#pragma once

#include "core/model/grid.hpp"

namespace sono {

struct Interval {
  double low = -INFINITY, high = INFINITY;
};

// Parses "ON:OFF,ON:OFF", in seconds.
std::vector<Interval> parse_stimulus(const std::string& text);

// Parses boxes such as "x=-2:0,z=3:5;x=1:2", in mm on the probe's axes. Returns, for each box, the indices of
// the voxels whose centres it contains.
std::vector<std::vector<int32_t>> find_region_voxels(const std::string& text, const Grid& grid);

}  // namespace sono
