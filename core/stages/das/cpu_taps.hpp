// The geometry of CPU delay-and-sum: the sample offsets and weights of each record for a tile.
#pragma once

#include <functional>

#include "core/stages/das/cpu_tiles.hpp"

namespace sono {

// The taps of one record for one tile. A voxel accumulates (re + j im) (x[n] + ratio x[n + 1]). This is
// linear interpolation in one multiply-add: the weight of x[n] is included in `re` and `im`.
struct alignas(64) Taps {
  int32_t offset[kTileSize];  // of x[n], in floats from the start of the record
  float ratio[kTileSize], re[kTileSize], im[kTileSize];
  int64_t record;       // offset of the record in the first block of frames, in floats
  int32_t first, last;  // the minimum and maximum of the offsets with nonzero weight
};

// Writes one Taps for each record that contributes to tile `index`, in a deterministic order. The first is
// written to `taps`. After each one, `get_next_slot` is called and returns the destination of the next.
void trace_tile(const TiledDas& das, int64_t index, Taps* taps, const std::function<Taps*()>& get_next_slot);

}  // namespace sono
