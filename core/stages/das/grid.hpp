// Builds the output grid from DasSettings. Unset axes are derived from the probe and the recorded depths.
#pragma once

#include "core/model/stream.hpp"
#include "core/stages/das/settings.hpp"

namespace sono {

Grid choose_grid(const Acquisition& acquisition, int64_t sample_count, const DasSettings& settings);

}  // namespace sono
