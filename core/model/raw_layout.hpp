// The memory layout of a vendor's buffer, for channel data whose only axis is "raw".
// Offsets and strides count values of the stream's type. docs/guides/live.md specifies the JSON form.
#pragma once

#include <cstdint>
#include <vector>

namespace sono {

// Sample s of a record in frame f has the index
//   f * frame_stride + transmit_offsets[transmit] + channel_offsets[channel] + s * sample_stride.
// A per-channel table is indexed either by [channel] or by [transmit][channel].
struct RawLayout {
  int64_t frame_count = 1, sample_count = 1;
  int64_t frame_stride = 0, sample_stride = 1;
  std::vector<int64_t> transmit_offsets;  // empty if all are 0
  std::vector<int64_t> channel_offsets;   // per channel; -1 for an absent record
  std::vector<int64_t> blanked_counts;    // per channel: leading samples that contain metadata; may be empty
  bool has_iq_pairs = false;              // real values alternate between I and Q
  double q_delay = 0;                     // seconds between an I sample and its Q sample
  bool operator==(const RawLayout&) const = default;
};

}  // namespace sono
