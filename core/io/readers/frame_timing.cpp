#include "core/io/readers/frame_timing.hpp"

#include <algorithm>

#include "core/base/error.hpp"
#include "core/base/median.hpp"

namespace sono {
namespace {

using enum FrameInterval::Kind;

constexpr double kRoundingTolerance = 1e-3;  // relative; covers sums of float32 intervals
constexpr double kJitterTolerance = 0.25;    // relative; for measured intervals

bool is_fixed(const FrameInterval& interval) {
  return interval.kind == fixed && interval.seconds > 0 && std::isfinite(interval.seconds);
}

bool is_triggered(const FrameInterval& interval) { return interval.kind == triggered; }

// Removes position-dependent rounding error, so that all files of a series get identical intervals.
double round_to_picoseconds(double duration) { return std::round(duration * 1e12) / 1e12; }

}  // namespace

FrameInterval get_interval(const SequencerTime& begin, const SequencerTime& end) {
  FrameInterval interval{round_to_picoseconds((end.microseconds - begin.microseconds) / 1e6), fixed};
  if (end.unspecified_count != begin.unspecified_count || !is_fixed(interval)) interval.kind = unspecified;
  if (end.trigger_count != begin.trigger_count) interval.kind = triggered;
  return interval;
}

// Returns whether each interval is a pause, and sets frame_rate_ from the others.
std::vector<bool> FrameTiming::find_pauses(std::span<const FrameInterval> intervals) {
  const auto inner_intervals = intervals.first(std::max<size_t>(1, intervals.size() - 1));
  std::vector<double> fixed_intervals;
  for (const FrameInterval& interval : inner_intervals)
    if (is_fixed(interval)) fixed_intervals.push_back(interval.seconds);
  std::vector<bool> pauses;
  if (2 * fixed_intervals.size() < inner_intervals.size()) {
    const bool is_all_triggered = std::ranges::all_of(inner_intervals, is_triggered);
    if (is_all_triggered) rate_warning_ = "each frame waits for a trigger; set frame-rate or timestamps";
    for (const FrameInterval& interval : intervals)
      pauses.push_back(!is_all_triggered && interval.kind != unspecified);
    return pauses;
  }
  // A pause is longer than the frame period, so a shorter interval shows that the times were measured.
  const double median_interval = compute_median(fixed_intervals);
  const bool has_jitter = std::ranges::min(fixed_intervals) < median_interval * (1 - kRoundingTolerance);
  const double tolerance = median_interval * (has_jitter ? kJitterTolerance : kRoundingTolerance);
  double deviation_sum = 0;
  double max_deviation = 0;
  double period_count = 0;
  for (const FrameInterval& interval : intervals) {
    const double deviation = interval.seconds - median_interval;
    pauses.push_back(!is_fixed(interval) || std::abs(deviation) > tolerance);
    if (pauses.back()) continue;
    deviation_sum += deviation;
    max_deviation = std::max(max_deviation, std::abs(deviation));
    ++period_count;
  }
  frame_rate_ = 1 / (median_interval + deviation_sum / period_count);
  if (max_deviation > median_interval * kRoundingTolerance)
    rate_warning_ = concat("frame intervals vary by up to ", max_deviation * 1e6,
                           " us; using the mean rate of ", frame_rate_, " Hz; set frame-rate to override it");
  return pauses;
}

FrameTiming::FrameTiming(std::span<const FrameInterval> intervals) {
  if (intervals.empty()) return;
  const std::vector<bool> pauses = find_pauses(intervals);
  const bool has_inner_pause = std::find(pauses.begin(), pauses.end() - 1, true) != pauses.end() - 1;
  const FrameInterval& last_interval = intervals.back();
  if (!has_inner_pause && (!pauses.back() || last_interval.kind == unspecified)) return;

  std::vector<int64_t> burst_sizes;
  double time = 0;
  for (size_t frame = 0; frame < intervals.size(); ++frame) {
    if (frame == 0 || pauses[frame - 1]) {
      bursts_.push_back({std::ssize(bursts_), time});
      burst_starts_.push_back(static_cast<int64_t>(frame));
      burst_sizes.push_back(0);
    }
    ++burst_sizes.back();
    const FrameInterval& interval = intervals[frame];
    if (is_fixed(interval)) {
      time += interval.seconds;
      continue;
    }
    const double lower_bound = std::isfinite(interval.seconds) ? interval.seconds : 0;
    time += std::max(lower_bound, frame_rate_ > 0 ? 1 / frame_rate_ : 0);
    if (frame + 1 < intervals.size() && (assumption_.empty() || is_triggered(interval)))
      assumption_ = is_triggered(interval) ? "its sequence waits for a trigger between bursts"
                                           : "its sequence does not fix the time between all frames";
  }
  median_burst_size_ = static_cast<int64_t>(compute_median(burst_sizes));
  if (!assumption_.empty()) return;
  if (is_fixed(last_interval)) {
    block_period_ = time;
    ensemble_period_ = round_to_picoseconds(time / static_cast<double>(bursts_.size()));
  } else if (bursts_.size() > 1) {
    ensemble_period_ = round_to_picoseconds(bursts_.back().onset / static_cast<double>(bursts_.size() - 1));
  }
}

void FrameTiming::set_rates(Acquisition& acquisition) const {
  acquisition.frame_rate = frame_rate_;
  acquisition.ensemble_period = ensemble_period_;
}

void FrameTiming::set_bursts(Recording::RecordingInfo& info) const {
  const Acquisition& acquisition = info.frame.acquisition;
  if (!rate_warning_.empty() && acquisition.frame_rate == frame_rate_) info.warnings.push_back(rate_warning_);
  const bool is_period_replaced = acquisition.ensemble_period != ensemble_period_;
  if (burst_starts_.empty() || (is_period_replaced && acquisition.ensemble_period == 0)) return;
  info.burst_starts = burst_starts_;
  if (info.ensemble_size == 0) info.ensemble_size = median_burst_size_;
  if (is_period_replaced) return;
  info.bursts = bursts_;
  info.block_period = block_period_;
  info.has_recorded_pauses = true;
  info.timing_assumption = assumption_;
}

}  // namespace sono
