#include "core/link/clock_mapper.hpp"

#include <algorithm>
#include <cmath>

namespace sono::link {
namespace {

constexpr int64_t kSecond = 1'000'000'000;
constexpr int64_t kWindow = 3 * kSecond;         // a clock that is 500 ppm slow then lags by 1.5 ms
constexpr int64_t kMaxClockJump = 60 * kSecond;  // a larger forward jump means that the clock was set
constexpr int64_t kMinPause = 2 * kSecond;
constexpr int64_t kSlewDivisor = 50;  // the offset slews by at most elapsed time / kSlewDivisor
constexpr int kMaxLateCount = 3;  // one late buffer is jitter; this many mean that the scanner clock stalled

}  // namespace

int64_t ClockMapper::map_time(int64_t scanner_time, int64_t arrival_time, bool is_valid, TimeSource source) {
  const int64_t step = scanner_time - last_scanner_time_;
  const int64_t arrival_step = arrival_time - last_arrival_time_;
  if (step <= 0 || (source == TimeSource::scanner_clock && step > arrival_step + kMaxClockJump))
    has_offset_ = false;
  bool is_lagging = false;
  if (has_offset_) {
    if (is_valid) adjust_offset(scanner_time, arrival_time);
    const bool is_late = scanner_time + offset_ < late_threshold_;
    const bool is_catching_up = arrival_step < step / 10 * 9;
    const bool has_paused =
        source == TimeSource::sequence_numbers && is_valid && arrival_step - step > kMinPause;
    late_count_ = is_late && !is_catching_up ? std::min(late_count_ + 1, kMaxLateCount) : 0;
    is_lagging = late_count_ == kMaxLateCount || (is_late && has_paused);
  }
  if (!has_offset_ || is_lagging) {
    const int64_t offset = std::max({arrival_time, min_time_, late_threshold_}) - scanner_time;
    if (is_lagging && is_valid) total_lag_ += offset - offset_;
    if (!has_offset_) late_count_ = 0;
    has_offset_ = true;
    offset_ = offset;
    candidates_.clear();
  }
  last_scanner_time_ = scanner_time;
  last_arrival_time_ = arrival_time;
  const int64_t time = std::max(scanner_time + offset_, min_time_);
  min_time_ = time + 1;
  return time;
}

void ClockMapper::adjust_offset(int64_t scanner_time, int64_t arrival_time) {
  const Sample sample{arrival_time, arrival_time - scanner_time};
  while (!candidates_.empty() && candidates_.back().offset >= sample.offset) candidates_.pop_back();
  candidates_.push_back(sample);
  while (candidates_.front().arrival_time < arrival_time - kWindow) candidates_.pop_front();

  // The slew limit scales with `elapsed`, so a recording sent faster than real time keeps its spacing.
  const int64_t step = scanner_time - last_scanner_time_;
  const int64_t elapsed_ns = std::clamp<int64_t>(arrival_time - last_arrival_time_, 0, step);
  const int64_t error = candidates_.front().offset - offset_;
  // After a backlog, such as a paused pipeline, the error exceeds 1 s, so the offset slews faster.
  const bool is_catching_up = error < -kSecond && elapsed_ns > step * 9 / 10;
  const int64_t slew_limit = is_catching_up ? elapsed_ns / 2 : elapsed_ns / kSlewDivisor;
  offset_ += std::clamp(error, -slew_limit, slew_limit);
}

void ClockMapper::advance_to(int64_t time) { late_threshold_ = std::max(late_threshold_, time); }

int64_t SequenceClock::get_time(int64_t sequence, double rate) {
  if (rate <= 0) return -1;
  if (origin_.rate == 0 || sequence < origin_.sequence) origin_ = {rate};
  const double elapsed_ns = static_cast<double>(sequence - origin_.sequence) * 1e9 / origin_.rate;
  if (static_cast<double>(origin_.time) + elapsed_ns >= 0x1p61) return -1;
  const int64_t time = origin_.time + std::llround(elapsed_ns);
  if (rate != origin_.rate) origin_ = {rate, sequence, time};
  return time;
}

}  // namespace sono::link
