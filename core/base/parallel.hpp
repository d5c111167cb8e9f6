// The process-wide thread pool.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace sono {

// Calls body(begin, end) on subranges of [0, count), each of about `grain` items or more. The partition
// varies between runs: for a reproducible sum, make each item a fixed block with a separate partial result.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body);

// A multithreaded memcpy().
void parallel_copy(void* destination, const void* source, size_t bytes);

// Returns the size of the pool: the CPU count of the affinity mask, limited by the cgroup's CPU quota.
int get_thread_count();

}  // namespace sono
