// Compares a recording's channel map with its samples.
#pragma once

#include "core/io/readers/recording.hpp"

namespace sono {

// Adds a warning if some channels that the map assigns to elements are all zero in `frame`, unless all are.
void check_channel_map(Recording& recording, int64_t frame);

}  // namespace sono
