// Converts a stage's Report to the GstStructure of a bus message or an event.
#pragma once

#include "core/base/reporter.hpp"
#include "plugins/base/glib.hpp"

namespace sono {

GstPtr<GstStructure> to_structure(const std::string& name, const Report& fields);

}  // namespace sono
