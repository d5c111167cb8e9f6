// The GstAllocator of all elements. Each GstMemory wraps a TensorBuffer.
#pragma once

#include "core/device/tensor_buffer.hpp"
#include "plugins/base/glib.hpp"

namespace sono {

// Also the name of the caps feature, after "memory:". Host tensors are system memory.
constexpr const char* kDeviceMemoryType = "SonoCUDA";

GstPtr<GstBuffer> wrap_tensor_buffer(std::shared_ptr<TensorBuffer> tensor);

// Returns a read-only buffer over `data`. It holds `owner` until its memory is freed.
GstPtr<GstBuffer> wrap_host_memory(void* data, size_t bytes, std::shared_ptr<const void> owner);

// Returns the TensorBuffer of `buffer`, or null unless `buffer` consists of exactly one, in full.
std::shared_ptr<TensorBuffer> get_tensor_buffer(GstBuffer* buffer);

}  // namespace sono
