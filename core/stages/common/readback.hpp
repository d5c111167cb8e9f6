// Transfers a small record per ensemble to the host without blocking the streaming thread.
#pragma once

#include <array>

#include "core/base/reporter.hpp"
#include "core/device/device.hpp"
#include "core/model/stream.hpp"

namespace sono {

class Readback {
 public:
  using Reader = std::function<void(const BufferTiming&, const void* record, Reporter&)>;

  Readback() = default;  // must be assigned before enqueue() is called
  Readback(Device& device, size_t record_bytes, Reader reader);

  // Calls `fill` with a zero-initialized record in host memory that kernels can access.
  void enqueue(Queue& queue, const BufferTiming& timing, Reporter& reporter,
               const std::function<void(void*)>& fill);
  // poll() passes the completed records to the reader in order; drain() also waits for the pending ones.
  void poll(Reporter& reporter);
  void drain(Reporter& reporter);
  void discard();

 private:
  struct Slot {
    Memory record;
    std::unique_ptr<Event> ready_event;
    BufferTiming timing;
  };

  Slot& get_slot(size_t index) { return slots_[index % slots_.size()]; }
  void read_oldest(Reporter& reporter);

  Reader reader_;
  std::array<Slot, 3> slots_;  // the maximum number of ensembles in flight plus 1, so one slot is always free
  size_t write_count_ = 0, read_count_ = 0;
};

}  // namespace sono
