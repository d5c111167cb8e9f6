// Synchronises a device's queues with another library's CUDA streams.
#pragma once

#include "core/device/device.hpp"

namespace sono {

// `stream` is a cudaStream_t. The job does not block the host, except for `from_all_streams` with a driver
// older than CUDA 12.5.
struct StreamSyncJob {
  enum class Direction {
    to_stream,         // later work on the stream waits for the queue
    from_stream,       // later work on the queue waits for the stream
    from_all_streams,  // later work on the queue waits for all of the process's work on the device
  };
  struct Args {
    Direction direction;
    void* stream = nullptr;
  };
};

// Takes an idle queue from a pool, so that one synchronisation does not inherit the dependencies of another.
class ExternalStreamSync {
 public:
  explicit ExternalStreamSync(Device& device);
  ~ExternalStreamSync();
  ExternalStreamSync(const ExternalStreamSync&) = delete;
  ExternalStreamSync& operator=(const ExternalStreamSync&) = delete;

  Queue& get_queue() const { return *sync_queue_.queue; }
  void signal_stream(void* stream) const { run_plan({Direction::to_stream, stream}); }
  void wait_for_stream(void* stream) const { run_plan({Direction::from_stream, stream}); }
  void wait_for_all_streams() const { run_plan({Direction::from_all_streams}); }

  struct SyncQueue {
    std::unique_ptr<Queue> queue;
    std::unique_ptr<Event> idle_event;
    PlanPtr<StreamSyncJob> plan;
  };

 private:
  using Direction = StreamSyncJob::Direction;

  void run_plan(const StreamSyncJob::Args& args) const { sync_queue_.plan->run(get_queue(), args); }
  Device& device_;
  SyncQueue sync_queue_;
};

}  // namespace sono
