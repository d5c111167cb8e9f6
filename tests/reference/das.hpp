// Delay-and-sum in float64, following docs/guides/beamforming.md. It is independent of
// core/model/propagation.hpp.
#pragma once

#include "core/stages/das/das.hpp"
#include "tests/support/tensor.hpp"

namespace sono::test {

// Returns [voxel][frame] for `voxels` of `grid`. Ignores `settings.x`, `settings.y` and `settings.z`.
std::vector<ComplexDouble> compute_reference_das(const Tensor& iq_channels, const Grid& grid,
                                                 const Das::Settings& settings,
                                                 const std::vector<int64_t>& voxels);

// Whether an element is within 1e-6 of a boxcar aperture's edge, where its inclusion depends on rounding.
bool is_near_aperture_edge(const Acquisition& acquisition, Vec3 voxel, double f_number);

}  // namespace sono::test
