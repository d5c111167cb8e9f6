#include "core/stages/svd/hermitian_eigen.hpp"

#include <Eigen/Eigenvalues>
#include <cfloat>

namespace sono {

// The matrix is reduced to real tridiagonal form, and only the requested eigenvectors are back-transformed.
// Eigen's complex solver back-transforms all of them, which dominates its run time.
struct HermitianEigen::State {
  explicit State(int order)
      : matrix(Eigen::MatrixXcd::Zero(order, order)), reduction(order), solver(order), vector(order) {}

  Eigen::MatrixXcd matrix;
  double scale = 1;
  Eigen::Tridiagonalization<Eigen::MatrixXcd> reduction;
  Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver;
  Eigen::VectorXcd coefficients, vector;
};

HermitianEigen::HermitianEigen(int order) : state_(std::make_unique<State>(order)) {}
HermitianEigen::~HermitianEigen() = default;

std::complex<double>& HermitianEigen::at(int row, int column) { return state_->matrix(row, column); }

bool HermitianEigen::solve() {
  auto& [matrix, scale, reduction, solver, coefficients, vector] = *state_;
  if (!matrix.allFinite()) return false;
  // The tridiagonal solver's convergence test assumes entries of order 1.
  scale = std::max(std::sqrt(matrix.cwiseAbs2().maxCoeff()), DBL_MIN);
  reduction.compute(matrix * (1 / scale));
  coefficients = reduction.householderCoefficients();
  solver.computeFromTridiagonal(reduction.diagonal(), reduction.subDiagonal());
  return solver.info() == Eigen::Success;
}

double HermitianEigen::get_eigenvalue(int index) const {
  return state_->scale * state_->solver.eigenvalues()(state_->matrix.cols() - 1 - index);
}

std::span<const std::complex<double>> HermitianEigen::compute_eigenvector(int index) {
  auto& [matrix, scale, reduction, solver, coefficients, vector] = *state_;
  const Eigen::Index order = matrix.cols();
  vector = solver.eigenvectors().col(order - 1 - index).cast<std::complex<double>>();
  // Householder vector k has an implicit 1 in row k + 1; its other entries are stored below that in column k.
  // matrixQ() is much slower for a single vector.
  for (Eigen::Index k = order - 2; k >= 0; --k) {
    const auto reflector = reduction.packedMatrix().col(k).tail(order - k - 2);
    const auto projection =
        std::conj(coefficients[k]) * (vector[k + 1] + reflector.dot(vector.tail(reflector.size())));
    vector[k + 1] -= projection;
    vector.tail(reflector.size()) -= projection * reflector;
  }
  return {vector.data(), static_cast<size_t>(order)};
}

}  // namespace sono
