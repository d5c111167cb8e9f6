// Fits a wave model to a list of firing delays.
#pragma once

#include "core/model/acquisition.hpp"

namespace sono {

// Converts a Wave::delays `transmit` to a plane, diverging or focused wave if one fits its delays to within
// 1/16 of a carrier period. Otherwise returns `transmit` unchanged.
Transmit fit_wave(const Acquisition& acquisition, Transmit transmit);

}  // namespace sono
