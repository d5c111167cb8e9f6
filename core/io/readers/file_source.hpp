// Opens a file as a Producer, detecting the format from its content.
#pragma once

#include "core/io/readers/playback.hpp"

namespace sono {

// Error messages are prefixed with `settings.location`.
std::unique_ptr<Producer> open_file(const Playback::Settings& settings);

}  // namespace sono
