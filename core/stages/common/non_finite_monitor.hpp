// Warns about the first input that contains NaN or infinity, and again only after a finite input.
#pragma once

#include <utility>

#include "core/base/error.hpp"
#include "core/stages/common/readback.hpp"

namespace sono {

class NonFiniteMonitor {
 public:
  void update(bool has_non_finite, const BufferTiming& timing, Reporter& reporter) {
    if (std::exchange(was_non_finite_, has_non_finite) || !has_non_finite) return;
    reporter.warn(concat(timing.sequence < 0 ? "an ensemble" : concat("ensemble ", timing.sequence),
                         " contains NaN or infinity; only its output is affected; check the source's data"));
  }

  // Returns a readback that calls update(). Its record is an int, which kernels set for a non-finite value.
  Readback make_readback(Device& device) {
    return {device, sizeof(int), [this](const BufferTiming& timing, const void* flag, Reporter& reporter) {
              update(*static_cast<const int*>(flag) != 0, timing, reporter);
            }};
  }

 private:
  bool was_non_finite_ = false;
};

}  // namespace sono
