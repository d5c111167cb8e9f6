#include "core/device/driver.hpp"

#include <dlfcn.h>

#include "core/base/error.hpp"

namespace sono {
namespace {

// Values of CUresult.
constexpr int kSuccess = 0;
constexpr int kStubLibrary = 34;
constexpr int kNoDevice = 100;

DriverStatus query_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  const auto cu_init = reinterpret_cast<int (*)(unsigned)>(library ? dlsym(library, "cuInit") : nullptr);
  if (!cu_init) {
    const std::string cause = dlerror();
    return {has_nvidia_device_node(), concat("the NVIDIA driver cannot be loaded (", cause, ")")};
  }
  const int result = cu_init(0);
  if (result == kSuccess) return {.is_gpu_present = true};
  const char* description = nullptr;
  if (const auto get_error_string =
          reinterpret_cast<int (*)(int, const char**)>(dlsym(library, "cuGetErrorString")))
    get_error_string(result, &description);
  return {has_nvidia_device_node() || (result != kNoDevice && result != kStubLibrary),
          concat("the NVIDIA driver offers no GPU (cuInit returned ", result, ": ",
                 description ? description : "unknown error", ")")};
}

}  // namespace

const DriverStatus& get_driver_status() {
  static const auto* const status = new DriverStatus(query_driver());
  return *status;
}

// WSL2 has /dev/dxg for GPUs of any vendor, but mounts libcuda.so.1 only for an NVIDIA GPU.
bool has_nvidia_device_node(const std::filesystem::path& root_directory) {
  const auto has_file = [&](const char* path) {
    std::error_code ignored_error;
    return std::filesystem::exists(root_directory / path, ignored_error);
  };
  return has_file("dev/nvidiactl") || (has_file("dev/dxg") && has_file("usr/lib/wsl/lib/libcuda.so.1"));
}

}  // namespace sono
