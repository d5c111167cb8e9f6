#include "tests/reference/svd.hpp"

#include <Eigen/SVD>
#include <algorithm>

namespace sono::test {

ReferenceSvd::ReferenceSvd(std::vector<ComplexDouble> values, int64_t frame_count)
    : values_(std::move(values)), frame_count_(frame_count) {
  const Eigen::MatrixXcd matrix =
      Eigen::MatrixXcd::Map(values_.data(), frame_count, std::ssize(values_) / frame_count).transpose();
#if EIGEN_VERSION_AT_LEAST(5, 0, 0)
  const Eigen::BDCSVD<Eigen::MatrixXcd, Eigen::ComputeThinV> svd(matrix);
#else
  const Eigen::BDCSVD<Eigen::MatrixXcd> svd(matrix, Eigen::ComputeThinV);
#endif
  singular_values_.assign(svd.singularValues().begin(), svd.singularValues().end());
  right_vectors_.assign(svd.matrixV().data(), svd.matrixV().data() + svd.matrixV().size());
}

std::vector<ComplexDouble> ReferenceSvd::apply_filter(int tissue_rank, int noise_rank) const {
  const int64_t end_component =
      std::min(frame_count_ - noise_rank, std::ssize(right_vectors_) / frame_count_);
  std::vector<ComplexDouble> result(values_.size());
  for (int64_t row_offset = 0; row_offset < std::ssize(values_); row_offset += frame_count_)
    for (int64_t component = tissue_rank; component < end_component; ++component) {
      const ComplexDouble* right_vector = &right_vectors_[component * frame_count_];
      ComplexDouble coefficient = 0;
      for (int64_t f = 0; f < frame_count_; ++f) coefficient += values_[row_offset + f] * right_vector[f];
      for (int64_t f = 0; f < frame_count_; ++f)
        result[row_offset + f] += coefficient * std::conj(right_vector[f]);
    }
  return result;
}

}  // namespace sono::test
