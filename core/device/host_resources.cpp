#include "core/device/host_resources.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <mutex>
#include <set>

#include "core/base/cgroup_limits.hpp"
#include "core/device/device.hpp"

namespace sono {
namespace {

struct HostState {
  CgroupLimits cgroup_limits;
  std::atomic<int64_t> gpu_host_bytes = 0;
  std::mutex mutex;  // guards unified_devices
  std::set<const Device*> unified_devices;
};

HostState& get_state() {
  static auto* const state = new HostState;  // outlives buffers that are freed at exit
  return *state;
}

}  // namespace

size_t get_host_free_bytes() {
  const int64_t installed_bytes = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  const int64_t cgroup_bytes = get_state().cgroup_limits.read_memory_bytes().value_or(installed_bytes);
  const int64_t allocated_bytes = get_cpu_device().counters.allocated_bytes + get_state().gpu_host_bytes;
  return std::max<int64_t>(std::min(installed_bytes, cgroup_bytes) - allocated_bytes, 0);
}

void add_gpu_host_bytes(int64_t byte_count) { get_state().gpu_host_bytes += byte_count; }

void register_unified_memory(const Device& device) {
  const std::scoped_lock lock(get_state().mutex);
  get_state().unified_devices.insert(&device);
}

bool has_unified_memory(const Device& device) {
  const std::scoped_lock lock(get_state().mutex);
  return get_state().unified_devices.contains(&device);
}

size_t get_unified_free_bytes() {
  std::ifstream file("/proc/meminfo");
  std::string name;
  for (size_t size_kib = 0; file >> name >> size_kib;
       file.ignore(std::numeric_limits<std::streamsize>::max(), '\n'))
    if (name == "MemAvailable:") return std::min(size_kib << 10, get_host_free_bytes());
  return get_host_free_bytes();
}

}  // namespace sono
