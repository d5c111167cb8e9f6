// EchoFrame's rf_acq.dat, whose buffers are the frames of a Verasonics receive buffer.
#pragma once

#include "core/io/readers/echoframe_file.hpp"
#include "core/io/readers/recording_overrides.hpp"

namespace sono::echoframe {

// The shape of one buffer: [channel][frame][transmit][row].
Shape compute_rf_shape(const Parameters& parameters);

// `array` is [block][channel][frame][transmit][row].
std::unique_ptr<Recording> open_rf(StoredArray array, const Parameters& parameters,
                                   const RecordingOverrides& overrides);

}  // namespace sono::echoframe
