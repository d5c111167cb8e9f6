// Resource limits and GPU detection, on mock file trees for Linux, Docker and WSL2.
#include "core/device/host_resources.hpp"

#include <gmock/gmock.h>

#include <fstream>

#include "core/base/cgroup_limits.hpp"
#include "core/base/error.hpp"
#include "core/device/driver.hpp"
#include "tests/support/devices.hpp"

namespace sono::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* kVersion2Mount =
    "35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n";

fs::path write_tree(const std::map<std::string, std::string>& files) {
  const fs::path root_directory = make_temp_directory() / "root";
  fs::remove_all(root_directory);
  for (const auto& [path, text] : files) {
    fs::create_directories((root_directory / path).parent_path());
    std::ofstream(root_directory / path) << text;
  }
  return root_directory;
}

TEST(Cgroup, Version2UsesLowestNestedLimit) {
  const CgroupLimits limits(write_tree({{"proc/self/cgroup", "0::/slurm/job 7/step\n"},
                                        {"proc/self/mountinfo", kVersion2Mount},
                                        {"sys/fs/cgroup/other/memory.max", "1000\n"},
                                        {"sys/fs/cgroup/slurm/memory.max", "9000000000\n"},
                                        {"sys/fs/cgroup/slurm/cpu.max", "250000 100000\n"},
                                        {"sys/fs/cgroup/slurm/job 7/memory.max", "5000000000\n"},
                                        {"sys/fs/cgroup/slurm/job 7/cpu.max", "800000 100000\n"},
                                        {"sys/fs/cgroup/slurm/job 7/step/memory.max", "max\n"},
                                        {"sys/fs/cgroup/slurm/job 7/step/cpu.max", "max 100000\n"}}));
  EXPECT_EQ(limits.read_memory_bytes(), 5'000'000'000);
  EXPECT_EQ(limits.read_cpu_count(), 3);
}

TEST(Cgroup, Version2ReadsNamespaceRoot) {
  const CgroupLimits limits(write_tree({{"proc/self/cgroup", "0::/\n"},
                                        {"proc/self/mountinfo", kVersion2Mount},
                                        {"sys/fs/cgroup/memory.max", "4096\n"},
                                        {"sys/fs/cgroup/cpu.max", "max 100000\n"}}));
  EXPECT_EQ(limits.read_memory_bytes(), 4096);
  EXPECT_EQ(limits.read_cpu_count(), std::nullopt);
}

TEST(Cgroup, Version1ReadsContainerMounts) {
  const CgroupLimits limits(write_tree(
      {{"proc/self/cgroup", "5:cpuset:/\n4:memory:/docker/ab\n3:cpu,cpuacct:/docker/ab/worker\n0::/\n"},
       {"proc/self/mountinfo",
        "40 36 0:36 /docker/ab /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
        "41 36 0:37 /docker/ab /sys/fs/cgroup/cpu,cpuacct ro master:1 - cgroup cgroup rw,cpu,cpuacct\n"},
       {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"},
       {"sys/fs/cgroup/memory/memory.stat", "cache 12\nhierarchical_memory_limit 3000000000\n"},
       {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n"},
       {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
       {"sys/fs/cgroup/cpu,cpuacct/worker/cpu.cfs_quota_us", "50000\n"},
       {"sys/fs/cgroup/cpu,cpuacct/worker/cpu.cfs_period_us", "100000\n"}}));
  EXPECT_EQ(limits.read_memory_bytes(), 3'000'000'000);
  EXPECT_EQ(limits.read_cpu_count(), 1);
}

TEST(Cgroup, HasNoLimitWithoutMount) {
  const CgroupLimits limits(write_tree({{"proc/self/cgroup", "0::/\n"}}));
  EXPECT_EQ(limits.read_memory_bytes(), std::nullopt);
  EXPECT_EQ(limits.read_cpu_count(), std::nullopt);
}

TEST(Driver, FindsLinuxAndWsl2DeviceNodes) {
  EXPECT_TRUE(has_nvidia_device_node(write_tree({{"dev/nvidiactl", ""}})));
  EXPECT_TRUE(has_nvidia_device_node(write_tree({{"dev/dxg", ""}, {"usr/lib/wsl/lib/libcuda.so.1", ""}})));
  EXPECT_FALSE(has_nvidia_device_node(write_tree({{"dev/dxg", ""}})));
}

TEST(HostMemory, CountsPinnedButNotDiscreteGpuMemory) {
  if (!has_gpu()) GTEST_SKIP() << "no GPU";
  constexpr size_t kAllocationBytes = 8 << 20;
  Device& gpu = get_device("cuda");
  const size_t initial_bytes = get_cpu_device().get_free_bytes();
  for (const MemoryLocation location : {MemoryLocation::host, MemoryLocation::device}) {
    const Memory memory = gpu.allocate(kAllocationBytes, location);
    const bool uses_host_memory = location == MemoryLocation::host || has_unified_memory(gpu);
    EXPECT_EQ(initial_bytes - get_cpu_device().get_free_bytes(), uses_host_memory ? kAllocationBytes : 0);
  }
  EXPECT_EQ(get_cpu_device().get_free_bytes(), initial_bytes);
}

TEST(HostMemory, UnifiedFreeMemoryIsWithinHostLimit) {
  EXPECT_GT(get_unified_free_bytes(), 0U);
  EXPECT_LE(get_unified_free_bytes(), get_host_free_bytes());
}

}  // namespace
}  // namespace sono::test
