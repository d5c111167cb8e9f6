// Reads the parameters of one sequence in one receive buffer from the structs of a Verasonics workspace.
#pragma once

#include "core/io/readers/recording_overrides.hpp"
#include "core/io/readers/verasonics_events.hpp"

namespace sono::verasonics {

// The position of one acquisition in the receive buffer.
struct RecordLocation {
  int64_t buffer_frame;  // within its cycle
  int64_t first_row;
};

// The acquisitions repeat with a cycle of one frame of the buffer, or of several if its frames differ.
struct Sequence {
  PartialAcquisition acquisition;
  int64_t buffer_frames_per_cycle = 1;
  std::vector<RecordLocation> records;  // of one cycle: [frame][transmit]
  int64_t row_count = 0;                // of one acquisition
  double q_delay = 0;                   // IQ samples from an I to its Q; 0 for RF

  std::vector<std::vector<SequencerTime>> times;  // of one pass over the buffer: [cycle][record]
  SequencerTime pass_duration;

  std::vector<std::string> summaries;  // of all sequences in the buffer
  std::vector<std::string> warnings;
  std::vector<std::string> unused_fields;

  // The interval after each frame of `cycle_count` consecutive cycles, starting at `first_cycle`.
  std::vector<FrameInterval> list_frame_intervals(int64_t transmit_count, int64_t first_cycle,
                                                  int64_t cycle_count) const;
};

// `buffer` is the 1-based buffer number. `column_count` is its number of channels, or 0 if unknown.
Sequence read_sequence(MatFile& settings, const MatStruct& receives, int64_t buffer, int64_t column_count,
                       const RecordingOverrides& overrides);

}  // namespace sono::verasonics
