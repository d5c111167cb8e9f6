// The plan that runs a pass on the CPU.
#pragma once

#include "core/base/parallel.hpp"
#include "core/device/passes.hpp"

namespace sono {

template <class Pass>
struct CpuPassPlan final : Plan<PassJob<Pass>> {
  CpuPassPlan(Device& /*device*/, const PassJob<Pass>& /*job*/) {}

  void run(Queue& /*queue*/, const Pass& pass) override {
    int64_t grain = 1024;
    if constexpr (kIsReduction<Pass>) grain = 1 + 8192 / (1 + pass.get_step_count());
    parallel_for(pass.count, grain, [&](int64_t begin, int64_t end) {
      const Pass local_pass = pass;  // a local copy cannot be aliased by the pass's stores
      for (int64_t index = begin; index < end; ++index) {
        if constexpr (kIsReduction<Pass>) {
          local_pass.finish(index, local_pass.reduce_lane(index, 0, 1));
        } else {
          local_pass(index);
        }
      }
    });
  }
};

template <class Set>
bool register_cpu_passes() noexcept {
  return Set::template register_plans<CpuPassPlan>(get_cpu_registry());
}

}  // namespace sono
