// The C++ implementation of gstsono.h. Failures are thrown as Error.
#pragma once

#include <vector>

#include "plugins/api/gstsono.h"
#include "plugins/base/glib.hpp"

namespace sono {

// The DLPack device, element type and shape of a buffer.
struct TensorLayout {
  DLDevice device{kDLCPU, 0};
  DLDataType type{kDLUInt, 8, 1};
  std::vector<int64_t> shape;

  DLTensor to_dl_tensor() { return {nullptr, device, static_cast<int>(shape.size()), type, shape.data()}; }
};

bool is_ultrasound(const GstCaps* caps);
TensorLayout get_layout(GstSample* sample);

// Takes ownership of `tensor`. Releasing the last reference calls its deleter, then `on_release`.
std::shared_ptr<const DLTensor> adopt_tensor(
    DLManagedTensor* tensor, const std::function<void()>& on_release = [] {});

struct WrappedTensor {
  GstPtr<GstBuffer> buffer;
  GstPtr<GstCaps> caps;
};
// Implements gst_sono_from_dlpack().
WrappedTensor wrap_tensor(const std::shared_ptr<const DLTensor>& tensor, const GstCaps* caps, void* stream);

// Implements gst_sono_keep().
GstPtr<GstSample> detach_sample(GstPtr<GstBuffer> buffer, GstCaps* caps, const GstSegment* segment = nullptr);

}  // namespace sono
