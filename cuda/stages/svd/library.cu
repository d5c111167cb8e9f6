// The SVD filter for any GPU and any number of frames, on cuSOLVER and cuBLAS. cuSOLVER blocks the host.
#include <cusolverDn.h>

#include <optional>

#include "cuda/stages/svd/components.cuh"
#include "cuda/stages/svd/covariance.cuh"

namespace sono::cuda {
namespace {

void check_cusolver(cusolverStatus_t status) {
  if (status == CUSOLVER_STATUS_ALLOC_FAILED) throw_out_of_memory("using cuSOLVER");
  if (status != CUSOLVER_STATUS_SUCCESS)
    fail(Fault::device, "cuSOLVER failed with status ", status,
         "; check the CUDA installation, or set device=cpu");
}

// cuSOLVER returns success even if it does not converge, and reports that only in `devInfo`.
void check_solver_info(Queue& queue, const int* device_info) {
  int info = 0;
  cuda::check_cuda(
      cudaMemcpyAsync(&info, device_info, sizeof info, cudaMemcpyDeviceToHost, get_cuda_stream(queue)),
      "reading cuSOLVER's devInfo");
  queue.synchronize();
  if (info != 0)
    fail(Fault::device, "cusolverDnZheevd ", info > 0 ? "did not converge" : "rejected a parameter",
         " (devInfo=", info, "); set device=cpu");
}

// NaN would prevent convergence. It is zeroed here, and `non_finite_flag` restores it in the results.
struct ClearNonFinite {
  double2* matrix;
  int* non_finite_flag;
  __device__ void operator()(int64_t i) const {
    if (!isfinite(matrix[i].x + matrix[i].y)) {
      matrix[i] = {};
      *non_finite_flag = 1;
    }
  }
};

struct ClearExcluded {
  const float* weights;
  int n;
  Complex* x;
  __device__ void operator()(int64_t voxel) const {
    // Multiplying by 0 preserves NaN.
    for (int64_t i = voxel * n; weights[voxel] == 0 && i < (voxel + 1) * n; ++i)
      x[i] = {0 * x[i].re, 0 * x[i].im};
  }
};

struct ReverseEigenvalues {
  const double* eigenvalues;
  const int* non_finite_flag;
  int n;
  double* values;
  __device__ void operator()(int64_t i) const { values[i] = *non_finite_flag ? NAN : eigenvalues[n - 1 - i]; }
};

// Gathers the removed or the retained eigenvectors, multiplied by `basis` if that is not null. The product is
// summed in fp64, because fp32 would leak significant clutter into the retained components.
struct GatherVectors {
  const double2* eigenvectors;
  const int* non_finite_flag;
  const Complex* basis;
  int n;
  Ranks ranks;
  bool is_retained;
  Complex* vectors;

  __device__ void operator()(int64_t index) const {
    const int i = index / n, row = index % n;
    const int component = is_retained ? ranks.tissue + i : ranks.get_component(i, n);
    const double2* column = eigenvectors + (n - 1 - component) * n;
    double2 sum = basis ? double2{} : column[row];
    for (int k = 0; basis && k < n; ++k) {
      const Complex a = basis[k * n + row];
      sum.x += a.re * column[k].x - a.im * column[k].y;
      sum.y += a.re * column[k].y + a.im * column[k].x;
    }
    vectors[index] = {*non_finite_flag ? NAN : static_cast<float>(sum.x), static_cast<float>(sum.y)};
  }
};

class LibraryComponents final : public Components {
 public:
  LibraryComponents(Gpu& gpu, int64_t voxel_count, int n, bool deflate)
      : voxel_count_(voxel_count),
        n_(n),
        blas_(gpu),
        matrix_(gpu.allocate(sizeof(double2) * n * n)),
        vectors_(gpu.allocate(sizeof(Complex) * n * n)),
        weights_(gpu.allocate(std::min<size_t>(sizeof(Complex) * voxel_count * ceil_div(n, 2), 512 << 20))),
        eigenvalues_(gpu.allocate(sizeof(double) * n)),
        flags_(gpu.allocate(2 * sizeof(int))) {
    if (deflate) {
      fp32_gram_.emplace(gpu, voxel_count, n);
      basis_ = gpu.allocate(sizeof(Complex) * n * n);
    } else {
      fp64_gram_.emplace(gpu, voxel_count, n);
    }
    cusolverDnHandle_t handle = nullptr;
    check_cusolver(cusolverDnCreate(&handle));
    handle_.reset(handle);
    check_cusolver(cusolverDnZheevd_bufferSize(handle, CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_LOWER, n,
                                               nullptr, n, nullptr, &work_size_));
    // zeroed, because cuSOLVER reads parts it never writes
    work_ = gpu.upload_table(std::vector<double2>(work_size_));
  }

  // On a GPU with slow fp64, a first fp32 pass finds a basis in which each strong component has a separate
  // row. In that basis its rounding errors do not mask the weak components, so a second fp32 pass resolves
  // them.
  void decompose(Queue& queue, const SvdJob::Args& args) override {
    const Complex* x = args.input;
    Complex* scratch = args.output;
    fp64_gram_ ? fp64_gram_->run(queue, x, args.weights, matrix_.data<double2>())
               : fp32_gram_->run(queue, blas_, x, matrix_.data<double2>());
    write_trace(queue, matrix_.data<double2>(), n_, args);
    if (fp32_gram_) {
      solve_eigenproblem(queue);
      gather_vectors(queue, nullptr, {n_, 0}, false, basis_.data<Complex>());
      blas_.multiply(queue, scratch, {basis_.data<Complex>(), n_, n_, true}, {x, n_, voxel_count_});
      if (args.weights) for_each(queue, voxel_count_, ClearExcluded{args.weights, n_, scratch});
      fp32_gram_->run(queue, blas_, scratch, matrix_.data<double2>());
    }
    solve_eigenproblem(queue);
    for_each(queue, n_,
             ReverseEigenvalues{eigenvalues_.data<double>(), flags_.data<int>(), n_, args.energies});
  }

  void find_vectors(Queue& queue, int vector_count, Complex* vectors) override {
    gather_vectors(queue, basis_.data<Complex>(), {vector_count, 0}, false, vectors);
  }

  void remove(Queue& queue, Ranks ranks, const Complex* x, Complex* output) override {
    const bool is_retained = 2 * ranks.get_removed_count() > n_;  // project onto the smaller set
    Complex *vectors = vectors_.data<Complex>(), *weights = weights_.data<Complex>();
    const int vector_count = gather_vectors(queue, basis_.data<Complex>(), ranks, is_retained, vectors);

    const int64_t capacity = weights_.bytes() / (sizeof(Complex) * vector_count);
    // A multiple of 32 preserves the alignment for cuBLAS.
    const int64_t chunk_size = capacity >= voxel_count_ ? voxel_count_ : capacity / 32 * 32;
    for (int64_t first_voxel = 0; first_voxel < voxel_count_; first_voxel += chunk_size) {
      const int64_t voxel_count = std::min(chunk_size, voxel_count_ - first_voxel);
      const Complex* chunk = x + first_voxel * n_;
      blas_.multiply(queue, weights, {vectors, n_, vector_count, true}, {chunk, n_, voxel_count});
      blas_.multiply(queue, output + first_voxel * n_, {vectors, n_, vector_count},
                     {weights, vector_count, voxel_count}, is_retained ? 1 : -1,
                     is_retained ? nullptr : chunk);
    }
  }

 private:
  void solve_eigenproblem(Queue& queue) {
    queue.fill_zero(flags_.data(), flags_.bytes());
    for_each(queue, n_ * n_, ClearNonFinite{matrix_.data<double2>(), flags_.data<int>()});
    check_cusolver(cusolverDnSetStream(handle_.get(), get_cuda_stream(queue)));
    check_cusolver(cusolverDnZheevd(handle_.get(), CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_LOWER, n_,
                                    matrix_.data<double2>(), n_, eigenvalues_.data<double>(),
                                    work_.data<double2>(), work_size_, flags_.data<int>() + 1));
    check_solver_info(queue, flags_.data<int>() + 1);
  }

  int gather_vectors(Queue& queue, const Complex* basis, Ranks ranks, bool is_retained, Complex* vectors) {
    const int vector_count = is_retained ? n_ - ranks.get_removed_count() : ranks.get_removed_count();
    for_each(
        queue, n_ * vector_count,
        GatherVectors{matrix_.data<double2>(), flags_.data<int>(), basis, n_, ranks, is_retained, vectors});
    return vector_count;
  }

  int64_t voxel_count_;
  int n_, work_size_ = 0;
  Blas blas_;
  Memory matrix_, vectors_, weights_, eigenvalues_, flags_, basis_, work_;
  std::optional<Covariance> fp64_gram_;
  std::optional<Fp32Covariance> fp32_gram_;
  std::unique_ptr<cusolverDnContext, decltype(&cusolverDnDestroy)> handle_{nullptr, cusolverDnDestroy};
};

}  // namespace

std::unique_ptr<Components> make_components(Gpu& gpu, int64_t voxel_count, int frame_count, GramRoute route) {
  const bool deflate = route == GramRoute::automatic ? !gpu.has_fast_fp64 : route == GramRoute::fp32_deflated;
  if (auto fused = deflate ? nullptr : make_fused_components(gpu, voxel_count, frame_count)) return fused;
  return std::make_unique<LibraryComponents>(gpu, voxel_count, frame_count, deflate);
}

}  // namespace sono::cuda
