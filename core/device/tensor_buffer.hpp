// One tensor's memory, with the events that order its writer and readers across queues.
#pragma once

#include <mutex>

#include "core/device/device.hpp"

namespace sono {

class TensorBuffer {
 public:
  TensorBuffer(Device& device, MemoryLocation location, size_t bytes);
  TensorBuffer(Device& device, MemoryLocation location, Memory memory);
  ~TensorBuffer();

  Device& get_device() const { return device_; }
  bool is_on_host() const { return location_ == MemoryLocation::host || !device_.is_gpu(); }
  size_t bytes() const { return memory_.bytes(); }

  // Enqueue work that accesses the memory between the begin and end calls. None of them blocks the host.
  const void* begin_read(Queue& queue);
  void end_read(Queue& queue);
  void* begin_write(Queue& queue);
  void end_write(Queue& queue);

  // Waits for pending work and returns a host pointer. Device memory is downloaded to a host mirror once
  // after each write, and unmap() uploads it again if `is_writable` is true.
  void* map(bool is_writable);
  void unmap(bool is_writable);

 private:
  Device& device_;
  MemoryLocation location_;
  Memory memory_;
  std::mutex mutex_;
  std::unique_ptr<Event> write_event_;
  std::map<Queue*, std::unique_ptr<Event>> read_events_;  // each queue's latest read
  Memory mirror_;
  std::unique_ptr<Queue> mirror_queue_;
  bool is_mirror_current_ = false;
};

}  // namespace sono
