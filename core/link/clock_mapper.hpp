// Maps scanner timestamps to the pipeline clock. All times are in nanoseconds.
//
// Transport delay is never negative, so the minimum arrival_time - scanner_time of the last 3 s estimates
// the clock offset. The applied offset slews towards that estimate, which tracks drift and rejects jitter.
#pragma once

#include <cstdint>
#include <deque>

namespace sono::link {

enum class TimeSource {
  scanner_clock,     // a step that exceeds the elapsed time by 60 s means that the clock was set
  sender_timeline,   // timestamps of another pipeline; every forward step is real
  sequence_numbers,  // a SequenceClock; an arrival interval 2 s longer than the period means a pause
};

class ClockMapper {
 public:
  // `arrival_time` is an upper bound on the first frame's acquisition time, on the pipeline clock. It adjusts
  // the offset only if `is_valid`. Results are strictly increasing. A buffer delayed in transport keeps its
  // mapped time, which may precede the time passed to advance_to(). The offset jumps after kMaxLateCount
  // consecutive late buffers whose delay is not decreasing.
  int64_t map_time(int64_t scanner_time, int64_t arrival_time, bool is_valid,
                   TimeSource source = TimeSource::scanner_clock);

  // From this call on, a buffer whose mapped time is before `time` counts as late.
  void advance_to(int64_t time);
  // Call when the scanner clock or the pipeline clock has been replaced.
  void reset_offset() { has_offset_ = false; }
  // Returns the sum of the offset jumps caused by late buffers with `is_valid` set.
  int64_t get_total_lag() const { return total_lag_; }

 private:
  struct Sample {
    int64_t arrival_time, offset;
  };

  void adjust_offset(int64_t scanner_time, int64_t arrival_time);

  bool has_offset_ = false;
  int64_t offset_ = 0, min_time_ = 0;
  int64_t late_threshold_ = 0, total_lag_ = 0;
  int64_t last_scanner_time_ = 0, last_arrival_time_ = 0;
  int late_count_ = 0;             // consecutive late buffers whose delay did not decrease
  std::deque<Sample> candidates_;  // sliding-window minimum queue, in ascending order of offset
};

// Derives timestamps for a producer that sends none: each sequence number advances the time by 1 / rate.
class SequenceClock {
 public:
  // `rate` is in buffers per second and applies from `sequence` on. Returns -1 if rate <= 0, or on overflow.
  int64_t get_time(int64_t sequence, double rate);

 private:
  // The first buffer at the current `rate`.
  struct {
    double rate = 0;
    int64_t sequence = 0, time = 0;
  } origin_;
};

}  // namespace sono::link
