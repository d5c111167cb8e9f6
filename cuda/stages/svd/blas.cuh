// Complex fp32 matrix products through cuBLASLt. Matrices are column-major and have no padding.
#pragma once

#include <cublasLt.h>

#include "cuda/runtime/runtime.cuh"

namespace sono::cuda {

struct MatrixOperand {
  const Complex* data;
  int64_t row_count, column_count;
  bool is_adjoint = false;  // use its conjugate transpose
};

class Blas {
 public:
  explicit Blas(Device& device);

  // result = scale a b + addend; `addend` may be null. Each argument is `batch_count` contiguous matrices.
  void multiply(Queue& queue, Complex* result, MatrixOperand a, MatrixOperand b, float scale = 1,
                const Complex* addend = nullptr, int batch_count = 1);

 private:
  std::unique_ptr<cublasLtContext, decltype(&cublasLtDestroy)> handle_{nullptr, cublasLtDestroy};
  Memory workspace_;
};

}  // namespace sono::cuda
