#include "core/device/tensor_buffer.hpp"

#include "core/base/error.hpp"

namespace sono {

TensorBuffer::TensorBuffer(Device& device, MemoryLocation location, size_t bytes)
    : TensorBuffer(device, location, device.allocate(bytes, location)) {
  is_mirror_current_ = true;  // uninitialised memory needs no download
}

TensorBuffer::TensorBuffer(Device& device, MemoryLocation location, Memory memory)
    : device_(device), location_(location), memory_(std::move(memory)), write_event_(device.make_event()) {}

TensorBuffer::~TensorBuffer() {
  try {
    write_event_->wait();
    for (const auto& [queue, event] : read_events_) event->wait();
  } catch (const Error&) {  // the code that enqueued the failed work reports the error
  }
}

const void* TensorBuffer::begin_read(Queue& queue) {
  const std::scoped_lock lock(mutex_);
  queue.await(*write_event_);
  return memory_.data();
}

void TensorBuffer::end_read(Queue& queue) {
  const std::scoped_lock lock(mutex_);
  auto& event = read_events_[&queue];
  if (!event) event = device_.make_event();
  queue.record(*event);
}

void* TensorBuffer::begin_write(Queue& queue) {
  const std::scoped_lock lock(mutex_);
  queue.await(*write_event_);
  for (const auto& [reader, event] : read_events_) queue.await(*event);
  is_mirror_current_ = false;
  return memory_.data();
}

void TensorBuffer::end_write(Queue& queue) {
  const std::scoped_lock lock(mutex_);
  queue.record(*write_event_);
}

void* TensorBuffer::map(bool is_writable) {
  const std::scoped_lock lock(mutex_);
  write_event_->wait();
  if (is_writable)
    for (const auto& [queue, event] : read_events_) event->wait();
  if (is_on_host()) return memory_.data();
  if (!mirror_queue_) {
    mirror_ = device_.allocate(bytes(), MemoryLocation::host);
    mirror_queue_ = device_.make_queue();
  }
  if (!is_mirror_current_) {
    mirror_queue_->download(mirror_.data(), memory_.data(), bytes());
    mirror_queue_->synchronize();
    is_mirror_current_ = true;
  }
  return mirror_.data();
}

void TensorBuffer::unmap(bool is_writable) {
  if (!is_writable || is_on_host()) return;
  const std::scoped_lock lock(mutex_);
  mirror_queue_->upload(memory_.data(), mirror_.data(), bytes());
  mirror_queue_->synchronize();
}

}  // namespace sono
