// Power Doppler on the CPU.
#include <algorithm>

#include "core/base/parallel.hpp"
#include "core/device/cpu_targets.hpp"
#include "core/stages/power/job.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/stages/power/cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sono::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

HWY_INLINE float sum_squares(const float* values, int64_t count) {
  const hn::ScalableTag<float> tag;
  const auto lane_count = static_cast<int64_t>(hn::Lanes(tag));
  if (count < lane_count) {
    float sum = 0;
    for (int64_t i = 0; i < count; ++i) sum += values[i] * values[i];
    return sum;
  }
  // The first vector contributes only count % lane_count values, so that no load reads out of bounds.
  int64_t offset = count % lane_count;
  const auto head = hn::IfThenElseZero(hn::FirstN(tag, offset), hn::LoadU(tag, values));
  auto sums = hn::Mul(head, head);
  for (; offset < count; offset += lane_count) {
    const auto vector = hn::LoadU(tag, values + offset);
    sums = hn::MulAdd(vector, vector, sums);
  }
  return hn::GetLane(hn::SumOfLanes(tag, sums));
}

void compute_power(const PowerJob::Args& args, int64_t begin, int64_t end) {
  constexpr int64_t kChunkSize = 4096;  // frames summed in fp32; longer sums would lose accuracy
  for (int64_t voxel = begin; voxel < end; ++voxel) {
    const auto* scalars = reinterpret_cast<const float*>(args.input + voxel * args.frame_count);
    double energy = 0;
    for (int64_t offset = 0; offset < args.frame_count; offset += kChunkSize)
      energy += sum_squares(scalars + 2 * offset, 2 * std::min(kChunkSize, args.frame_count - offset));
    args.accumulate(voxel, energy);
  }
}

}  // namespace
}  // namespace sono::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sono {
namespace {

HWY_EXPORT(compute_power);

class PowerPlan final : public Plan<PowerJob> {
 public:
  PowerPlan(Device& /*device*/, const PowerJob& job) : job_(job) {}

  void run(Queue& /*queue*/, const PowerJob::Args& args) override {
    parallel_for(job_.voxel_count, 1 + (1 << 15) / args.frame_count,
                 [&](int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(compute_power)(args, begin, end); });
  }

 private:
  PowerJob job_;
};

const bool is_registered = get_cpu_registry().add<PowerJob, PowerPlan>();

}  // namespace
}  // namespace sono
#endif
