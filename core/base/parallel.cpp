#include "core/base/parallel.hpp"

#include <tbb/blocked_range.h>
#include <tbb/global_control.h>
#include <tbb/info.h>
#include <tbb/parallel_for.h>

#include <algorithm>
#include <cstring>

#include "core/base/cgroup_limits.hpp"

namespace sono {
namespace {

// Limits the thread pool to the cgroup's CPU quota, once.
// TBB sizes its pool by the affinity mask. With more threads than the quota, the kernel throttles them all.
void apply_cpu_quota() {
  [[maybe_unused]] static const auto* const control = []() -> const tbb::global_control* {
    const auto cpu_count = CgroupLimits().read_cpu_count();
    if (!cpu_count || *cpu_count >= tbb::info::default_concurrency()) return nullptr;
    return new tbb::global_control(tbb::global_control::max_allowed_parallelism, *cpu_count);
  }();
}

}  // namespace

int get_thread_count() {
  apply_cpu_quota();
  return static_cast<int>(tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism));
}

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  if (count <= 0) return;
  if (count <= grain) return body(0, count);
  apply_cpu_quota();
  using Range = tbb::blocked_range<int64_t>;
  tbb::parallel_for(Range(0, count, std::max<int64_t>(grain, 1)),
                    [&](const Range& range) { body(range.begin(), range.end()); });
}

void parallel_copy(void* destination, const void* source, size_t bytes) {
  parallel_for(static_cast<int64_t>(bytes), 1 << 20, [&](int64_t begin, int64_t end) {
    std::memcpy(static_cast<char*>(destination) + begin, static_cast<const char*>(source) + begin,
                end - begin);
  });
}

}  // namespace sono
