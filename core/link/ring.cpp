#include "core/link/ring.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstring>

#include "core/base/error.hpp"
#include "core/link/wire.h"

namespace sono::link {

Ring::Ring(Stream stream, int slot_count, std::shared_ptr<const EventFd> wakeup)
    : stream_(std::move(stream)),
      buffer_bytes_(stream_.bytes()),
      slot_count_(slot_count),
      wakeup_(std::move(wakeup)) {
  const size_t total_bytes = sono_get_slot_pitch(buffer_bytes_) * slot_count;
  const auto check_result = [&](bool is_ok) {
    if (!is_ok)
      fail(Fault::memory, "cannot make a ring of ", format_bytes(total_bytes), ": ", std::strerror(errno),
           "; send smaller buffers, or set fewer slots");
  };
  errno = ENOMEM;
  check_result(total_bytes <= get_cpu_device().get_free_bytes() / 2);
  file_ = UniqueFd(memfd_create("sono-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  check_result(file_ && fchmod(file_.get(), S_IRUSR | S_IWUSR) == 0 &&
               ftruncate(file_.get(), static_cast<off_t>(total_bytes)) == 0 &&
               fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0);
  void* data = mmap(nullptr, total_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file_.get(), 0);
  check_result(data != MAP_FAILED);
  MemoryCounters& counters = get_cpu_device().counters;
  const auto byte_count = static_cast<int64_t>(total_bytes);
  ++counters.allocation_count;
  counters.allocated_bytes += byte_count;
  memory_ = {data, total_bytes, [&counters, byte_count](void* address) {
               munmap(address, byte_count);
               counters.allocated_bytes -= byte_count;
             }};
  freed_slots_.reserve(slot_count);
}

char* Ring::get_slot(int index) const {
  return memory_.data<char>() + index * sono_get_slot_pitch(buffer_bytes_);
}

void Ring::pin(Device& device) {
  if (!std::exchange(has_tried_pin_, true)) pinned_memory_ = device.pin(memory_.data(), memory_.bytes());
}

std::shared_ptr<void> Ring::lease_slot(int slot, int64_t sequence) {
  return {get_slot(slot), [ring = shared_from_this(), slot, sequence](void*) {
            const std::scoped_lock lock(ring->mutex_);
            ring->freed_slots_.push_back({slot, sequence});
            ring->wakeup_->notify();
          }};
}

std::vector<Ring::FreedSlot> Ring::take_freed_slots() {
  const std::scoped_lock lock(mutex_);
  std::vector<FreedSlot> freed_slots = freed_slots_;
  freed_slots_.clear();  // retains the capacity, so that freeing a slot never allocates
  return freed_slots;
}

}  // namespace sono::link
