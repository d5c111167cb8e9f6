// Extracts and blends the SVD filter's blocks on the CPU.
#include "core/base/parallel.hpp"
#include "core/stages/svd/job.hpp"

namespace sono {
namespace {

class BlockPlan final : public Plan<BlockJob> {
 public:
  BlockPlan(Device& /*device*/, const BlockJob& job) : job_(job) {}

  void run(Queue& /*queue*/, const BlockJob::Args& args) override {
    parallel_for(job_.voxel_count, 1 + (1 << 15) / job_.frame_count, [&](int64_t begin, int64_t end) {
      for (int64_t voxel = begin; voxel < end; ++voxel) args.copy_voxel(voxel, job_.frame_count, 0, 1);
    });
  }

 private:
  BlockJob job_;
};

const bool is_registered = get_cpu_registry().add<BlockJob, BlockPlan>();

}  // namespace
}  // namespace sono
