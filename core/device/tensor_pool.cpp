#include "core/device/tensor_pool.hpp"

#include <algorithm>
#include <utility>

#include "core/base/error.hpp"

namespace sono {

struct TensorPool::Lease {
  std::weak_ptr<TensorPool> pool;
  bool is_detached = false;

  void operator()(TensorBuffer* pointer) const {
    std::unique_ptr<TensorBuffer> buffer(pointer);
    if (const auto locked_pool = pool.lock()) locked_pool->return_buffer(std::move(buffer), is_detached);
  }
};

TensorPool::TensorPool(Device& device, MemoryLocation location, size_t buffer_bytes, size_t downstream_count,
                       size_t budget_bytes)
    : device_(device), location_(location), buffer_bytes_(buffer_bytes), min_capacity_(2 + downstream_count) {
  Device& allocator = location == MemoryLocation::host ? get_cpu_device() : device;
  allocator.check_free_memory(buffer_bytes * (1 + downstream_count));
  // Additional buffers only improve pipelining, so leave most of the free memory to downstream stages.
  const size_t max_count = std::max(allocator.get_free_bytes() / 4 / buffer_bytes, 1 + downstream_count);
  const size_t initial_count = std::min(3 + downstream_count, max_count);
  capacity_ = std::max({initial_count, min_capacity_, budget_bytes / buffer_bytes});
  for (; allocated_count_ < initial_count; ++allocated_count_)
    free_buffers_.push_back(std::make_unique<TensorBuffer>(device, location, buffer_bytes));
}

std::shared_ptr<TensorBuffer> TensorPool::acquire(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  const auto is_ready = [&] {
    return is_flushing_ || !free_buffers_.empty() || allocated_count_ < capacity_;
  };
  do {
    if (!condition_.wait_for(lock, timeout, is_ready) || is_flushing_) return nullptr;
    if (free_buffers_.empty()) allocate_buffer();
  } while (free_buffers_.empty());
  TensorBuffer* buffer = free_buffers_.front().release();
  free_buffers_.pop_front();
  return {buffer, Lease{weak_from_this()}};
}

bool TensorPool::detach_buffer(const std::shared_ptr<TensorBuffer>& buffer) {
  auto* lease = std::get_deleter<Lease>(buffer);
  if (!lease) return false;
  if (const auto pool = lease->pool.lock(); pool && !std::exchange(lease->is_detached, true)) {
    const std::scoped_lock lock(pool->mutex_);
    --pool->allocated_count_;
    pool->condition_.notify_one();
  }
  return true;
}

void TensorPool::allocate_buffer() {
  try {
    free_buffers_.push_back(std::make_unique<TensorBuffer>(device_, location_, buffer_bytes_));
    ++allocated_count_;
  } catch (const Error& error) {
    if (error.get_fault() != Fault::memory || allocated_count_ < min_capacity_) throw;
    capacity_ = allocated_count_;  // out of memory below the budget; acquire() waits for a returned buffer
  }
}

void TensorPool::return_buffer(std::unique_ptr<TensorBuffer> buffer, bool is_detached) {
  const std::scoped_lock lock(mutex_);
  if (is_detached && allocated_count_ >= capacity_) return;
  allocated_count_ += is_detached ? 1 : 0;
  // A GPU may still be reading the buffer, so reuse it last. On the CPU, reuse it first, as it is cached.
  free_buffers_.insert(device_.is_gpu() ? free_buffers_.end() : free_buffers_.begin(), std::move(buffer));
  condition_.notify_one();
}

void TensorPool::add_capacity(size_t buffer_count) {
  const std::scoped_lock lock(mutex_);
  capacity_ += buffer_count;
  condition_.notify_all();
}

void TensorPool::set_flushing(bool is_flushing) {
  const std::scoped_lock lock(mutex_);
  is_flushing_ = is_flushing;
  condition_.notify_all();
}

}  // namespace sono
