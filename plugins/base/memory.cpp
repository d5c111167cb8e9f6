#include "plugins/base/memory.hpp"

#include "core/base/error.hpp"

namespace sono {
namespace {

struct TensorMemory : GstMemory {
  std::shared_ptr<TensorBuffer> tensor;
};

const std::shared_ptr<TensorBuffer>& get_tensor(GstMemory* memory) {
  return static_cast<TensorMemory*>(memory)->tensor;
}

GstAllocator* get_allocator(bool is_host);

// GstMemory functions have no bus, so an exception is logged and null is returned.
template <class Body>
auto catch_and_log(Body body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (const std::exception& error) {
    GST_CAT_ERROR(get_log_category(), "%s", error.what());
    return nullptr;
  }
}

GstMemory* make_memory(std::shared_ptr<TensorBuffer> tensor, GstMemory* parent, gsize offset, gsize size) {
  auto* memory = new TensorMemory{{}, std::move(tensor)};
  gst_memory_init(memory, parent ? GST_MEMORY_FLAG_READONLY : GstMemoryFlags{},
                  get_allocator(memory->tensor->is_on_host()), parent, memory->tensor->bytes(), 0, offset,
                  size);
  return memory;
}

gpointer map_memory(GstMemory* memory, GstMapInfo* info, gsize /*max_size*/) {
  static GstDebugCategory* const category = _gst_debug_get_category("GST_PERFORMANCE");
  TensorBuffer& tensor = *get_tensor(memory);
  if (!tensor.is_on_host())
    GST_CAT_INFO(category, "mapping %zu bytes of device memory to the host", tensor.bytes());
  return catch_and_log([&] { return tensor.map((info->flags & GST_MAP_WRITE) != 0); });
}

void unmap_memory(GstMemory* memory, GstMapInfo* info) {
  catch_and_log([&] {
    get_tensor(memory)->unmap((info->flags & GST_MAP_WRITE) != 0);
    return nullptr;
  });
}

gsize resolve_size(GstMemory* memory, gssize offset, gssize size) {
  return size < 0 ? memory->size - offset : size;
}

GstMemory* share_memory(GstMemory* memory, gssize offset, gssize size) {
  return make_memory(get_tensor(memory), memory->parent ? memory->parent : memory, memory->offset + offset,
                     resolve_size(memory, offset, size));
}

// Copies into newly allocated device memory, outside any pool.
GstMemory* copy_on_device(GstMemory* memory, gssize offset, gssize size) {
  return catch_and_log([&] {
    TensorBuffer& input = *get_tensor(memory);
    const gsize bytes = resolve_size(memory, offset, size);
    auto output =
        std::make_shared<TensorBuffer>(input.get_device(), MemoryLocation::device, std::max<gsize>(bytes, 1));
    const auto queue = input.get_device().make_queue();
    const auto* source = static_cast<const char*>(input.begin_read(*queue)) + memory->offset + offset;
    queue->copy(output->begin_write(*queue), source, bytes);
    queue->synchronize();
    return make_memory(std::move(output), nullptr, 0, bytes);
  });
}

void init_class(gpointer klass, gpointer /*data*/) {
  GST_ALLOCATOR_CLASS(klass)->free = [](GstAllocator*, GstMemory* memory) {
    delete static_cast<TensorMemory*>(memory);
  };
}

GstAllocator* make_allocator(bool is_host) {
  static const GType type =
      g_type_register_static_simple(GST_TYPE_ALLOCATOR, "GstSonoAllocator", sizeof(GstAllocatorClass),
                                    init_class, sizeof(GstAllocator), nullptr, GTypeFlags{});
  auto* allocator = static_cast<GstAllocator*>(gst_object_ref_sink(g_object_new(type, nullptr)));
  allocator->mem_type = is_host ? "SonoHost" : kDeviceMemoryType;
  allocator->mem_map_full = map_memory;
  allocator->mem_unmap_full = unmap_memory;
  allocator->mem_share = share_memory;
  if (!is_host) allocator->mem_copy = copy_on_device;
  // Only pools allocate this memory, because gst_allocator_alloc() has no device parameter.
  GST_OBJECT_FLAG_SET(allocator, GST_ALLOCATOR_FLAG_CUSTOM_ALLOC);
  GST_OBJECT_FLAG_SET(allocator, GST_OBJECT_FLAG_MAY_BE_LEAKED);
  return allocator;
}

GstAllocator* get_allocator(bool is_host) {
  static GstAllocator* const host_allocator = make_allocator(true);
  static GstAllocator* const device_allocator = make_allocator(false);
  return is_host ? host_allocator : device_allocator;
}

}  // namespace

GstPtr<GstBuffer> wrap_tensor_buffer(std::shared_ptr<TensorBuffer> tensor) {
  GstPtr<GstBuffer> buffer(gst_buffer_new());
  const size_t bytes = tensor->bytes();
  gst_buffer_append_memory(buffer.get(), make_memory(std::move(tensor), nullptr, 0, bytes));
  return buffer;
}

GstPtr<GstBuffer> wrap_host_memory(void* data, size_t bytes, std::shared_ptr<const void> owner) {
  using Owner = decltype(owner);
  return GstPtr<GstBuffer>(gst_buffer_new_wrapped_full(GST_MEMORY_FLAG_READONLY, data, bytes, 0, bytes,
                                                       new Owner(std::move(owner)), delete_object<Owner>));
}

std::shared_ptr<TensorBuffer> get_tensor_buffer(GstBuffer* buffer) {
  if (gst_buffer_n_memory(buffer) != 1) return nullptr;
  GstMemory* memory = gst_buffer_peek_memory(buffer, 0);
  const bool is_sono_memory =
      memory->allocator == get_allocator(true) || memory->allocator == get_allocator(false);
  return is_sono_memory && memory->size == memory->maxsize ? get_tensor(memory) : nullptr;
}

}  // namespace sono
