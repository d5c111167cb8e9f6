// Copies a filter's input to its device and its output to the host, when necessary.
#pragma once

#include "core/device/tensor_pool.hpp"
#include "plugins/base/glib.hpp"

namespace sono {

class Transfer {
 public:
  explicit Transfer(Device& device) : device_(device) {}

  // Calls `callback` with a device pointer to the data of `buffer`, valid for work enqueued on `queue`. An
  // upload uses a separate queue, so it overlaps earlier work, and is complete when this returns.
  void read(GstBuffer* buffer, Queue& queue, const std::function<void(const void*)>& callback);

  // Calls `fill` with a device pointer to write through `queue`. The data is stored in `tensor`, by a
  // download if `tensor` is in host memory.
  void write(TensorBuffer& tensor, Queue& queue, const std::function<void(void*)>& fill);

  // Copies `buffer` into `tensor`: a download if `buffer` is on this device, otherwise an upload.
  void copy(GstBuffer* buffer, TensorBuffer& tensor, Queue& queue);

 private:
  Device& device_;
  std::shared_ptr<TensorPool> upload_pool_;
  Memory download_memory_, aligned_memory_;
  std::unique_ptr<Queue> upload_queue_;  // last: its destructor waits for work that uses the other members
};

}  // namespace sono
