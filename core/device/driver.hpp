// Queries the NVIDIA driver for a GPU, without loading the CUDA toolkit's libraries.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace sono {

struct DriverStatus {
  bool is_gpu_present = false;       // true even if it is unusable, in which case a CPU fallback warns
  std::optional<std::string> error;  // the reason why the driver provides no GPU
};

// The result of the first call is cached, as the driver caches that of cuInit().
const DriverStatus& get_driver_status();

// Returns true if the file system under `root_directory` has the device node of an NVIDIA GPU.
bool has_nvidia_device_node(const std::filesystem::path& root_directory = "/");

}  // namespace sono
