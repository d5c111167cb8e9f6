#include "core/device/external_stream_sync.hpp"

#include <algorithm>
#include <mutex>

#include "core/base/error.hpp"

namespace sono {
namespace {

constexpr size_t kMaxQueueCount = 16;  // with this many busy queues, the oldest is reused

struct QueuePool {
  std::mutex mutex;
  std::map<Device*, std::vector<ExternalStreamSync::SyncQueue>> queues_by_device;
};

QueuePool& get_queue_pool() {
  static auto* const pool = new QueuePool;  // outlives tensors that are freed at exit
  return *pool;
}

struct CpuStreamSyncPlan final : Plan<StreamSyncJob> {
  CpuStreamSyncPlan(Device& /*device*/, const StreamSyncJob& /*job*/) {}
  void run(Queue& queue, const StreamSyncJob::Args& /*args*/) override { queue.synchronize(); }
};

const bool is_registered = get_cpu_registry().add<StreamSyncJob, CpuStreamSyncPlan>();

}  // namespace

ExternalStreamSync::ExternalStreamSync(Device& device) : device_(device) {
  const std::scoped_lock lock(get_queue_pool().mutex);
  auto& free_queues = get_queue_pool().queues_by_device[&device];
  auto it = std::ranges::find_if(free_queues, &Event::is_complete, &SyncQueue::idle_event);
  if (it == free_queues.end() && free_queues.size() >= kMaxQueueCount) it = free_queues.begin();
  if (it == free_queues.end()) {
    sync_queue_ = {device.make_queue(), device.make_event(), device.make_plan(StreamSyncJob{})};
  } else {
    sync_queue_ = std::move(*it);
    free_queues.erase(it);
  }
}

ExternalStreamSync::~ExternalStreamSync() {
  try {
    sync_queue_.queue->record(*sync_queue_.idle_event);
  } catch (const Error&) {  // the device has failed; the next operation on it reports the error
    return;
  }
  const std::scoped_lock lock(get_queue_pool().mutex);
  get_queue_pool().queues_by_device[&device_].push_back(std::move(sync_queue_));
}

}  // namespace sono
