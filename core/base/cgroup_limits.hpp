// The memory and CPU limits that Linux cgroups, version 1 or 2, impose on this process.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

namespace sono {

// Each limit is the minimum over the process's cgroup and its ancestors; nullopt if there is no limit.
class CgroupLimits {
 public:
  // `root_directory` contains proc/self and the cgroup mounts.
  explicit CgroupLimits(const std::filesystem::path& root_directory = "/");

  std::optional<int64_t> read_memory_bytes() const;
  std::optional<int64_t> read_cpu_count() const;  // quota / period, rounded up

 private:
  std::vector<std::filesystem::path> memory_directories_;
  std::vector<std::filesystem::path> cpu_directories_;
};

}  // namespace sono
