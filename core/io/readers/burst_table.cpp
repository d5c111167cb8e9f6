#include "core/io/readers/burst_table.hpp"

#include <algorithm>
#include <ranges>

#include "core/base/error.hpp"
#include "core/io/producer.hpp"
#include "core/io/readers/timestamps.hpp"

namespace sono {
namespace {

constexpr double kMaxDurationSeconds = 1e9;
constexpr double kRelativeTolerance = 1e-6;
constexpr const char* kUnknownBlockPause = "the time between its blocks is not recorded";

bool has_multiple_blocks(const Recording::RecordingInfo& info) {
  return info.frames_per_block > 0 && info.frame_count > info.frames_per_block;
}

[[noreturn]] void throw_burst_overlap(int64_t frame_count, double frame_rate, double period) {
  fail(Fault::settings, "a burst of ", frame_count, " frames at ", frame_rate,
       " Hz is longer than its period of ", period, " s; correct frame-rate or ensemble-period");
}

}  // namespace

BurstTable::BurstTable(const Recording::RecordingInfo& info, int64_t requested_size,
                       const std::string& timestamps)
    : frame_count_(info.frame_count),
      frame_rate_(info.frame.acquisition.frame_rate),
      mean_period_(info.frame.acquisition.ensemble_period),
      assumption_(info.timing_assumption) {
  if (!info.frame.has_axis("frame")) {
    onsets_ = info.bursts;
    frame_rate_ = info.frame.rate;
    if (frame_rate_ == 0 && onsets_.size() > 1 && onsets_.back().onset > onsets_[0].onset)
      frame_rate_ = static_cast<double>(onsets_.back().index) / (onsets_.back().onset - onsets_[0].onset);
    mean_period_ = frame_rate_ > 0 ? 1 / frame_rate_ : 0;
    frames_per_block_ = 1;
    block_period_ = mean_period_;
  } else if (!info.burst_starts.empty()) {
    init_listed_bursts(info);
  } else {
    onsets_ = info.bursts;
    if (mean_period_ > 0) {
      init_uniform_bursts(info.ensemble_size > 0 ? info.ensemble_size : requested_size);
    } else if (has_multiple_blocks(info) && info.frames_per_block > 1 && assumption_.empty()) {
      assumption_ = kUnknownBlockPause;
    }
  }
  if (!timestamps.empty()) apply_timestamps(info, requested_size, timestamps);
  if (!has_times()) {
    assumption_.clear();
    return;
  }
  const int64_t last_burst = find_burst(frame_count_);
  const auto tail_frame_count = static_cast<double>(frame_count_ - get_first_frame(last_burst));
  if (!(get_onset(last_burst) + tail_frame_count / frame_rate_ <= kMaxDurationSeconds))
    fail(Fault::settings, "its ", frame_count_,
         " frames would last over 30 years; check frame-rate and ensemble-period");
}

void BurstTable::init_uniform_bursts(int64_t burst_size) {
  if (frame_rate_ == 0) fail(Fault::settings, "the frame rate within bursts is unknown; set frame-rate");
  if (burst_size == 0)
    fail(Fault::settings, "the size of its bursts (period ", mean_period_,
         " s) is unknown; set ensemble-size");
  frames_per_block_ = burst_size;
  block_period_ = mean_period_;
  if (onsets_.empty() && get_burst_duration(0) > mean_period_ * (1 + kRelativeTolerance))
    throw_burst_overlap(burst_size, frame_rate_, mean_period_);
}

void BurstTable::init_listed_bursts(const Recording::RecordingInfo& info) {
  has_listed_pauses_ = true;
  burst_starts_ = info.burst_starts;
  frames_per_block_ = info.frames_per_block > 0 ? info.frames_per_block : info.frame_count;
  burst_offsets_.assign(burst_starts_.size(), 0);
  const bool has_explicit_period = mean_period_ > 0 && !info.has_recorded_pauses;
  if (has_multiple_blocks(info) && info.block_period == 0 && !has_explicit_period && assumption_.empty())
    assumption_ = kUnknownBlockPause;
  if (!has_times()) return;

  const bool has_onsets = info.bursts.size() == burst_starts_.size();
  if (has_onsets) onsets_ = {info.bursts[0]};
  double offset = 0;
  for (size_t i = 0; i < burst_starts_.size(); ++i) {
    burst_offsets_[i] = offset;
    const bool is_last = i + 1 == burst_starts_.size();
    const bool is_recorded = has_onsets && (!is_last || info.block_period > 0);
    double interval = mean_period_;
    if (is_recorded)
      interval = (is_last ? info.bursts[0].onset + info.block_period : info.bursts[i + 1].onset) -
                 info.bursts[i].onset;
    const auto burst = static_cast<int64_t>(i);
    const int64_t burst_size = get_burst_size(burst);
    // A recorded burst may start less than one frame period after the last frame of the previous one.
    const double min_interval = static_cast<double>(is_recorded ? burst_size - 1 : burst_size) / frame_rate_;
    if (interval * (1 + kRelativeTolerance) <= min_interval) {
      if (mean_period_ > 0 && (is_recorded || !has_onsets))
        throw_burst_overlap(burst_size, frame_rate_, interval);
      interval = get_burst_duration(burst);
    }
    offset += interval;
  }
  block_period_ = offset;
}

void BurstTable::apply_timestamps(const Recording::RecordingInfo& info, int64_t requested_size,
                                  const std::string& location) {
  std::vector<double> times = read_timestamps(location);
  const int64_t time_count = std::ssize(times);
  const auto matches_count = [&](int64_t n) { return n > 0 && ceil_div(frame_count_, n) == time_count; };
  if (!has_bursts()) {
    const int64_t sizes[] = {info.frames_per_block, info.ensemble_size, requested_size};
    const auto* match = std::ranges::find_if(sizes, matches_count);
    if (match == std::end(sizes)) match = std::ranges::find_if(sizes, [](int64_t n) { return n > 0; });
    if (match == std::end(sizes))
      fail(Fault::settings, "timestamps=", location, ": the block size is unknown; set ensemble-size");
    frames_per_block_ = *match;
  }
  const int64_t burst_count = find_burst(frame_count_ - 1) + 1;
  const bool is_per_file = time_count != burst_count && matches_count(info.frames_per_block) &&
                           info.frames_per_block % frames_per_block_ == 0;
  if (time_count != burst_count && !is_per_file)
    fail(Fault::settings, "timestamps=", location, " has ", time_count, " times, but the recording has ",
         burst_count, " blocks; provide one onset for each block, including those of missing files");

  // Unix times exceed the range of buffer timestamps, so the first one becomes time 0.
  if (const double origin = times[0]; origin >= kMaxDurationSeconds) {
    utc_start_ = std::llround(origin * 1e6) * 1000;
    for (double& time : times) time -= origin;
  }
  onsets_.clear();
  for (int64_t i = 0; i < time_count; ++i)
    onsets_.push_back({is_per_file ? find_burst(i * info.frames_per_block) : i, times[i]});
  if (time_count > 1) mean_period_ = (times.back() - times[0]) / static_cast<double>(onsets_.back().index);

  if (!has_times() && frames_per_block_ == 1 && time_count > 1) frame_rate_ = 1 / mean_period_;
  if (!has_times())
    fail(Fault::settings, "timestamps=", location, ": the frame rate is unknown; set frame-rate");
  if (!has_listed_pauses_ && !is_per_file) block_period_ = std::max(mean_period_, get_burst_duration(0));
  has_timestamps_ = true;
  // Per-file onsets do not determine the pauses within a file.
  if (!is_per_file || info.timing_assumption.empty()) assumption_.clear();
  validate_timestamp_spacing(location);
}

void BurstTable::validate_timestamp_spacing(const std::string& location) const {
  for (size_t i = 1; i < onsets_.size(); ++i) {
    const int64_t prior_burst = onsets_[i].index - 1;
    const double last_frame_time = get_onset(prior_burst) + get_burst_duration(prior_burst) - 1 / frame_rate_;
    if (onsets_[i].onset <= last_frame_time)
      fail(Fault::settings, "timestamps=", location, ": time ", i + 1, " is ", onsets_[i].onset,
           " s, but the previous block has a frame at ", last_frame_time,
           " s; use times in seconds, and check frame-rate");
  }
}

int64_t BurstTable::find_burst(int64_t frame) const {
  const int64_t index =
      std::ranges::upper_bound(burst_starts_, frame % frames_per_block_) - burst_starts_.begin() - 1;
  return frame / frames_per_block_ * get_bursts_per_block() + index;
}

int64_t BurstTable::get_first_frame(int64_t burst) const {
  return burst / get_bursts_per_block() * frames_per_block_ + burst_starts_[burst % get_bursts_per_block()];
}

int64_t BurstTable::get_max_burst_size() const {
  const auto bursts = std::views::iota(int64_t{0}, get_bursts_per_block());
  return std::ranges::max(std::views::transform(bursts, [&](int64_t i) { return get_burst_size(i); }));
}

bool BurstTable::follows_pause(int64_t burst) const {
  if (burst == 0 || !(has_listed_pauses_ || has_timestamps_)) return false;
  if (!has_times() || !assumption_.empty()) return true;
  const double pause = get_onset(burst) - get_onset(burst - 1) - get_burst_duration(burst - 1);
  return std::abs(pause) * frame_rate_ >= 0.5;
}

double BurstTable::get_burst_duration(int64_t burst) const {
  return static_cast<double>(get_burst_size(burst)) / frame_rate_;
}

double BurstTable::get_nominal_onset(int64_t burst) const {
  const int64_t block = burst / get_bursts_per_block();
  return static_cast<double>(block) * block_period_ + burst_offsets_[burst % get_bursts_per_block()];
}

double BurstTable::get_onset(int64_t burst) const {
  const auto next = std::ranges::upper_bound(onsets_, burst, {}, &Recording::Burst::index);
  const Recording::Burst reference_burst = next == onsets_.begin() ? Recording::Burst{} : *std::prev(next);
  return reference_burst.onset + (get_nominal_onset(burst) - get_nominal_onset(reference_burst.index));
}

int64_t BurstTable::get_frame_time(int64_t frame) const {
  const int64_t burst = find_burst(frame);
  const int64_t offset = FrameClock{frame_rate_}.get_frame_time(frame - get_first_frame(burst));
  return std::llround(get_onset(burst) * 1e9) + offset;
}

int64_t BurstTable::find_frame(int64_t time) const {
  time = std::min(time, get_frame_time(frame_count_));
  const auto bursts = std::views::iota(int64_t{1}, find_burst(frame_count_) + 1);
  const auto has_started = [&](int64_t burst) { return get_frame_time(get_first_frame(burst)) <= time; };
  const auto burst = static_cast<int64_t>(std::ranges::partition_point(bursts, has_started) - bursts.begin());
  const int64_t first_frame = get_first_frame(burst);
  const int64_t elapsed_time = std::max<int64_t>(0, time - get_frame_time(first_frame));
  return first_frame + std::min(get_burst_size(burst), FrameClock{frame_rate_}.get_frame_index(elapsed_time));
}

}  // namespace sono
