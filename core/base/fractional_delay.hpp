// A fractional-delay filter that aligns Q with I, for scanners that sample the two components alternately.
#pragma once

#include <vector>

#include "core/base/math.hpp"

namespace sono {

// Returns a Hann-windowed sinc that interpolates the signal `lag` samples before its centre tap. It has 17
// taps, or 1 if `lag` is 0.
inline std::vector<float> make_fractional_delay_taps(double lag) {
  const int half_width = lag == 0 ? 0 : 8;
  std::vector<float> taps;
  for (int k = -half_width; k <= half_width; ++k) {
    const double x = kPi * (k + lag);
    const double window = std::pow(std::cos(x / (2 * half_width + 2)), 2);
    taps.push_back(static_cast<float>(x == 0 ? 1 : std::sin(x) / x * window));
  }
  return taps;
}

}  // namespace sono
