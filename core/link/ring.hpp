// A ring of buffer slots for one stream description, in memory that a producer can also map.
//
// The memory is an anonymous memfd: only a process that receives its descriptor can map it, and it is freed
// when the last such process exits. Its size is sealed, so neither side can cause SIGBUS in the other.
#pragma once

#include <mutex>

#include "core/device/device.hpp"
#include "core/link/socket.hpp"
#include "core/model/stream.hpp"

namespace sono::link {

class Ring : public std::enable_shared_from_this<Ring> {
 public:
  struct FreedSlot {
    int slot;
    int64_t sequence;
  };

  // `wakeup` is notified when a slot is freed. A Ring must be created with std::make_shared.
  Ring(Stream stream, int slot_count, std::shared_ptr<const EventFd> wakeup);

  const Stream& get_stream() const { return stream_; }
  size_t get_buffer_bytes() const { return buffer_bytes_; }
  int get_slot_count() const { return slot_count_; }
  int get_descriptor() const { return file_.get(); }
  char* get_slot(int index) const;

  // Page-locks the memory for `device`. Only the first call has an effect.
  void pin(Device& device);

  // Returns the memory of `slot`. The pointer keeps the ring alive; releasing its last copy frees the slot.
  std::shared_ptr<void> lease_slot(int slot, int64_t sequence);
  std::vector<FreedSlot> take_freed_slots();

 private:
  Stream stream_;
  size_t buffer_bytes_;
  int slot_count_;
  std::shared_ptr<const EventFd> wakeup_;
  UniqueFd file_;
  Memory memory_, pinned_memory_;
  bool has_tried_pin_ = false;
  std::mutex mutex_;
  std::vector<FreedSlot> freed_slots_;
};

}  // namespace sono::link
