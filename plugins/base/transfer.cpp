#include "plugins/base/transfer.hpp"

#include "plugins/base/memory.hpp"

namespace sono {
namespace {

// Runs `cleanup` even if `body` throws, because `body` may already have enqueued work.
template <class Body, class Cleanup>
void try_finally(Body body, Cleanup cleanup) {
  try {
    body();
  } catch (...) {
    cleanup();
    throw;
  }
  cleanup();
}

void read_tensor(TensorBuffer& tensor, Queue& queue, const std::function<void(const void*)>& callback) {
  try_finally([&] { callback(tensor.begin_read(queue)); }, [&] { tensor.end_read(queue); });
}

void write_tensor(TensorBuffer& tensor, Queue& queue, const std::function<void(void*)>& fill) {
  try_finally([&] { fill(tensor.begin_write(queue)); }, [&] { tensor.end_write(queue); });
}

bool is_on_device(const std::shared_ptr<TensorBuffer>& tensor, Device& device) {
  return tensor && !tensor->is_on_host() && &tensor->get_device() == &device;
}

}  // namespace

void Transfer::read(GstBuffer* buffer, Queue& queue, const std::function<void(const void*)>& callback) {
  if (const auto tensor = get_tensor_buffer(buffer); is_on_device(tensor, device_))
    return read_tensor(*tensor, queue, callback);
  const MappedBuffer mapping(buffer, GST_MAP_READ);
  if (!device_.is_gpu()) {
    if (reinterpret_cast<uintptr_t>(mapping.data()) % alignof(double) == 0) return callback(mapping.data());
    if (aligned_memory_.bytes() < mapping.bytes()) aligned_memory_ = device_.allocate(mapping.bytes());
    queue.copy(aligned_memory_.data(), mapping.data(), mapping.bytes());
    return callback(aligned_memory_.data());
  }
  if (!upload_queue_) upload_queue_ = device_.make_queue();
  if (!upload_pool_ || upload_pool_->get_buffer_bytes() != mapping.bytes()) {
    upload_pool_.reset();
    upload_pool_ = std::make_shared<TensorPool>(device_, MemoryLocation::device, mapping.bytes());
  }
  const auto tensor = upload_pool_->acquire({});  // cannot fail: no other buffer is in use
  const auto upload = [&](void* destination) {
    upload_queue_->upload(destination, mapping.data(), mapping.bytes());
  };
  const auto upload_and_read = [&] {
    write_tensor(*tensor, *upload_queue_, upload);
    read_tensor(*tensor, queue, callback);
  };
  try_finally(upload_and_read, [&] { upload_queue_->synchronize(); });
}

void Transfer::write(TensorBuffer& tensor, Queue& queue, const std::function<void(void*)>& fill) {
  if (!device_.is_gpu() || !tensor.is_on_host()) return write_tensor(tensor, queue, fill);
  if (download_memory_.bytes() < tensor.bytes()) {
    queue.synchronize();
    download_memory_ = device_.allocate(tensor.bytes());
  }
  fill(download_memory_.data());
  write_tensor(tensor, queue, [&](void* destination) {
    queue.download(destination, download_memory_.data(), tensor.bytes());
  });
}

void Transfer::copy(GstBuffer* buffer, TensorBuffer& tensor, Queue& queue) {
  write_tensor(tensor, queue, [&](void* destination) {
    if (const auto source = get_tensor_buffer(buffer); is_on_device(source, device_))
      return read_tensor(*source, queue,
                         [&](const void* data) { queue.download(destination, data, tensor.bytes()); });
    const MappedBuffer mapping(buffer, GST_MAP_READ);
    queue.upload(destination, mapping.data(), mapping.bytes());
    queue.synchronize();
  });
}

}  // namespace sono
