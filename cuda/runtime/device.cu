// The Device implementation for a GPU. It uses CUDA's primary context, so that other libraries can use its
// pointers.
#include <array>
#include <mutex>

#include "core/base/parallel.hpp"
#include "core/device/host_resources.hpp"
#include "cuda/runtime/runtime.cuh"

namespace sono::cuda {
namespace {

struct CudaEvent final : Event {
  CudaEvent() { check_cuda(cudaEventCreateWithFlags(&handle, cudaEventDisableTiming), "creating an event"); }
  ~CudaEvent() override { cudaEventDestroy(handle); }
  void wait() override { check_cuda(cudaEventSynchronize(handle), "running queued work"); }
  bool is_complete() override {
    const cudaError_t status = cudaEventQuery(handle);
    if (status != cudaErrorNotReady) check_cuda(status, "running queued work");
    return status == cudaSuccess;
  }

  cudaEvent_t handle = nullptr;
};

class CudaQueue final : public Queue {
 public:
  explicit CudaQueue(Gpu& gpu) : gpu_(gpu) {
    int max_priority = 0;
    cudaDeviceGetStreamPriorityRange(nullptr, &max_priority);
    check_cuda(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, max_priority),
               "creating a stream");
  }
  ~CudaQueue() override {
    cudaStreamSynchronize(stream_);
    cudaStreamDestroy(stream_);
  }

  void upload(void* destination, const void* source, size_t bytes) override {
    gpu_.counters.uploaded_bytes += bytes;
    cudaPointerAttributes attributes{};
    const cudaStream_t stream = get_cuda_stream(*this);
    check_cuda(cudaPointerGetAttributes(&attributes, source), "querying a host pointer");
    if (attributes.type == cudaMemoryTypeUnregistered && bytes > kStagingBytes)
      return upload_pageable(destination, source, bytes);
    check_cuda(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyHostToDevice, stream), "uploading");
  }
  void download(void* destination, const void* source, size_t bytes) override {
    gpu_.counters.downloaded_bytes += bytes;
    check_cuda(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDeviceToHost, get_cuda_stream(*this)),
               "downloading");
  }
  void copy(void* destination, const void* source, size_t bytes) override {
    check_cuda(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDeviceToDevice, get_cuda_stream(*this)),
               "copying");
  }
  void copy_rows(void* destination, size_t destination_pitch, const void* source, size_t source_pitch,
                 size_t row_bytes, size_t row_count) override {
    check_cuda(cudaMemcpy2DAsync(destination, destination_pitch, source, source_pitch, row_bytes, row_count,
                                 cudaMemcpyDeviceToDevice, get_cuda_stream(*this)),
               "copying");
  }
  void fill_zero(void* destination, size_t bytes) override {
    check_cuda(cudaMemsetAsync(destination, 0, bytes, get_cuda_stream(*this)), "clearing memory");
  }
  void record(Event& event) override {
    check_cuda(cudaEventRecord(static_cast<CudaEvent&>(event).handle, get_cuda_stream(*this)),
               "recording an event");
  }
  void await(Event& event) override {
    if (const auto* cuda_event = dynamic_cast<CudaEvent*>(&event))
      check_cuda(cudaStreamWaitEvent(get_cuda_stream(*this), cuda_event->handle), "ordering streams");
  }
  void synchronize() override { check_cuda(cudaStreamSynchronize(stream_), "running queued work"); }
  void* get_native_handle() override {
    gpu_.select();
    return stream_;
  }

 private:
  static constexpr size_t kStagingBytes = 16 << 20;

  // The driver stages pageable memory on one thread. Here, all threads fill one pinned staging buffer while
  // the uploads of the other staging buffers are in flight.
  void upload_pageable(void* destination, const void* source, size_t bytes) {
    for (size_t offset = 0, chunk_index = 0; offset < bytes; offset += kStagingBytes, ++chunk_index) {
      StagingBuffer& staging = staging_buffers_[chunk_index % staging_buffers_.size()];
      if (!staging.upload_event)
        staging = {gpu_.allocate(kStagingBytes, MemoryLocation::host), gpu_.make_event()};
      const size_t chunk_bytes = std::min(kStagingBytes, bytes - offset);
      staging.upload_event->wait();
      parallel_copy(staging.memory.data(), static_cast<const char*>(source) + offset, chunk_bytes);
      check_cuda(cudaMemcpyAsync(static_cast<char*>(destination) + offset, staging.memory.data(), chunk_bytes,
                                 cudaMemcpyHostToDevice, stream_),
                 "uploading");
      record(*staging.upload_event);
    }
  }

  struct StagingBuffer {
    Memory memory;
    std::unique_ptr<Event> upload_event;
  };

  Gpu& gpu_;
  cudaStream_t stream_ = nullptr;
  std::array<StagingBuffer, 3> staging_buffers_;
};

__global__ void probe_kernel() {}

class CudaDevice final : public Gpu {
 public:
  explicit CudaDevice(int ordinal) {
    index = ordinal;
    const auto check_usable = [](cudaError_t status) {
      if (status != cudaSuccess) fail(Fault::device, cudaGetErrorString(cudaGetLastError()));
    };
    check_usable(cudaSetDevice(index));
    check_usable(cudaGetDeviceProperties(&properties, index));
    int fp32_to_fp64_ratio = 0;
    check_usable(
        cudaDeviceGetAttribute(&fp32_to_fp64_ratio, cudaDevAttrSingleToDoublePrecisionPerfRatio, index));
    has_fast_fp64 = fp32_to_fp64_ratio <= 4;
    cudaFuncAttributes attributes{};
    if (cudaFuncGetAttributes(&attributes, probe_kernel) != cudaSuccess)
      fail(Fault::device, "this build has no code for ", properties.name, " (sm_", get_architecture(),
           "): ", cudaGetErrorString(cudaGetLastError()), "; see the build option gpu_archs");
    compiled_architecture = attributes.ptxVersion;
    if (properties.integrated) register_unified_memory(*this);
  }

  std::string get_name() const override { return concat("cuda:", index); }
  std::string get_model() const override { return properties.name; }
  int get_index() const override { return index; }
  bool has_tensor_cores() const override { return compiled_architecture >= 80; }  // sparse tensor cores
  size_t get_free_bytes() override {
    // On an integrated GPU, cudaMemGetInfo() counts the reclaimable page cache as used.
    if (properties.integrated) return get_unified_free_bytes();
    size_t free_bytes = 0, total_bytes = 0;
    select();
    check_cuda(cudaMemGetInfo(&free_bytes, &total_bytes), "querying free memory");
    return free_bytes;
  }
  std::unique_ptr<Queue> make_queue() override { return std::make_unique<CudaQueue>(select_gpu(*this)); }
  std::unique_ptr<Event> make_event() override {
    select();
    return std::make_unique<CudaEvent>();
  }
  Memory pin(void* data, size_t bytes) override {
    select();
    check_cuda(cudaHostRegister(data, bytes, cudaHostRegisterPortable), "pinning host memory");
    return {data, bytes, [this](void* pointer) {
              cudaSetDevice(index);
              cudaHostUnregister(pointer);
            }};
  }

 private:
  void* allocate_raw(size_t bytes, MemoryLocation location) override {
    void* data = nullptr;
    select();
    const cudaError_t status = location == MemoryLocation::host
                                   ? cudaHostAlloc(&data, bytes, cudaHostAllocPortable)
                                   : cudaMalloc(&data, bytes);
    if (status != cudaErrorMemoryAllocation) check_cuda(status, "allocating memory");
    cudaGetLastError();
    return data;
  }
  void free_raw(void* data, MemoryLocation location) noexcept override {
    cudaSetDevice(index);
    location == MemoryLocation::host ? cudaFreeHost(data) : cudaFree(data);
  }
  const PlanRegistry& get_plan_registry() const override { return cuda::get_gpu_registry(); }
};

}  // namespace

PlanRegistry& get_gpu_registry() {
  static PlanRegistry registry;
  return registry;
}

}  // namespace sono::cuda

sono::Device* sono::sono_cuda_device(int index) {
  static std::mutex mutex;
  static auto* const devices = new std::map<int, Device*>;  // outlives buffers that are freed at exit
  const std::scoped_lock lock(mutex);
  int gpu_count = 0;
  if (cudaGetDeviceCount(&gpu_count) != cudaSuccess)
    fail(Fault::device, "no NVIDIA GPU with a suitable driver was found (",
         cudaGetErrorString(cudaGetLastError()), ")");
  if (index >= gpu_count) return nullptr;
  Device*& device = (*devices)[index];
  if (!device) device = new cuda::CudaDevice(index);
  return device;
}
