// The job that reorders channel data for the beamformer.
#pragma once

#include "core/model/reordered_layout.hpp"
#include "core/stages/common/channel_view.hpp"
#include "core/stages/stage.hpp"

namespace sono {

// The input is IQ. A plan must write all of `layout`, including the header and padding, because output
// buffers are reused. For fp16 storage, a power-of-two gain scales the largest finite magnitude to
// [2^14, 2^15).
struct ReorderJob {
  using Args = TransformArgs;

  ChannelView input;
  bool conjugate = false;
  ReorderedLayout layout;
  float max_magnitude = 0;  // if nonzero, an upper bound that a plan may use instead of measuring the peak
};

}  // namespace sono
