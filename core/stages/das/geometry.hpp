// Builds a beamformer's geometry: the receive aperture, the receivers and the transmit models.
#pragma once

#include "core/stages/das/arrays.hpp"

namespace sono {

// `transmits` holds indices into acquisition.transmits. The job reads data in `layout` that contains only
// those transmits, in that order.
DasJob make_das_job(const Acquisition& acquisition, const ReorderedLayout& layout, const Grid& grid,
                    const DasSettings& settings, std::span<const int> transmits,
                    const TransmitArrays& arrays);

}  // namespace sono
