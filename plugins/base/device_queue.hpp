// A filter's queue on one device, with its transfers. It holds the work of at most two inputs.
#pragma once

#include <array>

#include "plugins/base/transfer.hpp"

namespace sono {

class DeviceQueue {
 public:
  explicit DeviceQueue(Device& device)
      : device_(device),
        transfer_(device),
        end_events_{device.make_event(), device.make_event()},
        queue_(device.make_queue()) {}

  Device& get_device() const { return device_; }
  Transfer& get_transfer() { return transfer_; }
  Queue& get() const { return *queue_; }

  // Waits until the work of at most one input is pending, then calls `enqueue` for the next input.
  void submit(const std::function<void()>& enqueue) {
    end_events_[0]->wait();
    enqueue();
    queue_->record(*end_events_[0]);
    std::swap(end_events_[0], end_events_[1]);
  }

 private:
  Device& device_;
  Transfer transfer_;
  std::array<std::unique_ptr<Event>, 2> end_events_;  // of the last two inputs, older first
  std::unique_ptr<Queue> queue_;  // last: its destructor waits for the work that uses the other members
};

}  // namespace sono
