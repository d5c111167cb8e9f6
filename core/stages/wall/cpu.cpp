// The wall filters on the CPU.
#include <algorithm>

#include "core/base/parallel.hpp"
#include "core/stages/wall/job.hpp"

namespace sono {
namespace {

class WallPlan final : public Plan<WallJob> {
 public:
  WallPlan(Device& /*device*/, const WallJob& job) : job_(job) {}

  void run(Queue& /*queue*/, const WallJob::Args& args) override {
    std::atomic<bool> has_non_finite = false;
    wall::dispatch_filter(args, [&](auto filter) {
      parallel_for(job_.voxel_count, 1 + (1 << 14) / args.frame_count, [&](int64_t begin, int64_t end) {
        for (int64_t voxel = begin; voxel < end; ++voxel)
          if (!filter_voxel(filter, args, voxel)) has_non_finite = true;
      });
    });
    *args.non_finite_flag = has_non_finite;
  }

 private:
  template <class Filter>
  bool filter_voxel(Filter filter, const WallJob::Args& args, int64_t voxel) const {
    const auto frame_count = static_cast<int>(args.frame_count);
    Complex* row = args.output + voxel * frame_count;
    std::copy_n(args.input + voxel * frame_count, frame_count, row);
    filter.begin(args, voxel, job_.voxel_count, row[0]);
    if constexpr (Filter::kTermCount > 0) filter.fit(row, frame_count, args.basis);
    filter.apply(args, row, frame_count, args.basis);
    return filter.end(args, voxel, job_.voxel_count);
  }

  WallJob job_;
};

const bool is_registered = get_cpu_registry().add<WallJob, WallPlan>();

}  // namespace
}  // namespace sono
