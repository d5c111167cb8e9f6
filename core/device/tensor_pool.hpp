// A pool of equally sized TensorBuffers, limited by a budget in bytes.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>

#include "core/device/tensor_buffer.hpp"

namespace sono {

class TensorPool : public std::enable_shared_from_this<TensorPool> {
 public:
  static constexpr size_t kDefaultBudgetBytes = size_t{1} << 30;

  // Allocates 3 + `downstream_count` buffers (fewer if free memory is low), and may grow to `budget_bytes`.
  // Create it with std::make_shared.
  TensorPool(Device& device, MemoryLocation location, size_t buffer_bytes, size_t downstream_count = 0,
             size_t budget_bytes = kDefaultBudgetBytes);

  size_t get_buffer_bytes() const { return buffer_bytes_; }
  size_t get_capacity() const { return capacity_; }

  // Returns null after `timeout`, or while flushing. Releasing the last reference returns the buffer to the
  // pool.
  std::shared_ptr<TensorBuffer> acquire(std::chrono::milliseconds timeout);
  // Raises the capacity by `buffer_count`, also beyond the budget.
  void add_capacity(size_t buffer_count);
  void set_flushing(bool is_flushing);
  bool is_flushing() const { return is_flushing_; }

  // Excludes `buffer` from its pool's count, so that the pool may allocate a replacement and the buffer's
  // sole owner may retain it indefinitely. Returns false if `buffer` is not from a pool.
  static bool detach_buffer(const std::shared_ptr<TensorBuffer>& buffer);

 private:
  struct Lease;

  void allocate_buffer();
  void return_buffer(std::unique_ptr<TensorBuffer> buffer, bool is_detached);

  Device& device_;
  MemoryLocation location_;
  size_t buffer_bytes_, allocated_count_ = 0;
  size_t min_capacity_;  // with fewer buffers, the stream could deadlock
  std::atomic<size_t> capacity_;
  std::mutex mutex_;
  std::condition_variable condition_;
  std::deque<std::unique_ptr<TensorBuffer>> free_buffers_;
  std::atomic<bool> is_flushing_ = false;
};

}  // namespace sono
