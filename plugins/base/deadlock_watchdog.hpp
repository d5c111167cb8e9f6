// Resolves the deadlocks that stall.hpp finds, on one thread for each pipeline.
//
// A sink that cannot preroll gets a gap event. A branch that waits at a muxer or mixer gets a larger queue or
// pool. If neither can grow, the watchdog posts an error.
#pragma once

#include <memory>

#include "plugins/base/glib.hpp"

namespace sono {

class DeadlockWatchdog;

// Returns the watchdog of `element`'s pipeline, or null outside a bin. Retain it from READY to PAUSED until
// PAUSED to READY. Releasing the last reference joins its thread and restores the queues' limits.
std::shared_ptr<DeadlockWatchdog> acquire_watchdog(GstElement* element);

}  // namespace sono
