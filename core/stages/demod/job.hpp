// The job that demodulates RF to IQ.
#pragma once

#include "core/stages/common/channel_view.hpp"
#include "core/stages/stage.hpp"

namespace sono {

// The input is RF; the output is complex64 [frame][transmit][channel][sample]. With a zero-padded record,
//   out[m] = rotation[transmit][m] * sum over k of taps[k] * in[m * decimation + k - centre]
struct DemodJob {
  using Args = TransformArgs;

  ChannelView input;
  int decimation = 1, sample_count = 1;  // `sample_count` is per output record
  int centre = 0;
  std::vector<Complex> taps;
  std::vector<Complex> rotation;
};

}  // namespace sono
