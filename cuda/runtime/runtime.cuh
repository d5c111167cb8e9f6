// Utilities for the host code of kernels: error checks, the Gpu device type, and kernel launches.
#pragma once

#include <cuda_runtime.h>

#include "core/base/error.hpp"
#include "core/base/math.hpp"
#include "core/device/device.hpp"

namespace sono::cuda {

constexpr unsigned kAllLanes = ~0U;

[[noreturn]] inline void throw_out_of_memory(const char* operation) {
  fail(Fault::memory, "not enough memory on the GPU while ", operation,
       "; use a smaller grid, or free GPU memory");
}

inline void check_cuda(cudaError_t status, const char* operation) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  if (status == cudaErrorMemoryAllocation) throw_out_of_memory(operation);
  fail(Fault::device, "the GPU failed while ", operation, ": ", cudaGetErrorString(status),
       "; check the GPU and its driver, or set device=cpu");
}

struct Gpu : Device {
  int index = 0;
  cudaDeviceProp properties{};
  bool has_fast_fp64 = false;
  int compiled_architecture = 0;  // the virtual architecture of the loaded kernels

  int get_architecture() const { return 10 * properties.major + properties.minor; }  // 90 for sm_90
  int get_sm_count() const { return properties.multiProcessorCount; }
  // Makes this GPU the calling thread's current device.
  void select() const { check_cuda(cudaSetDevice(index), "selecting the device"); }
};

inline Gpu& select_gpu(Device& device) {
  auto& gpu = static_cast<Gpu&>(device);
  gpu.select();
  return gpu;
}

// Also selects the queue's GPU.
inline cudaStream_t get_cuda_stream(Queue& queue) {
  return static_cast<cudaStream_t>(queue.get_native_handle());
}

PlanRegistry& get_gpu_registry();

struct LaunchShape {
  dim3 grid, block;
  size_t shared_bytes = 0;
  // Set this for a long kernel: other streams' blocks are then scheduled first, so later stages do not stall.
  bool is_low_priority = false;
  unsigned cluster_size = 0;  // blocks per cluster; 0 for no clusters
};

inline unsigned blocks_for(int64_t item_count, int64_t items_per_block) {
  const int64_t block_count = ceil_div(item_count, items_per_block);
  if (block_count > INT32_MAX)
    fail(Fault::memory, "the job is too large for one launch; use a smaller grid or ensemble-size");
  return static_cast<unsigned>(block_count);
}

template <class... Parameters, class... Arguments>
void launch(Queue& queue, void (*kernel)(Parameters...), LaunchShape shape, Arguments... arguments) {
  const cudaStream_t stream = get_cuda_stream(queue);
  // Always set the maximum, because other threads may launch the same kernel with another size.
  if (shape.shared_bytes > 8 << 10) {
    int device = 0, max_shared_bytes = 0;
    cudaFuncAttributes attributes{};
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&max_shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
    check_cuda(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
    check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    max_shared_bytes - static_cast<int>(attributes.sharedSizeBytes)),
               "reserving shared memory");
  }
  cudaLaunchAttribute options[2] = {};
  unsigned option_count = 0;
  // The priority value stays 0, the lowest; queues have the highest priority.
  if (shape.is_low_priority) options[option_count++].id = cudaLaunchAttributePriority;
  if (shape.cluster_size) {
    options[option_count].id = cudaLaunchAttributeClusterDimension;
    options[option_count++].val.clusterDim = {shape.cluster_size, 1, 1};
  }
  const cudaLaunchConfig_t config{shape.grid, shape.block, shape.shared_bytes, stream, options, option_count};
  check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

// Returns the index of the calling thread in a one-dimensional grid.
__device__ inline int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

template <class T>
__device__ T warp_sum(T value) {
  for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

__device__ inline float warp_max(float value) {
  for (int step = 16; step > 0; step /= 2) value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, step));
  return value;
}

template <class Body>
__global__ void for_each_kernel(int64_t count, Body body) {
  if (const int64_t index = thread_index(); index < count) body(index);
}

// Calls body(index) on one thread for each index. `body` is a functor with a SONO_HD operator().
template <class Body>
void for_each(Queue& queue, int64_t count, const Body& body) {
  constexpr int kThreadCount = 256;
  if (count > 0)
    launch(queue, for_each_kernel<Body>, {blocks_for(count, kThreadCount), kThreadCount}, count, body);
}

}  // namespace sono::cuda
