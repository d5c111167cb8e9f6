// Locates the records (the samples of one transmit and channel) in channel data whose only axis is "raw".
#pragma once

#include "core/model/stream.hpp"

namespace sono {

struct RawRecord {
  int64_t offset;         // index of sample 0 in frame 0
  int64_t blanked_count;  // leading samples that contain no echo; the sample count for an absent record
};

// Returns [transmit][channel]. Throws if the layout does not match the acquisition or exceeds the buffer.
std::vector<RawRecord> compute_raw_records(const Stream& stream);

}  // namespace sono
