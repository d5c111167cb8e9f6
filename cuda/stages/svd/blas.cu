#include "cuda/stages/svd/blas.cuh"

namespace sono::cuda {
namespace {

void check_cublas(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw_out_of_memory("using cuBLAS");
  if (status != CUBLAS_STATUS_SUCCESS)
    fail(Fault::device, "cuBLAS failed: ", cublasLtGetStatusString(status),
         "; check the CUDA installation, or set device=cpu");
}

cublasLtMatrixLayoutOpaque_t make_layout(int64_t row_count, int64_t column_count, int batch_count) {
  cublasLtMatrixLayoutOpaque_t layout;
  const int64_t stride = row_count * column_count;
  check_cublas(cublasLtMatrixLayoutInit(&layout, CUDA_C_32F, row_count, column_count, row_count));
  check_cublas(cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch_count,
                                                sizeof batch_count));
  check_cublas(cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride,
                                                sizeof stride));
  return layout;
}

}  // namespace

Blas::Blas(Device& device) : workspace_(device.allocate(4 << 20)) {
  cublasLtHandle_t handle = nullptr;
  check_cublas(cublasLtCreate(&handle));
  handle_.reset(handle);
}

void Blas::multiply(Queue& queue, Complex* result, MatrixOperand a, MatrixOperand b, float scale,
                    const Complex* addend, int batch_count) {
  cublasLtMatmulDescOpaque_t descriptor;
  // TF32 is not accurate enough.
  check_cublas(cublasLtMatmulDescInit(&descriptor, CUBLAS_COMPUTE_32F, CUDA_C_32F));
  const cublasOperation_t adjoint = CUBLAS_OP_C;
  if (a.is_adjoint)
    check_cublas(
        cublasLtMatmulDescSetAttribute(&descriptor, CUBLASLT_MATMUL_DESC_TRANSA, &adjoint, sizeof adjoint));
  if (b.is_adjoint)
    check_cublas(
        cublasLtMatmulDescSetAttribute(&descriptor, CUBLASLT_MATMUL_DESC_TRANSB, &adjoint, sizeof adjoint));
  auto a_layout = make_layout(a.row_count, a.column_count, batch_count);
  auto b_layout = make_layout(b.row_count, b.column_count, batch_count);
  auto result_layout = make_layout(a.is_adjoint ? a.column_count : a.row_count,
                                   b.is_adjoint ? b.row_count : b.column_count, batch_count);
  const Complex alpha{scale, 0}, beta{addend ? 1.F : 0.F, 0};
  check_cublas(cublasLtMatmul(handle_.get(), &descriptor, &alpha, a.data, &a_layout, b.data, &b_layout, &beta,
                              addend ? addend : result, &result_layout, result, &result_layout, nullptr,
                              workspace_.data(), workspace_.bytes(), get_cuda_stream(queue)));
}

}  // namespace sono::cuda
