// Power Doppler in float64.
#pragma once

#include "tests/support/tensor.hpp"

namespace sono::test {

// Returns each voxel's mean squared magnitude over all frames of `ensembles`.
std::vector<ComplexDouble> compute_reference_power(const std::vector<Tensor>& ensembles);

// Keeps the positive (`sign` = 1) or negative (`sign` = -1) Doppler frequencies of each voxel, by a direct
// DFT. The DC and Nyquist bins are halved.
Tensor filter_direction(const Tensor& ensemble, int sign);

}  // namespace sono::test
