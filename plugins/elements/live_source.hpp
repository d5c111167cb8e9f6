// A live source for the scanner link. It wraps the ring's slots as buffers without copying, timestamps them
// on the pipeline clock, and pushes gap events while no data arrives.
#pragma once

#include "core/link/receiver.hpp"
#include "plugins/base/element.hpp"

namespace sono {

// `properties` must be bound to members of Receiver::Settings.
bool register_live_source(GstPlugin* plugin, ElementInfo info, std::vector<Property> properties);

}  // namespace sono
