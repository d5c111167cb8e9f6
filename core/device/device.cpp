#include "core/device/device.hpp"

#include <dlfcn.h>

#include <charconv>
#include <ranges>

#include "core/base/error.hpp"
#include "core/device/driver.hpp"
#include "core/device/host_resources.hpp"

namespace sono {
namespace {

constexpr const char* kMemoryHint = "; use a smaller grid or ensemble-size, or a device with more memory";

Device* open_gpu(int index) {
  static std::string error_message;
  static const auto entry_point = [] {
    void* module = dlopen("libsono-cuda.so", RTLD_NOW | RTLD_LOCAL);
    void* symbol = module ? dlsym(module, "sono_cuda_device") : nullptr;
    if (!symbol) error_message = dlerror();
    return reinterpret_cast<decltype(&sono_cuda_device)>(symbol);
  }();
  if (!entry_point)
    fail(Fault::device, "gst-sono was built without CUDA, or CUDA's libraries are missing (", error_message,
         ")");
  return entry_point(index);
}

}  // namespace

std::unique_ptr<PlanBase> PlanRegistry::make_plan(std::type_index type, Device& device,
                                                  const void* job) const {
  const auto it = factories_.find(type);
  if (it == factories_.end())
    fail(Fault::device, device.get_name(), " has no kernel for ", type.name(), "; choose another device");
  return it->second(device, job);
}

std::vector<std::string> PlanRegistry::get_job_names() const {
  return factories_ | std::views::keys | std::views::transform(&std::type_index::name) |
         std::ranges::to<std::vector<std::string>>();
}

void Device::check_free_memory(size_t bytes) {
  if (const size_t free_bytes = get_free_bytes(); bytes > free_bytes)
    fail(Fault::memory, "not enough memory on ", get_name(), ": requested ", format_bytes(bytes),
         ", but only ", format_bytes(free_bytes), " are free", kMemoryHint);
}

Memory Device::allocate(size_t bytes, MemoryLocation location) {
  if (bytes == 0) return {};
  constexpr size_t kMinCheckedBytes = 64 << 20;
  if (bytes > kMinCheckedBytes)
    (location == MemoryLocation::host ? get_cpu_device() : *this).check_free_memory(bytes);
  void* data = allocate_raw(bytes, location);
  if (!data)
    fail(Fault::memory, "not enough memory on ", get_name(), " to allocate ", format_bytes(bytes),
         kMemoryHint);
  const auto signed_bytes = static_cast<int64_t>(bytes);
  ++counters.allocation_count;
  counters.allocated_bytes += signed_bytes;
  const bool is_gpu_host_memory = is_gpu() && (location == MemoryLocation::host || has_unified_memory(*this));
  const int64_t host_bytes = is_gpu_host_memory ? signed_bytes : 0;
  add_gpu_host_bytes(host_bytes);
  return {data, bytes, [this, location, signed_bytes, host_bytes](void* pointer) {
            free_raw(pointer, location);
            counters.allocated_bytes -= signed_bytes;
            add_gpu_host_bytes(-host_bytes);
          }};
}

Memory Device::upload_table(const void* data, size_t bytes) {
  Memory memory = allocate(bytes);
  if (bytes == 0) return memory;
  const auto queue = make_queue();
  queue->upload(memory.data(), data, bytes);
  queue->synchronize();
  return memory;
}

Device& get_device(std::string_view name) {
  if (name == "cpu") return get_cpu_device();
  int index = name == "cuda" ? 0 : -1;
  if (name.starts_with("cuda:") && std::from_chars(name.begin() + 5, name.end(), index).ptr != name.end())
    index = -1;
  if (index < 0) fail(Fault::settings, "device=", name, " is unknown; use auto, cpu, cuda or cuda:N");
  std::string error_message = "there is no such GPU";
  try {
    if (Device* device = open_gpu(index)) return *device;
  } catch (const Error& error) {
    error_message = error.what();
  }
  fail(Fault::device, "device=", name, " cannot be used: ", error_message, "; set device=cpu or device=auto");
}

Device* find_device(std::string_view name) {
  if (name.empty() || (name != "cpu" && get_driver_status().error)) return nullptr;
  try {
    return &get_device(name);
  } catch (const Error&) {
    return nullptr;
  }
}

Device& get_default_device(std::string& warning) {
  constexpr int kMaxGpuCount = 16;
  // The CUDA module maps cuBLAS and cuSOLVER, hundreds of megabytes, so the driver is queried first.
  const DriverStatus& driver = get_driver_status();
  std::optional<std::string> first_error = driver.error;
  for (int index = 0; !driver.error && index < kMaxGpuCount; ++index) {
    try {
      Device* device = open_gpu(index);
      if (!device) break;
      warning.clear();
      return *device;
    } catch (const Error& error) {
      if (!first_error) first_error = error.what();
    }
  }
  if (driver.is_gpu_present && first_error)
    warning = concat("running on the CPU, because the GPU cannot be used: ", *first_error);
  return get_cpu_device();
}

}  // namespace sono
