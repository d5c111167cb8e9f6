// The SVD clutter filter in float64. It decomposes the data matrix directly, not its Gram matrix.
#pragma once

#include "tests/support/tensor.hpp"

namespace sono::test {

// The constructor computes the SVD once; apply_filter() can then be called with any ranks.
class ReferenceSvd {
 public:
  ReferenceSvd(std::vector<ComplexDouble> values, int64_t frame_count);  // [voxel][frame]

  // There are `frame_count` components; those past the number of voxels are zero.
  std::vector<ComplexDouble> apply_filter(int tissue_rank, int noise_rank = 0) const;
  const std::vector<double>& get_singular_values() const { return singular_values_; }

 private:
  std::vector<ComplexDouble> values_;
  int64_t frame_count_;
  std::vector<double> singular_values_;
  std::vector<ComplexDouble> right_vectors_;  // [component][frame], strongest first
};

}  // namespace sono::test
