// Decodes transmits whose elements fire with a polarity code, such as a Hadamard matrix.
#pragma once

#include "core/io/readers/recording.hpp"

namespace sono {

// Returns a recording with one transmit for each separable group of elements, or `recording` itself if it has
// no coded transmit or its code is not invertible. A warning states the outcome.
RecordingPtr decode_coded_transmits(RecordingPtr recording);

}  // namespace sono
