// Derives a frame rate and bursts from the intervals between a recording's frames.
#pragma once

#include <span>

#include "core/io/readers/recording.hpp"

namespace sono {

struct FrameInterval {
  enum class Kind {
    fixed,
    unspecified,  // the sequence sets no time; `seconds` is a lower bound
    triggered,    // the sequence waits for an external event; `seconds` is a lower bound
  };

  double seconds = 0;
  Kind kind = Kind::unspecified;
};

// A point in a scanner's sequence. The counts are cumulative, so the difference of two values counts the
// triggers and unspecified intervals between them.
struct SequencerTime {
  double microseconds = 0;  // waits of unknown length count as 0
  int64_t trigger_count = 0;
  int64_t unspecified_count = 0;  // of intervals that the sequence does not set
};

FrameInterval get_interval(const SequencerTime& begin, const SequencerTime& end);

class FrameTiming {
 public:
  // `intervals` has the time from each frame to the next. The last one leads to the next file of a series.
  explicit FrameTiming(std::span<const FrameInterval> intervals);

  // Sets frame_rate and ensemble_period, before RecordingOverrides is applied.
  void set_rates(Acquisition& acquisition) const;
  // Sets the burst fields of `info`, and info.ensemble_size if it is 0. The recorded onsets are omitted if
  // the user has overridden ensemble_period.
  void set_bursts(Recording::RecordingInfo& info) const;

 private:
  std::vector<bool> find_pauses(std::span<const FrameInterval> intervals);

  double frame_rate_ = 0;
  double ensemble_period_ = 0;
  double block_period_ = 0;
  int64_t median_burst_size_ = 0;
  std::vector<int64_t> burst_starts_;
  std::vector<Recording::Burst> bursts_;
  std::string assumption_;
  std::string rate_warning_;
};

}  // namespace sono
