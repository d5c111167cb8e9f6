// Computes acquisition times by interpreting a Verasonics Event list, as the hardware sequencer does.
#pragma once

#include "core/io/arrays/mat_file.hpp"
#include "core/io/readers/frame_timing.hpp"

namespace sono::verasonics {

struct ReceiveEvent {
  int64_t receive = 0;   // 1-based index into Receive
  int64_t transmit = 0;  // 1-based index into TX; 0 for none
  SequencerTime time;
};

// One pass over a receive buffer. Receives of mode 1 are omitted, since they accumulate into existing rows.
struct BufferPass {
  std::vector<std::vector<ReceiveEvent>> frames;  // in the order of framenum; none is empty
  SequencerTime start;                            // of the first acquisition
  SequencerTime next_start;                       // of the same acquisition in the next pass
};

// `buffer` is 1-based. `probe_frequency` is in Hz. Without Event, each Receive runs once, in order.
BufferPass run_events(MatFile& settings, const MatStruct& receives, int64_t buffer, double probe_frequency);

}  // namespace sono::verasonics
