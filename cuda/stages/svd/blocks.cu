// Extracts and blends the SVD filter's blocks on the GPU, with one warp per voxel.
#include "core/stages/svd/job.hpp"
#include "cuda/runtime/runtime.cuh"

namespace sono::cuda {
namespace {

struct CopyVoxels {
  BlockJob::Args args;
  int frame_count;

  __device__ void operator()(int64_t index) const {
    args.copy_voxel(index / 32, frame_count, static_cast<int>(index % 32), 32);
  }
};

class BlockPlan final : public Plan<BlockJob> {
 public:
  BlockPlan(Device& /*device*/, const BlockJob& job) : job_(job) {}

  void run(Queue& queue, const BlockJob::Args& args) override {
    for_each(queue, 32 * job_.voxel_count, CopyVoxels{args, job_.frame_count});
  }

 private:
  BlockJob job_;
};

const bool is_registered = get_gpu_registry().add<BlockJob, BlockPlan>();

}  // namespace
}  // namespace sono::cuda
