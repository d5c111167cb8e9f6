// An eigensolver for small Hermitian matrices, for which cuSOLVER's 2 ms would dominate the pipeline's run
// time. It occupies a few multiprocessors and never blocks the host, so other streams run concurrently.
#pragma once

#include "cuda/stages/svd/components.cuh"
#include "cuda/stages/svd/fp64.cuh"

namespace sono::cuda {

constexpr int kMaxOrder = 256;  // also the pitch of the vectors below

// A = Q T Q^H, where T is real and tridiagonal, Q is the product of I - tau[j] v v^H, and v is reflector j.
struct Tridiagonal {
  int n;
  double *diagonal, *subdiagonal;
  Complex128 *tau, *reflectors;
};

// `matrix` is full and column-major. Needs thread-block clusters.
void tridiagonalise(Queue& queue, const Complex128* matrix, Tridiagonal tridiagonal);

// Writes the eigenvalues to `values` in descending order.
void find_eigenvalues(Queue& queue, Tridiagonal tridiagonal, double* values);

// Writes the orthonormal eigenvectors of the components that `ranks` removes to `vectors`.
void find_eigenvectors(Queue& queue, Tridiagonal tridiagonal, const double* values, Ranks ranks,
                       Complex128* vectors);

}  // namespace sono::cuda
