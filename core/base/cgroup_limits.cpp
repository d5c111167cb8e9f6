#include "core/base/cgroup_limits.hpp"

#include <algorithm>
#include <fstream>
#include <ranges>
#include <string>

#include "core/base/math.hpp"

namespace sono {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> split_text(std::string_view text, char separator) {
  return text | std::views::split(separator) | std::ranges::to<std::vector<std::string>>();
}

bool has_controller(std::string_view controller_list, std::string_view controller) {
  return std::ranges::contains(split_text(controller_list, ','), controller);
}

// Lines are "ID:CONTROLLERS:PATH". An empty `controller` selects the version 2 hierarchy.
std::optional<fs::path> find_group_path(const fs::path& root_directory, std::string_view controller) {
  std::ifstream file(root_directory / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path);)
    if (controller.empty() ? controllers.empty() : has_controller(controllers, controller)) return path;
  return std::nullopt;
}

// Returns the directories from each mount point of `controller` down to the process's cgroup. Lines of
// mountinfo are "ID PARENT DEVICE MOUNT_ROOT MOUNT_POINT ... - TYPE SOURCE OPTIONS".
std::vector<fs::path> find_group_directories(const fs::path& root_directory, std::string_view controller) {
  constexpr size_t kMinFieldCount = 10;
  std::vector<fs::path> directories;
  std::ifstream file(root_directory / "proc/self/mountinfo");
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> fields = split_text(line, ' ');
    if (fields.size() < kMinFieldCount) continue;
    const std::string& type = fields[fields.size() - 3];
    const bool is_version_1 = type == "cgroup" && has_controller(fields.back(), controller);
    if (!is_version_1 && type != "cgroup2") continue;
    const auto group_path = find_group_path(root_directory, is_version_1 ? controller : "");
    if (!group_path) continue;
    directories.push_back(root_directory / fs::path(fields[4]).relative_path());
    // In a container the mount may start at the process's own group.
    const fs::path relative_path = group_path->lexically_relative(fields[3]);
    if (std::ranges::contains(relative_path, fs::path(".."))) continue;
    for (const fs::path& name : relative_path) directories.push_back(directories.back() / name);
  }
  return directories;
}

// Returns 0 if the file does not exist or contains "max".
int64_t read_integer(const fs::path& path) {
  int64_t value = 0;
  std::ifstream(path) >> value;
  return value;
}

// Lowers `limit` to `value`. A `value` that is not positive means no limit.
void reduce_limit(std::optional<int64_t>& limit, int64_t value) {
  if (value > 0) limit = std::min(value, limit.value_or(value));
}

}  // namespace

CgroupLimits::CgroupLimits(const fs::path& root_directory)
    : memory_directories_(find_group_directories(root_directory, "memory")),
      cpu_directories_(find_group_directories(root_directory, "cpu")) {}

std::optional<int64_t> CgroupLimits::read_memory_bytes() const {
  std::optional<int64_t> limit_bytes;
  for (const fs::path& directory : memory_directories_) {
    reduce_limit(limit_bytes, read_integer(directory / "memory.max"));
    const int64_t version_1_limit = read_integer(directory / "memory.limit_in_bytes");
    if (version_1_limit == 0) continue;
    reduce_limit(limit_bytes, version_1_limit);
    // This value includes the ancestors above the mount point.
    std::ifstream stat_file(directory / "memory.stat");
    std::string name;
    for (int64_t value = 0; stat_file >> name >> value;)
      if (name == "hierarchical_memory_limit") reduce_limit(limit_bytes, value);
  }
  return limit_bytes;
}

std::optional<int64_t> CgroupLimits::read_cpu_count() const {
  std::optional<int64_t> min_cpu_count;
  for (const fs::path& directory : cpu_directories_) {
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(directory / "cpu.max") >> quota >> period)) {
      quota = read_integer(directory / "cpu.cfs_quota_us");
      period = read_integer(directory / "cpu.cfs_period_us");
    }
    if (quota > 0 && period > 0) reduce_limit(min_cpu_count, ceil_div(quota, period));
  }
  return min_cpu_count;
}

}  // namespace sono
