// Provenance that several stages add to their output.
#pragma once

#include "core/model/stream.hpp"

namespace sono {

// Returns `stream` with `filter` recorded as one more clutter filter, whose window is one ensemble.
Stream clutter_filtered(Stream stream, const std::string& filter);

}  // namespace sono
