#include "core/io/writers/frame_times.hpp"

namespace sono {
namespace {

double to_seconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }
double to_period(double rate) { return rate > 0 ? 1 / rate : 0; }

// Times are rounded to nanoseconds, and the rate in caps to a fraction.
bool is_close(double a, double b) { return std::abs(a - b) < 1e-7 + 1e-9 * a; }

}  // namespace

// Frame times step backwards between overlapping windows, but window start times must increase.
bool FrameTimes::can_append(const BufferTiming& timing) const {
  if (timing.time < 0 || last_timing_.time < 0) return true;
  return get_file_time(timing) > (timing.is_discontinuous ? last_time_ : window_start_);
}

// Whether `step` (ns) is within 10% of the nominal time between the two buffers' sequence numbers.
bool FrameTimes::matches_sequence_step(const BufferTiming& timing, int64_t step) const {
  const int64_t sequence_step = timing.sequence - last_timing_.sequence;
  const double expected_step = static_cast<double>(sequence_step) * to_period(buffer_rate_);
  return last_timing_.sequence >= 0 && std::abs(to_seconds(step) - expected_step) < expected_step / 10;
}

// A live source's timestamps follow the pipeline clock and include transport delays, so the step between
// buffers is taken from scanner_time, unless the scanner clock has been set or restarted.
int64_t FrameTimes::get_file_time(const BufferTiming& timing) const {
  constexpr int64_t kMaxTransportDelay = 60'000'000'000;
  if (last_timing_.time < 0) return timing.time;
  const int64_t pipeline_step = timing.time - last_timing_.time;
  if (last_timing_.scanner_time < 0 || timing.scanner_time < 0) return last_time_ + pipeline_step;

  const int64_t scanner_step = timing.scanner_time - last_timing_.scanner_time;
  const int64_t step_difference = std::abs(scanner_step - pipeline_step);
  const bool has_next_sequence = last_timing_.sequence >= 0 && timing.sequence > last_timing_.sequence;
  bool is_same_clock = step_difference < kMaxTransportDelay || matches_sequence_step(timing, scanner_step);
  if (scanner_step <= 0 && pipeline_step > 0) is_same_clock = false;
  if (timing.is_discontinuous && !has_next_sequence) is_same_clock = step_difference < pipeline_step / 10;
  return last_time_ + (is_same_clock ? scanner_step : pipeline_step);
}

void FrameTimes::append(const Stream& stream, const BufferTiming& timing) {
  const int64_t frame_count = stream.size("frame");
  double step = to_period(stream.has_axis("frame") ? stream.acquisition.frame_rate : stream.rate);
  if (step == 0 && frame_count > 1)
    step = to_seconds(std::max<int64_t>(timing.duration, 0)) / static_cast<double>(frame_count);
  if (frame_count_ == 0) {
    run_.step = frame_count == 1 && stream.rate > 0 ? to_period(stream.rate) : step;
    utc_start_ = timing.utc_start;
  }
  if (!has_full_ensemble_)
    duration_ = stream.has_axis("frame") || timing.duration <= 0 ? step : to_seconds(timing.duration);
  has_full_ensemble_ |= stream.nominal_frame_count == 0;
  is_known_ = is_known_ && (timing.time >= 0 || stream.rate > 0) && (frame_count == 1 || step > 0);
  if (timing.time >= 0) {
    const int64_t time = get_file_time(timing);
    // Only buffers of one frame can be parts of overlapping windows.
    if (last_timing_.time < 0 || time <= last_time_ || frame_count > 1) window_start_ = time;
    last_time_ = time;
    last_timing_ = timing;
  }
  buffer_rate_ = stream.rate;
  const double onset = timing.time >= 0 ? to_seconds(last_time_) : next_onset_;
  next_onset_ = onset + to_period(stream.rate);
  irregular_onsets_.clear();
  if (is_known_)
    for (int64_t i = 0; i < frame_count; ++i) add_onset(onset + step * static_cast<double>(i));
  frame_count_ += frame_count;
}

void FrameTimes::add_onset(double onset) {
  if (run_.count == 0) run_.onset = onset;
  if (run_.count == 1 && run_.step == 0) run_.step = onset - run_.onset;
  is_regular_ = is_regular_ && is_close(onset, run_.get_onset(run_.count));
  if (!is_regular_) return irregular_onsets_.push_back(onset);
  ++run_.count;
}

}  // namespace sono
