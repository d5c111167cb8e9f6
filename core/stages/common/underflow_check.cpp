#include "core/stages/common/underflow_check.hpp"

#include "core/base/error.hpp"

namespace sono {

void UnderflowCheck::operator()(Queue& queue, const void* ensemble, int64_t value_count) {
  constexpr float kMinPeak = 1e-16F;  // a value 60 dB below this still has a normal float32 square
  if (has_passed_) return;
  peak_finder_.find(queue, static_cast<const float*>(ensemble), 2 * value_count, 1, peak_.data<float>());
  queue.synchronize();
  const float peak = *peak_.data<float>();
  if (peak > 0 && peak < kMinPeak)
    fail(Fault::format, "the image's peak value is ", peak,
         ", so its squares underflow float32; raise amplify on sonodas by a factor of 1e",
         -std::lround(std::log10(peak)));
  has_passed_ = peak > 0;
}

}  // namespace sono
