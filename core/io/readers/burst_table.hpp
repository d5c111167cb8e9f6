// The bursts of a recording and the time of each frame. Frames within a burst are evenly spaced.
#pragma once

#include "core/io/readers/recording.hpp"

namespace sono {

class BurstTable {
 public:
  // `requested_size` is the ensemble-size property, or 0. `timestamps` is a file path, or empty.
  BurstTable(const Recording::RecordingInfo& info, int64_t requested_size, const std::string& timestamps);

  // Without bursts, all frames belong to burst 0.
  bool has_bursts() const { return frames_per_block_ != kUnbounded; }
  bool has_times() const { return frame_rate_ > 0; }
  double get_frame_rate() const { return frame_rate_; }
  // Mean seconds between the onsets of bursts; 0 if it is unknown.
  double get_mean_period() const { return mean_period_; }
  // The reason why onsets are assumed; empty if they are known.
  const std::string& get_assumption() const { return assumption_; }
  // Nanoseconds since 1970 at time 0; -1 if it is unknown.
  int64_t get_utc_start() const { return utc_start_; }

  int64_t find_burst(int64_t frame) const;
  int64_t get_first_frame(int64_t burst) const;
  int64_t get_burst_size(int64_t burst) const { return get_first_frame(burst + 1) - get_first_frame(burst); }
  int64_t get_max_burst_size() const;
  // Whether a pause, of known or unknown length, precedes this burst.
  bool follows_pause(int64_t burst) const;

  // Times are in nanoseconds.
  int64_t get_frame_time(int64_t frame) const;
  // If `time` is within a pause, returns the first frame after the pause.
  int64_t find_frame(int64_t time) const;

  // The sequence of burst sizes repeats after this number of bursts.
  int64_t get_bursts_per_block() const { return std::ssize(burst_starts_); }

 private:
  static constexpr int64_t kUnbounded = int64_t{1} << 61;

  void init_listed_bursts(const Recording::RecordingInfo& info);
  void init_uniform_bursts(int64_t burst_size);
  void apply_timestamps(const Recording::RecordingInfo& info, int64_t requested_size,
                        const std::string& location);
  void validate_timestamp_spacing(const std::string& location) const;
  double get_burst_duration(int64_t burst) const;
  double get_nominal_onset(int64_t burst) const;
  double get_onset(int64_t burst) const;

  int64_t frame_count_;
  double frame_rate_;
  double mean_period_;

  // Nominally, a block of `frames_per_block_` frames repeats every `block_period_` seconds.
  int64_t frames_per_block_ = kUnbounded;
  double block_period_ = 0;
  std::vector<int64_t> burst_starts_{0};  // first frame of each burst, relative to its block
  std::vector<double> burst_offsets_{0};  // onset of each burst, relative to its block
  // Measured onsets. A burst without one follows the previous burst by the nominal interval.
  std::vector<Recording::Burst> onsets_;

  bool has_listed_pauses_ = false;
  bool has_timestamps_ = false;
  std::string assumption_;
  int64_t utc_start_ = -1;
};

}  // namespace sono
