#pragma once

#include "core/model/stream.hpp"

namespace sono {

// Addresses the samples of channel data in any memory layout. Offsets and strides are in elements of `type`.
struct ChannelView {
  DataType type = DataType::complex64;
  int frame_count = 1, transmit_count = 1, channel_count = 1, sample_count = 1;
  std::vector<int64_t> record_offsets;  // [transmit][channel]: the offset of sample 0 in frame 0
  int64_t frame_stride = 0, sample_stride = 1;
  // [transmit][channel]: the number of leading samples that read as zero. Empty for a dense tensor; otherwise
  // the buffer may contain unrelated values between the records.
  std::vector<int> blanked_counts;

  int get_first_sample(int64_t record) const { return blanked_counts.empty() ? 0 : blanked_counts[record]; }
};

ChannelView make_channel_view(const Stream& stream);

}  // namespace sono
