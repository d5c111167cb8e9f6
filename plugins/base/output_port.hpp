// The source pad of a filter, with its current caps and buffer pool.
#pragma once

#include <mutex>

#include "plugins/base/caps.hpp"
#include "plugins/base/pool.hpp"

namespace sono {

// Throws the error for a `stream` whose caps the downstream element rejects.
[[noreturn]] void throw_caps_rejected(const Stream& stream);

// Only set_flushing() may be called from outside the streaming thread.
class OutputPort {
 public:
  // The output caps and the pool configuration for them.
  struct Format {
    GstPtr<GstCaps> caps;
    PoolConfig pool;
  };

  OutputPort(GstElement* element, GstPad* sink, GstPad* src) : element_(element), sink_(sink), src_(src) {}

  // Selects device memory if downstream accepts it, unless `force_host`. `budget_bytes` is the pool's
  // maximum size. Throws if downstream rejects `stream`.
  Format negotiate(const Stream& stream, Device& device, bool force_host, size_t budget_bytes) const;
  // Pushes the caps if they have changed. After the first caps, also pushes the deferred events.
  void push_caps(Format format);
  bool is_on_device() const { return pool_config_.location == MemoryLocation::device; }
  // Returns true if `event` must not precede the first caps; push_caps() then pushes it.
  bool should_defer_event(GstEvent* event) const;

  // Creates the pool if it does not exist. Throws if there is not enough free memory.
  void ensure_pool();
  // acquire() throws FlowException when the pool is flushing; push() for any result but GST_FLOW_OK.
  GstPtr<GstBuffer> acquire();
  void push(GstPtr<GstBuffer> buffer);

  void set_flushing(bool is_flushing);
  void reset();

 private:
  size_t query_min_buffers() const;
  void push_deferred_events();
  void set_pool(GstPtr<GstBufferPool> pool);

  GstElement* element_;
  GstPad* sink_;
  GstPad* src_;
  GstPtr<GstCaps> caps_;
  PoolConfig pool_config_;

  std::mutex mutex_;            // lock order: mutex_, then the pool's lock
  GstPtr<GstBufferPool> pool_;  // the streaming thread, its only writer, reads it without the lock
  bool is_flushing_ = false;
};

}  // namespace sono
