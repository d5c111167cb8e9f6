// Accounting of the host memory that this process may use.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sono {

class Device;

// Returns the installed memory or the cgroup's limit, minus the host memory allocated by all devices. Linux
// overcommits memory and kills the process later, so allocations are checked against this value.
size_t get_host_free_bytes();

// Accounts for host memory allocated by a GPU: pinned memory, and all allocations of an integrated GPU.
void add_gpu_host_bytes(int64_t byte_count);

// An integrated GPU allocates its device memory from host memory. Register it before its first allocation.
void register_unified_memory(const Device& device);
bool has_unified_memory(const Device& device);
// Returns the bytes that an integrated GPU can allocate: MemAvailable in /proc/meminfo, limited to
// get_host_free_bytes().
size_t get_unified_free_bytes();

}  // namespace sono
