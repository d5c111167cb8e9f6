#include "core/stages/common/readback.hpp"

#include <cstring>
#include <utility>

namespace sono {

Readback::Readback(Device& device, size_t record_bytes, Reader reader) : reader_(std::move(reader)) {
  for (Slot& slot : slots_) slot = {device.allocate(record_bytes, MemoryLocation::host), device.make_event()};
}

void Readback::enqueue(Queue& queue, const BufferTiming& timing, Reporter& reporter,
                       const std::function<void(void*)>& fill) {
  if (write_count_ - read_count_ == slots_.size()) read_oldest(reporter);
  Slot& slot = get_slot(write_count_);
  std::memset(slot.record.data(), 0, slot.record.bytes());
  fill(slot.record.data());
  queue.record(*slot.ready_event);
  slot.timing = timing;
  ++write_count_;
}

void Readback::poll(Reporter& reporter) {
  while (read_count_ < write_count_ && get_slot(read_count_).ready_event->is_complete())
    read_oldest(reporter);
}

void Readback::drain(Reporter& reporter) {
  while (read_count_ < write_count_) read_oldest(reporter);
}

void Readback::discard() {
  while (read_count_ < write_count_) get_slot(read_count_++).ready_event->wait();
}

void Readback::read_oldest(Reporter& reporter) {
  const Slot& oldest_slot = get_slot(read_count_++);
  oldest_slot.ready_event->wait();
  reader_(oldest_slot.timing, oldest_slot.record.data(), reporter);
}

}  // namespace sono
