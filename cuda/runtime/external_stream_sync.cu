// The CUDA plan of StreamSyncJob, which synchronises a queue with another library's streams through an event.
#include <dlfcn.h>

#include "core/device/external_stream_sync.hpp"
#include "cuda/runtime/runtime.cuh"

namespace sono::cuda {
namespace {

// Records all work of the current context in `event`. Returns false with a driver older than CUDA 12.5.
bool record_context_event(cudaEvent_t event) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  static const auto get_current_context = reinterpret_cast<int (*)(void**)>(dlsym(driver, "cuCtxGetCurrent"));
  static const auto record_event =
      reinterpret_cast<int (*)(void*, cudaEvent_t)>(dlsym(driver, "cuCtxRecordEvent"));
  void* context = nullptr;
  return get_current_context && record_event && get_current_context(&context) == 0 &&
         record_event(context, event) == 0;
}

class StreamSyncPlan final : public Plan<StreamSyncJob> {
 public:
  StreamSyncPlan(Device& device, const StreamSyncJob& /*job*/) {
    select_gpu(device);
    check_cuda(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "creating an event");
  }
  ~StreamSyncPlan() override { cudaEventDestroy(event_); }

  void run(Queue& queue, const StreamSyncJob::Args& args) override {
    constexpr const char* kOperation = "synchronising with the caller's stream";
    const cudaStream_t own_stream = get_cuda_stream(queue),
                       peer_stream = static_cast<cudaStream_t>(args.stream);
    const bool is_outgoing = args.direction == StreamSyncJob::Direction::to_stream;
    if (args.direction != StreamSyncJob::Direction::from_all_streams) {
      check_cuda(cudaEventRecord(event_, is_outgoing ? own_stream : peer_stream), kOperation);
    } else if (!record_context_event(event_)) {
      return check_cuda(cudaDeviceSynchronize(), kOperation);
    }
    check_cuda(cudaStreamWaitEvent(is_outgoing ? peer_stream : own_stream, event_), kOperation);
  }

 private:
  cudaEvent_t event_ = nullptr;
};

const bool is_registered = get_gpu_registry().add<StreamSyncJob, StreamSyncPlan>();

}  // namespace
}  // namespace sono::cuda
