// The SVD filter on a GPU.
#include "cuda/stages/svd/components.cuh"

namespace sono::cuda {
namespace {

// Must be launched with one warp.
__global__ void sum_diagonal(const double2* matrix, int n, double* trace) {
  double sum = 0;
  for (int64_t i = threadIdx.x; i < n; i += 32) sum += matrix[i * n + i].x;
  sum = warp_sum(sum);
  if (threadIdx.x == 0) *trace = sum;
}

class SvdPlan final : public Plan<SvdJob> {
 public:
  SvdPlan(Device& device, const SvdJob& job)
      : job_(job),
        components_(make_components(select_gpu(device), job.voxel_count, job.frame_count, job.route)) {}

  void run(Queue& queue, const SvdJob::Args& args) override {
    if (args.should_decompose) components_->decompose(queue, args);
    if (args.vector_count > 0) components_->find_vectors(queue, args.vector_count, args.vectors);
    if (!args.ranks) return;
    if (args.ranks->get_removed_count() == 0)
      return queue.copy(args.output, args.input, sizeof(Complex) * job_.voxel_count * job_.frame_count);
    components_->remove(queue, *args.ranks, args.input, args.output);
  }

 private:
  SvdJob job_;
  std::unique_ptr<Components> components_;
};

const bool is_registered = get_gpu_registry().add<SvdJob, SvdPlan>();

}  // namespace

void write_trace(Queue& queue, const double2* covariance, int n, const SvdJob::Args& args) {
  if (args.totals) launch(queue, sum_diagonal, {1, 32}, covariance, n, args.totals);
  if (args.totals_ready) queue.record(*args.totals_ready);
}

}  // namespace sono::cuda
