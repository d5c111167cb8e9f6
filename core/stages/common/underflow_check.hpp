// Rejects images whose squared values underflow float32, which can happen with Field II data.
#pragma once

#include "core/stages/common/peak.hpp"

namespace sono {

class UnderflowCheck {
 public:
  explicit UnderflowCheck(Device& device)
      : peak_finder_(device), peak_(device.allocate(sizeof(float), MemoryLocation::host)) {}

  // Synchronizes `queue` on each call, up to and including the first ensemble with a nonzero value.
  void operator()(Queue& queue, const void* ensemble, int64_t value_count);

 private:
  PeakFinder peak_finder_;
  Memory peak_;
  bool has_passed_ = false;
};

}  // namespace sono
