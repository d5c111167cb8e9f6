// Eigenvectors of a Hermitian matrix, in fp64. Keeps Eigen's headers out of every other file.
#pragma once

#include <complex>
#include <memory>
#include <span>

namespace sono {

class HermitianEigen {
 public:
  explicit HermitianEigen(int order);
  ~HermitianEigen();

  // Only the lower triangle, row >= column, is read.
  std::complex<double>& at(int row, int column);
  // Returns false if the matrix is not finite; the results are then undefined.
  bool solve();
  // `index` 0 selects the largest eigenvalue.
  double get_eigenvalue(int index) const;
  // The result is valid until the next call.
  std::span<const std::complex<double>> compute_eigenvector(int index);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace sono
