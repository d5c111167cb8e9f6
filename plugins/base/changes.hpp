// Records in a stream's provenance which properties have changed while playing.
#pragma once

#include "core/model/stream.hpp"
#include "plugins/base/property.hpp"

namespace sono {

// Appends each property that differs between the two settings to the provenance key kChangedSettings,
// as in "sonosvd tissue-rank=3". Applies only to power maps and the kinds that they are computed from; the
// properties of later stages may be changed for every map.
void record_changes(Stream& stream, const char* element_name, const PropertyTable& table,
                    const std::any& initial_settings, const std::any& current_settings);

}  // namespace sono
