// Reads a Verasonics receive buffer: a ring buffer of frames, each with one column per channel and its
// acquisitions in consecutive row ranges. One buffer frame can contain many stream frames.
#pragma once

#include "core/io/arrays/mat_file.hpp"
#include "core/io/readers/recording_overrides.hpp"

namespace sono::verasonics {

struct ReceiveBuffer {
  StoredArray array;        // [frame][column][row], or [column][row]
  int64_t index = 0;        // 0-based index into Resource.RcvBuffer
  double newest_frame = 0;  // lastFrame, 1-based; 0 if the frames are stored oldest first
};

std::unique_ptr<Recording> open_buffer(ReceiveBuffer buffer, MatFile& settings, const MatStruct& receives,
                                       const RecordingOverrides& overrides);

}  // namespace sono::verasonics
