#pragma once

namespace sono {

// A scoped NVTX range. NVIDIA's profilers attribute the work enqueued during its lifetime to `name`. It has
// no overhead unless a profiler is attached.
class ProfilerRange {
 public:
  explicit ProfilerRange(const char* name);
  ~ProfilerRange();
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
};

}  // namespace sono
