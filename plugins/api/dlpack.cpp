#include "plugins/api/dlpack.hpp"

#include <optional>

#include "core/base/parallel.hpp"
#include "core/device/external_stream_sync.hpp"
#include "core/device/tensor_pool.hpp"
#include "plugins/api/boundary.hpp"
#include "plugins/api/dlpack_versioned.hpp"
#include "plugins/base/caps.hpp"
#include "plugins/base/memory.hpp"

namespace sono {
namespace {

// ---- Types and shapes ----

size_t get_byte_count(const TensorLayout& layout) {
  size_t byte_count = layout.type.bits / 8;
  for (const int64_t axis_size : layout.shape) byte_count *= axis_size;
  return byte_count;
}

// Returns text such as "complex64 (64, 3, 96)".
std::string format_layout(const TensorLayout& layout) {
  const DLDataType type = layout.type;
  const char* prefix = type.code == kDLInt       ? "int"
                       : type.code == kDLUInt    ? "uint"
                       : type.code == kDLFloat   ? "float"
                       : type.code == kDLComplex ? "complex"
                                                 : "other";
  std::string dims;
  for (const int64_t axis_size : layout.shape) dims += concat(dims.empty() ? "" : ", ", axis_size);
  return concat(prefix, int{type.bits}, type.lanes == 1 ? "" : concat("x", type.lanes), " (", dims, ")");
}

// Does not parse the acquisition, because this runs for every buffer.
TensorLayout parse_layout(const GstCaps* caps, size_t buffer_bytes) {
  if (!caps || !gst_caps_is_fixed(caps)) fail(Fault::format, "the caps are missing or not fixed");
  const GstStructure* fields = gst_caps_get_structure(caps, 0);
  if (!is_ultrasound(caps)) {
    int width = 0, height = 0;
    if (g_strcmp0(gst_structure_get_string(fields, "format"), "RGBA") == 0 &&
        gst_structure_get_int(fields, "width", &width) && gst_structure_get_int(fields, "height", &height))
      return {.shape = {height, width, 4}};
    return {.shape = {static_cast<int64_t>(buffer_bytes)}};
  }
  const Stream stream = parse_caps_shape(caps);
  if (stream.kind == Kind::reordered)
    fail(Fault::format, "reordered data is private to sonodas; read it before sonoreorder or after sonodas");
  TensorLayout layout;
  stream.values();  // throws if the element count is invalid
  for (const Axis& axis : stream.axes) layout.shape.push_back(axis.size);
  switch (stream.type) {
    case DataType::complex_int16: layout.shape.push_back(2); [[fallthrough]];
    case DataType::int16: layout.type = {kDLInt, 16, 1}; break;
    case DataType::float32: layout.type = {kDLFloat, 32, 1}; break;
    case DataType::complex64: layout.type = {kDLComplex, 64, 1}; break;
    case DataType::uint8: break;
  }
  return layout;
}

std::vector<int64_t> compute_strides(const std::vector<int64_t>& shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

// Throws unless `tensor` is contiguous and matches `caps`. Returns its size in bytes.
size_t check_tensor(const GstCaps* caps, const DLTensor& tensor) {
  const TensorLayout actual{tensor.device, tensor.dtype, {tensor.shape, tensor.shape + tensor.ndim}};
  const TensorLayout expected = parse_layout(caps, get_byte_count(actual));
  if (format_layout(actual) != format_layout(expected))
    fail(Fault::format, "the array is ", format_layout(actual), ", but its stream is described as ",
         format_layout(expected), "; make them agree");
  const auto strides = compute_strides(actual.shape);
  for (int axis = 0; tensor.strides && axis < tensor.ndim; ++axis)
    if (actual.shape[axis] > 1 && tensor.strides[axis] != strides[axis])
      fail(Fault::format, "the array is not contiguous in row-major order; pass a contiguous copy");
  return get_byte_count(actual);
}

// ---- Versions ----

constexpr uint32_t kMajorVersion = 1;

struct TensorDeleter {
  void operator()(auto* tensor) const {
    if (tensor->deleter) tensor->deleter(tensor);
  }
};

template <class Tensor>
using OwnedTensor = std::unique_ptr<Tensor, TensorDeleter>;

template <class Tensor>
OwnedTensor<Tensor> take_tensor(Tensor* tensor) {
  if (!tensor) fail(Fault::format, "tensor is NULL");
  return OwnedTensor<Tensor>(tensor);
}

// Returns a tensor that shares the data of `source` and owns `source`.
template <class Target, class Source>
Target* convert_tensor(OwnedTensor<Source> source) {
  auto* target = new Target{};
  target->dl_tensor = source->dl_tensor;
  target->manager_ctx = source.release();
  target->deleter = [](Target* self) {
    TensorDeleter{}(static_cast<Source*>(self->manager_ctx));
    delete self;
  };
  return target;
}

// ---- Memory ----

std::shared_ptr<TensorBuffer> get_device_storage(GstBuffer* buffer) {
  auto storage = get_tensor_buffer(buffer);
  return storage && !storage->is_on_host() ? storage : nullptr;
}

// A detached buffer that was exported to another library may be written on any CUDA stream. The first export
// marks `buffer`; each later access is ordered after the work on all streams.
void sync_external_writes(GstBuffer* buffer, TensorBuffer& storage, bool is_exporting) {
  static const GQuark export_key = g_quark_from_static_string("sono-exported");
  if (gst_mini_object_get_qdata(GST_MINI_OBJECT(buffer), export_key)) {
    const ExternalStreamSync sync(storage.get_device());
    sync.wait_for_all_streams();
    storage.end_write(sync.get_queue());
  } else if (is_exporting && !buffer->pool) {
    gst_mini_object_set_qdata(GST_MINI_OBJECT(buffer), export_key, buffer, nullptr);
  }
}

std::shared_ptr<TensorBuffer> copy_on_device(TensorBuffer& source) {
  auto destination =
      std::make_shared<TensorBuffer>(source.get_device(), MemoryLocation::device, source.bytes());
  const ExternalStreamSync sync(source.get_device());
  Queue& queue = sync.get_queue();
  queue.copy(destination->begin_write(queue), source.begin_read(queue), source.bytes());
  source.end_read(queue);
  destination->end_write(queue);
  return destination;
}

// Copies `buffer` into pageable host memory, which holds no GPU resource.
GstPtr<GstBuffer> copy_to_host(GstBuffer* buffer) {
  const size_t bytes = gst_buffer_get_size(buffer);
  if (bytes == 0) return GstPtr<GstBuffer>(gst_buffer_new());
  auto destination = std::make_shared<TensorBuffer>(get_cpu_device(), MemoryLocation::host, bytes);
  if (const auto source = get_device_storage(buffer)) {
    sync_external_writes(buffer, *source, false);
    const ExternalStreamSync sync(source->get_device());
    Queue& queue = sync.get_queue();
    const void* data = source->begin_read(queue);
    queue.synchronize();
    queue.download(destination->map(true), data, bytes);
    queue.synchronize();
  } else {
    parallel_copy(destination->map(true), MappedBuffer(buffer, GST_MAP_READ).data(), bytes);
  }
  return wrap_tensor_buffer(std::move(destination));
}

// If `buffer` is the only owner of its TensorBuffer, removes the TensorBuffer from its pool and returns it.
// Otherwise returns null.
std::shared_ptr<TensorBuffer> try_detach(GstBuffer* buffer) {
  auto storage = get_tensor_buffer(buffer);
  constexpr long kExpectedUseCount = 2;  // the buffer's memory, and this function
  if (!storage || !gst_buffer_is_writable(buffer) || storage.use_count() != kExpectedUseCount ||
      GST_MINI_OBJECT_REFCOUNT_VALUE(gst_buffer_peek_memory(buffer, 0)) != 1 ||
      !TensorPool::detach_buffer(storage))
    return nullptr;
  // Records an empty write, so that waiting for the last writer also waits for all earlier readers.
  const ExternalStreamSync sync(storage->get_device());
  storage->begin_write(sync.get_queue());
  storage->end_write(sync.get_queue());
  return storage;
}

GstPtr<GstBuffer> wrap_on_gpu(const std::shared_ptr<const DLTensor>& tensor, char* data, size_t bytes,
                              Device& gpu, void* stream) {
  auto storage =
      std::make_shared<TensorBuffer>(gpu, MemoryLocation::device, Memory(data, bytes, [tensor](void*) {}));
  if (stream != GST_SONO_NO_STREAM) {  // NOLINT(performance-no-int-to-ptr)
    const ExternalStreamSync sync(gpu);
    sync.wait_for_stream(stream);
    storage->end_write(sync.get_queue());
  }
  constexpr size_t kAlignmentBytes = 256;  // required by the kernels
  const bool is_aligned = reinterpret_cast<uintptr_t>(data) % kAlignmentBytes == 0;
  return wrap_tensor_buffer(is_aligned ? storage : copy_on_device(*storage));
}

class ExportedTensor {
 public:
  ExportedTensor(GstSample* sample, GstSonoPlace location, void* stream)
      : layout_(get_layout(sample)),
        strides_(compute_strides(layout_.shape)),
        buffer_(gst_buffer_ref(gst_sample_get_buffer(sample))) {
    if (location == GST_SONO_ON_HOST && layout_.device.device_type != kDLCPU) {
      buffer_ = copy_to_host(buffer_.get());
      layout_.device = {kDLCPU, 0};
    }
    tensor_ = {layout_.to_dl_tensor(), this, release};
    tensor_.dl_tensor.strides = strides_.data();
    if (const auto storage = get_device_storage(buffer_.get())) {
      sync_external_writes(buffer_.get(), *storage, true);
      const ExternalStreamSync sync(storage->get_device());
      tensor_.dl_tensor.data = const_cast<void*>(storage->begin_read(sync.get_queue()));
      if (stream != GST_SONO_NO_STREAM) sync.signal_stream(stream);  // NOLINT(performance-no-int-to-ptr)
    } else {
      tensor_.dl_tensor.data = mapping_.emplace(buffer_.get(), GST_MAP_READ).data();
    }
  }

  DLManagedTensor* get_tensor() { return &tensor_; }

 private:
  // Waits for all streams: DLPack does not report which ones used the tensor, and the stream passed at export
  // may have been destroyed.
  static void release(DLManagedTensor* tensor) {
    run_api_call(nullptr, [&] {
      const std::unique_ptr<ExportedTensor> self(static_cast<ExportedTensor*>(tensor->manager_ctx));
      if (const auto storage = get_device_storage(self->buffer_.get())) {
        const ExternalStreamSync sync(storage->get_device());
        sync.wait_for_all_streams();
        storage->end_read(sync.get_queue());
      }
      return true;
    });
  }

  TensorLayout layout_;
  std::vector<int64_t> strides_;
  GstPtr<GstBuffer> buffer_;
  std::optional<MappedBuffer> mapping_;
  DLManagedTensor tensor_{};
};

GstBuffer* get_buffer(GstSample* sample) {
  GstBuffer* buffer = sample ? gst_sample_get_buffer(sample) : nullptr;
  if (!buffer) fail(Fault::format, "sample is NULL or has no buffer");
  return buffer;
}

}  // namespace

bool is_ultrasound(const GstCaps* caps) {
  return caps && gst_caps_get_size(caps) == 1 &&
         gst_structure_has_name(gst_caps_get_structure(caps, 0), kMediaType);
}

TensorLayout get_layout(GstSample* sample) {
  GstBuffer* buffer = get_buffer(sample);
  TensorLayout layout = parse_layout(gst_sample_get_caps(sample), gst_buffer_get_size(buffer));
  check_size(buffer, get_byte_count(layout));
  if (const auto storage = get_device_storage(buffer))
    layout.device = {kDLCUDA, storage->get_device().get_index()};
  return layout;
}

std::shared_ptr<const DLTensor> adopt_tensor(DLManagedTensor* tensor,
                                             const std::function<void()>& on_release) {
  if (!tensor) fail(Fault::format, "tensor is NULL");
  return {&tensor->dl_tensor, [tensor, on_release](const DLTensor*) {
            TensorDeleter{}(tensor);
            on_release();
          }};
}

WrappedTensor wrap_tensor(const std::shared_ptr<const DLTensor>& tensor, const GstCaps* caps, void* stream) {
  const size_t bytes = check_tensor(caps, *tensor);
  if (!tensor->data || bytes == 0) fail(Fault::format, "the array is empty");
  char* data = static_cast<char*>(tensor->data) + tensor->byte_offset;
  WrappedTensor result{nullptr, GstPtr<GstCaps>(gst_caps_copy(caps))};
  gst_caps_set_features(result.caps.get(), 0, nullptr);
  const auto [device_type, device_index] = tensor->device;
  if (device_type == kDLCPU || device_type == kDLCUDAHost) {
    result.buffer = wrap_host_memory(data, bytes, tensor);
    return result;
  }
  if (device_type != kDLCUDA && device_type != kDLCUDAManaged)
    fail(Fault::format, "the array is on a device of DLPack type ", device_type,
         "; move it to the CPU or a CUDA GPU");
  Device& gpu = get_device(concat("cuda:", device_index));
  result.buffer = wrap_on_gpu(tensor, data, bytes, gpu, stream);
  GST_MINI_OBJECT_FLAG_SET(gst_buffer_peek_memory(result.buffer.get(), 0), GST_MEMORY_FLAG_READONLY);
  if (is_ultrasound(caps)) {
    gst_caps_set_simple(result.caps.get(), "device", G_TYPE_STRING, gpu.get_name().c_str(), nullptr);
    gst_caps_set_features(result.caps.get(), 0, gst_caps_features_from_string(get_device_feature().c_str()));
  }
  return result;
}

GstPtr<GstSample> detach_sample(GstPtr<GstBuffer> buffer, GstCaps* caps, const GstSegment* segment) {
  auto storage = try_detach(buffer.get());
  if (const auto shared_storage = storage ? nullptr : get_device_storage(buffer.get())) {
    sync_external_writes(buffer.get(), *shared_storage, false);
    storage = copy_on_device(*shared_storage);
  }
  const GstPtr<GstBuffer> detached_buffer =
      storage ? wrap_tensor_buffer(std::move(storage)) : copy_to_host(buffer.get());
  set_timing(detached_buffer.get(), get_timing(buffer.get()));
  return GstPtr<GstSample>(gst_sample_new(detached_buffer.get(), caps, segment, nullptr));
}

}  // namespace sono

using namespace sono;

GstCaps* gst_sono_caps_from_json(const char* description, GError** error) {
  return run_api_call(error,
                      [&] { return to_caps(stream_from_json(description ? description : "")).release(); });
}

char* gst_sono_caps_to_json(const GstCaps* caps, GError** error) {
  return run_api_call(error, [&] {
    if (!is_ultrasound(caps)) fail(Fault::format, "only ", kMediaType, " caps have a description");
    return g_strdup(to_json(parse_caps(caps)).c_str());
  });
}

DLManagedTensor* gst_sono_to_dlpack(GstSample* sample, GstSonoPlace location, void* stream, GError** error) {
  return run_api_call(error, [&] { return (new ExportedTensor(sample, location, stream))->get_tensor(); });
}

GstSample* gst_sono_keep(GstSample* sample, GError** error) {
  return run_api_call(error, [&] {
    GstPtr<GstSample> sample_ref(sample);
    GstPtr<GstBuffer> buffer(gst_buffer_ref(get_buffer(sample)));
    GstCaps* caps = gst_sample_get_caps(sample);
    const GstPtr<GstCaps> caps_ref(caps ? gst_caps_ref(caps) : nullptr);
    const GstSegment segment = *gst_sample_get_segment(sample);
    sample_ref.reset();
    return detach_sample(std::move(buffer), caps, &segment).release();
  });
}

GstSample* gst_sono_from_dlpack(DLManagedTensor* tensor, const GstCaps* caps, void* stream, GError** error) {
  return run_api_call(error, [&] {
    const WrappedTensor result = wrap_tensor(adopt_tensor(tensor), caps, stream);
    return gst_sample_new(result.buffer.get(), result.caps.get(), nullptr, nullptr);
  });
}

// The read-only flag needs no check, because elements never write their input.
DLManagedTensor* gst_sono_dlpack_from_versioned(DLManagedTensorVersioned* tensor, GError** error) {
  return run_api_call(error, [&] {
    auto source = take_tensor(tensor);
    if (source->version.major != kMajorVersion)
      fail(Fault::format, "the tensor has DLPack version ", source->version.major, ".", source->version.minor,
           "; export it as version 1.x");
    return convert_tensor<DLManagedTensor>(std::move(source));
  });
}

DLManagedTensorVersioned* gst_sono_dlpack_to_versioned(DLManagedTensor* tensor, guint64 flags,
                                                       GError** error) {
  return run_api_call(error, [&] {
    auto* target = convert_tensor<DLManagedTensorVersioned>(take_tensor(tensor));
    target->version = {kMajorVersion, 0};
    target->flags = flags;
    return target;
  });
}
