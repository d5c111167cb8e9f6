// Tracks the onset of each frame of a file, in seconds, in constant memory. A map counts as one frame.
#pragma once

#include "core/model/stream.hpp"

namespace sono {

class FrameTimes {
 public:
  // The longest evenly spaced prefix of the file's frames.
  struct Run {
    double onset = 0, step = 0;
    int64_t count = 0;
    double get_onset(int64_t index) const { return onset + step * static_cast<double>(index); }
  };

  // Returns false if `timing` steps backwards in time, except between overlapping windows.
  bool can_append(const BufferTiming& timing) const;
  void append(const Stream& stream, const BufferTiming& timing);
  // Marks the next buffer's scanner_time as unrelated to the previous buffer's.
  void reset_scanner_clock() { last_timing_.scanner_time = -1; }

  int64_t get_frame_count() const { return frame_count_; }
  bool is_known() const { return is_known_; }
  bool is_regular() const { return is_regular_; }  // all onsets are evenly spaced
  double get_first_onset() const { return run_.onset; }
  double get_period() const { return run_.step; }    // nominal when not regular; 0 when unknown
  double get_duration() const { return duration_; }  // of one frame; 0 when unknown
  int64_t get_utc_start() const { return utc_start_; }
  const Run& get_leading_run() const { return run_; }
  // Returns the onsets of the last buffer's frames that are not in the leading run.
  const std::vector<double>& get_irregular_onsets() const { return irregular_onsets_; }

 private:
  int64_t get_file_time(const BufferTiming& timing) const;
  bool matches_sequence_step(const BufferTiming& timing, int64_t step) const;
  void add_onset(double onset);

  Run run_;
  std::vector<double> irregular_onsets_;
  int64_t frame_count_ = 0, utc_start_ = -1;
  BufferTiming last_timing_;  // of the last timestamped buffer
  int64_t last_time_ = 0;     // file time of that buffer, in nanoseconds
  int64_t window_start_ = 0;  // file time of the first buffer, or of the last backward step
  double buffer_rate_ = 0, duration_ = 0;
  double next_onset_ = 0;  // onset assigned to the next buffer if it has no timestamp
  bool is_known_ = true, is_regular_ = true;
  bool has_full_ensemble_ = false;  // duration_ is fixed by the first full (not partial) ensemble
};

}  // namespace sono
