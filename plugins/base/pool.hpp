// A GstBufferPool over a TensorPool. The buffer size is fixed at construction, because the size in a
// GstBufferPool configuration has only 32 bits. It recycles memory rather than GstBuffers, so a shallow copy
// of a buffer needs no allocation.
#pragma once

#include <optional>

#include "core/device/tensor_pool.hpp"
#include "plugins/base/error_policy.hpp"

namespace sono {

struct PoolConfig {
  Device* device = nullptr;
  MemoryLocation location = MemoryLocation::device;
  size_t buffer_bytes = 0;
  size_t downstream_count = 0;
  size_t budget = TensorPool::kDefaultBudgetBytes;
  bool operator==(const PoolConfig&) const = default;
};

// The pool allocates at the first acquire, because appsrc activates a pool that it never uses. If the pool
// stays exhausted, a warning is posted on `owner`.
GstPtr<GstBufferPool> make_pool(GstElement* owner, const PoolConfig& config);

// Allocates and activates the pool immediately. Throws if there is not enough free memory.
GstPtr<GstBufferPool> make_active_pool(GstElement* owner, const PoolConfig& config);

// Frees the pool's unused memory immediately; an outstanding buffer would otherwise retain all of it.
void release_pool(GstPtr<GstBufferPool> pool);

// Waits for a free buffer. Throws FlowException if `pool` is flushing.
GstPtr<GstBuffer> acquire_buffer(GstBufferPool* pool);

// Returns std::nullopt unless `pool` was created by make_pool().
std::optional<PoolConfig> get_pool_config(GstBufferPool* pool);

// Returns whether a thread is waiting for a buffer from a pool of `owner`. Thread-safe.
bool is_waiting_for_pool(GstElement* owner);
// Raises that pool's capacity beyond its budget, up to half of the free memory. Returns false if it cannot.
bool grow_exhausted_pool(GstElement* owner);

// Returns the `size` argument for gst_query_add_allocation_pool(). Pools from make_pool() ignore it.
guint clamp_pool_size(size_t bytes);

}  // namespace sono
