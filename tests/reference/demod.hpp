// Demodulation in float64, following docs/guides/beamforming.md: mix, low-pass, decimate.
#pragma once

#include "tests/support/tensor.hpp"

namespace sono::test {

// Returns [frame][transmit][channel][sample] for any axis order of `rf`. `cutoff` is the -6 dB frequency in
// Hz.
std::vector<ComplexDouble> compute_reference_demod(const Tensor& rf, double cutoff, int decimation);

}  // namespace sono::test
