#include "core/model/continuity.hpp"

#include <algorithm>
#include <utility>

namespace sono {

bool is_burst_mode(const Stream& stream) {
  const Acquisition& acquisition = stream.acquisition;
  const double frames_per_period = acquisition.ensemble_period * acquisition.frame_rate;
  return acquisition.ensemble_period > 0 &&
         std::abs(frames_per_period - static_cast<double>(get_nominal_frame_count(stream))) >= 0.5;
}

// The scanner clock was reset or replaced if it or the sequence number decreases, or if it advances by much
// more than the timestamps do.
int64_t get_elapsed_time(const BufferTiming& earlier, const BufferTiming& later) {
  constexpr int64_t kMaxClockStep = 60'000'000'000;
  const bool has_timestamps = earlier.time >= 0 && later.time >= 0;
  const int64_t timestamp_step = has_timestamps ? later.time - earlier.time : 0;
  if (earlier.scanner_time < 0 || later.scanner_time < earlier.scanner_time) return timestamp_step;
  const int64_t scanner_step = later.scanner_time - earlier.scanner_time;
  const bool has_restarted = later.is_discontinuous && later.sequence <= earlier.sequence;
  const bool has_stepped = has_timestamps && scanner_step - timestamp_step > kMaxClockStep;
  return has_restarted || has_stepped || scanner_step == 0 ? timestamp_step : scanner_step;
}

BufferBoundary ContinuityTracker::classify_boundary(const BufferTiming& timing, int64_t frame_count) {
  const BufferTiming last_timing = std::exchange(last_timing_, timing);
  const auto last_frame_count = static_cast<double>(std::exchange(last_frame_count_, frame_count));
  if (last_frame_count == 0 || timing.is_discontinuous) return BufferBoundary::gap;
  if (last_timing.sequence >= 0 && timing.sequence > last_timing.sequence + 1) return BufferBoundary::gap;
  if (is_burst_mode_) return BufferBoundary::pause;
  if (last_timing.time < 0 || timing.time < 0 || frame_rate_ == 0) return BufferBoundary::contiguous;
  // A tolerance of half a buffer allows for timestamp jitter and still detects one dropped buffer.
  const double elapsed_seconds = static_cast<double>(get_elapsed_time(last_timing, timing)) * 1e-9;
  const double frame_error = std::abs(elapsed_seconds * frame_rate_ - last_frame_count);
  return frame_error > last_frame_count / 2 ? BufferBoundary::gap : BufferBoundary::contiguous;
}

double get_frame_period(const Acquisition& acquisition, const BufferTiming& timing, int64_t frame_count) {
  return acquisition.frame_rate > 0 ? 1e9 / acquisition.frame_rate
                                    : static_cast<double>(timing.duration) / static_cast<double>(frame_count);
}

BufferTiming slice_timing(BufferTiming timing, double period, int64_t first_frame, int64_t frame_count) {
  const auto get_time_offset = [&](int64_t n) { return std::llround(period * static_cast<double>(n)); };
  for (int64_t* time : {&timing.time, &timing.scanner_time})
    if (*time >= 0 && first_frame > 0) *time = period > 0 ? *time + get_time_offset(first_frame) : -1;
  timing.duration =
      period > 0 ? get_time_offset(first_frame + frame_count) - get_time_offset(first_frame) : -1;
  return timing;
}

bool differ_only_in_length(const Stream& a, const Stream& b) {
  Stream resized_stream = resize_frames(a, get_frame_count(b));
  resized_stream.rate = b.rate;
  resized_stream.nominal_frame_count = b.nominal_frame_count;
  return std::max(a.nominal_frame_count, b.nominal_frame_count) > 0 &&
         get_nominal_frame_count(a) == get_nominal_frame_count(b) && resized_stream == b;
}

}  // namespace sono
