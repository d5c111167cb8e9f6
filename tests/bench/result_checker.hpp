// Compares 256 random voxels of a timed result with a float64 reference. Throws if the error exceeds 1e-3.
#pragma once

#include "tests/bench/timing.hpp"
#include "tests/bench/workload.hpp"

namespace sono::bench {

class ResultChecker {
 public:
  ResultChecker(const Workload& workload, const test::Tensor& channels);

  // Both checks return the relative error.
  double check_image(const Sample& result) const;
  // Checks the SVD filter and power Doppler, whose input was `beamformed_image`.
  double check_power(const Sample& result, const Sample& beamformed_image);

 private:
  const Workload& workload_;
  std::vector<int64_t> voxels_, offsets_;
  std::vector<test::ComplexDouble> expected_image_;
};

}  // namespace sono::bench
