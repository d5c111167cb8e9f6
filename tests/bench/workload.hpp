// The benchmark's workloads: flat centred arrays, and random IQ that starts at time 0.
#pragma once

#include "core/base/json.hpp"
#include "core/stages/das/das.hpp"
#include "tests/support/tensor.hpp"

namespace sono::bench {

struct Workload {
  std::string name;
  Stream channels;  // complex int16
  Grid grid;
  Das::Settings das;

  int get_frame_count() const { return static_cast<int>(channels.size("frame")); }
  std::string format_das_properties() const;
  std::string format_svd_properties() const;
  int get_tissue_rank() const { return get_frame_count() / 8; }
  // Estimates the number of (voxel, transmit, element, frame) terms inside beam and aperture, by sampling
  // voxels.
  double estimate_sum_count() const;
};

// `definition` is one entry of workloads.json.
Workload make_workload(const std::string& name, const Json& definition);

// Uniform noise over the range of a 12-bit converter, in any integer type.
test::Tensor make_random_channels(const Stream& stream);

}  // namespace sono::bench
