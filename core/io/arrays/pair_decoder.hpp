// Decodes the samples of the Verasonics modes BS100BW and BS50BW, which alternate between I and -Q.
#pragma once

#include <numeric>
#include <vector>

#include "core/base/fractional_delay.hpp"
#include "core/base/math.hpp"

namespace sono {

class PairDecoder {
 public:
  // Each Q is sampled `q_delay` IQ samples after its I: a quarter of a carrier period.
  explicit PairDecoder(double q_delay) : taps_(make_fractional_delay_taps(q_delay)) {}

  // Reads 2 * sample_count values from `pairs`. `scratch` may be reused between calls on one thread.
  void decode(const float* pairs, int64_t sample_count, Complex* output, std::vector<float>& scratch) const {
    scratch.assign(sample_count + taps_.size(), 0);
    for (int64_t i = 0; i < sample_count; ++i) scratch[i + taps_.size() / 2] = -pairs[2 * i + 1];
    for (int64_t i = 0; i < sample_count; ++i)
      output[i] = {pairs[2 * i], std::inner_product(taps_.begin(), taps_.end(), &scratch[i], 0.F)};
  }

 private:
  std::vector<float> taps_;
};

}  // namespace sono
