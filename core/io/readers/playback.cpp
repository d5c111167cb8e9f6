#include "core/io/readers/playback.hpp"

#include <algorithm>
#include <utility>

#include "core/device/device.hpp"
#include "core/io/readers/channel_check.hpp"
#include "core/io/readers/coded_transmits.hpp"
#include "core/model/continuity.hpp"

namespace sono {

int64_t Playback::Settings::compute_end_frame(int64_t stored_frame_count) const {
  if (first_frame >= stored_frame_count)
    fail(Fault::settings, "first-frame=", first_frame, " is out of range; valid indices are 0 to ",
         stored_frame_count - 1);
  return frame_count > 0 ? std::min(stored_frame_count, first_frame + frame_count) : stored_frame_count;
}

Playback::Playback(const Settings& settings)
    : recording_(open_recording(settings)),
      stored_acquisition_(get_info().frame.acquisition),
      bursts_(get_info(), settings.ensemble_size, settings.timestamps),
      is_looping_(settings.loop),
      location_(settings.location),
      first_frame_(settings.first_frame) {
  if (settings.sequence > 1 && get_info().sequences.empty())
    fail(Fault::settings, "sequence=", settings.sequence, " is out of range: the recording has one sequence");
  end_frame_ = settings.compute_end_frame(get_info().frame_count);
  if (recording_->find_run(first_frame_).begin >= end_frame_)
    fail(Fault::not_found, "the files with frames ", first_frame_, " to ", end_frame_ - 1,
         " are missing; restore them, or change first-frame");
  recording_ = decode_coded_transmits(std::move(recording_));
  choose_ensemble_size(settings);
  check_monotonic_times();
  init_stream(settings);
  if (get_info().has_samples && stream_.bytes() > get_cpu_device().get_free_bytes())
    fail(Fault::memory, "an ensemble of ", ensemble_size_, " frames needs ", format_bytes(stream_.bytes()),
         " of memory, more than is available; lower ensemble-size");
  set_position(first_frame_);
  check_channel_map(*recording_, position_);
}

void Playback::choose_ensemble_size(const Settings& settings) {
  const int64_t recorded_size = get_info().ensemble_size, frame_count = get_info().frame_count;
  const int64_t max_burst_size = bursts_.get_max_burst_size();
  ensemble_size_ = settings.ensemble_size;
  if (is_map() && ensemble_size_ > 1)
    fail(Fault::settings, "ensemble-size=", ensemble_size_,
         " does not apply to maps, which have no frame axis");
  if (ensemble_size_ == 0) {
    ensemble_size_ = recorded_size > 0 ? recorded_size : kMaxDefaultEnsembleSize;
    if (frame_count <= ensemble_size_) ensemble_size_ = end_frame_ - first_frame_;
    if (settings.frame_count > 0) ensemble_size_ = std::min(ensemble_size_, settings.frame_count);
    ensemble_size_ = std::min(ensemble_size_, max_burst_size);
  }
  if (ensemble_size_ > max_burst_size && bursts_.find_burst(frame_count - 1) == 0)
    ensemble_size_ = max_burst_size;
  if (ensemble_size_ > max_burst_size)
    fail(Fault::settings, "ensemble-size=", ensemble_size_,
         " would span the pauses between its bursts; use at most ", max_burst_size);
  for (int64_t burst = 0; burst < bursts_.get_bursts_per_block(); ++burst)
    ensemble_offsets_.push_back(ensemble_offsets_.back() +
                                ceil_div(bursts_.get_burst_size(burst), ensemble_size_));
}

void Playback::init_stream(const Settings& settings) {
  stream_ = get_info().frame;
  if (is_map()) {
    if (!settings.timestamps.empty()) stream_.rate = 1 / std::max(bursts_.get_mean_period(), 1 / 1e7);
  } else {
    stream_ = resize_frames(std::move(stream_), ensemble_size_);
    Acquisition& acquisition = stream_.acquisition;
    acquisition.frame_rate = bursts_.get_frame_rate();
    // ensemble_period in caps is the mean interval between buffers.
    const double buffers_per_burst =
        static_cast<double>(ensemble_offsets_.back()) / static_cast<double>(bursts_.get_bursts_per_block());
    const double period = bursts_.get_mean_period() / buffers_per_burst;
    acquisition.ensemble_period = period;
    stream_.rate = period > 0 ? 1 / period : acquisition.frame_rate / static_cast<double>(ensemble_size_);
  }
  // The sidecar of an export may have set kAssumedTiming.
  if (!settings.timestamps.empty() || (settings.ensemble_period > 0 && !is_map()))
    stream_.provenance.upstream.erase(kAssumedTiming);
  if (bursts_.get_assumption().empty()) return;
  stream_.provenance.upstream[kAssumedTiming] = "ensemble-period or timestamps";
  recording_->info.warnings.push_back("frame times are assumed, because " + bursts_.get_assumption() +
                                      "; set ensemble-period or timestamps");
}

// Rejects decreasing times, because sinks would drop buffers that are earlier than the first buffer.
void Playback::check_monotonic_times() const {
  const Recording::Run run = recording_->find_run(first_frame_);
  const int64_t burst = bursts_.find_burst(std::max(first_frame_, run.begin));
  const int64_t next_burst_start = bursts_.get_first_frame(burst + 1);
  if (get_info().bursts.size() < 2 || next_burst_start >= end_frame_) return;
  const int64_t burst_size = bursts_.get_burst_size(burst);
  const int64_t last_ensemble_start = get_ensemble_start(std::min(next_burst_start, run.end) - 1);
  if (bursts_.get_frame_time(last_ensemble_start) > bursts_.get_frame_time(next_burst_start))
    fail(Fault::settings, "its windows of ", burst_size,
         " frames overlap, so times would decrease; unset ensemble-size, and align first-frame to a window");
}

int64_t Playback::count_stored_frames() const {
  int64_t frame_count = 0;
  for (Recording::Run run{0, 0}; run.end < get_info().frame_count; frame_count += run.end - run.begin)
    run = recording_->find_run(run.end);
  return frame_count;
}

void Playback::set_position(int64_t frame) {
  position_ = std::max(frame, recording_->find_run(frame).begin);
  if (position_ >= end_frame_ && is_looping_) {
    position_ = std::max(first_frame_, recording_->find_run(first_frame_).begin);
    ++loop_index_;
  }
  has_discontinuity_ |= position_ != frame;
}

int64_t Playback::get_next_frame_count() const {
  const int64_t burst_end = bursts_.get_first_frame(bursts_.find_burst(position_) + 1);
  const int64_t end_frame = std::min({end_frame_, burst_end, recording_->find_run(position_).end});
  return std::min(ensemble_size_, end_frame - position_);
}

const Stream* Playback::peek_stream() {
  if (position_ >= end_frame_) return nullptr;
  if (is_map()) return &stream_;
  stream_ = resize_frames(std::move(stream_), get_next_frame_count());
  stream_.nominal_frame_count = stream_.size("frame") < ensemble_size_ ? ensemble_size_ : 0;
  return &stream_;
}

BufferTiming Playback::produce(void* output) {
  const int64_t frame_count = get_next_frame_count();
  run_with_error_prefix(location_, [&] { recording_->read(position_, frame_count, output); });
  const int64_t last_sequence = get_sequence(get_ensemble_start(end_frame_ - 1));
  const int64_t sequences_per_loop = last_sequence + 1 - get_sequence(first_frame_);
  const int64_t expected_sequence = sequence_ + 1;
  sequence_ = std::max(expected_sequence, get_sequence(position_) + loop_index_ * sequences_per_loop);
  BufferTiming timing{.sequence = sequence_, .is_discontinuous = std::exchange(has_discontinuity_, false)};
  const int64_t burst = bursts_.find_burst(position_);
  if (is_map()) {
    timing.is_discontinuous |= sequence_ > expected_sequence;
  } else if (position_ == bursts_.get_first_frame(burst)) {
    // If the caps are not in burst mode, only this flag stops filters from joining two bursts.
    timing.is_discontinuous |= bursts_.follows_pause(burst) && !is_burst_mode(stream_);
  }
  if (bursts_.has_times()) {
    timing.time = bursts_.get_frame_time(position_) + loop_index_ * get_loop_duration();
    timing.duration = get_buffer_duration(frame_count);
    timing.utc_start = bursts_.get_utc_start();
  }
  const auto contains_any = [&](const std::vector<int64_t>& frame_indices) {
    const auto it = std::ranges::lower_bound(frame_indices, position_);
    return it != frame_indices.end() && *it < position_ + frame_count;
  };
  timing.is_outlier = contains_any(get_info().outliers);
  timing.rank_changed = contains_any(get_info().rank_changes);
  set_position(position_ + frame_count);
  return timing;
}

int64_t Playback::get_buffer_duration(int64_t frame_count) const {
  if (is_map() && get_info().map_duration > 0)
    return std::llround(std::min(get_info().map_duration, 1e9) * 1e9);
  return FrameClock{bursts_.get_frame_rate()}.get_frame_time(frame_count);
}

int64_t Playback::get_duration() const {
  if (is_looping_ || !bursts_.has_times()) return -1;
  return bursts_.get_frame_time(end_frame_ - 1) + get_buffer_duration(1);
}

// At least 1 ns, because a sidecar may give two bursts the same onset.
int64_t Playback::get_loop_duration() const {
  return std::max<int64_t>(bursts_.get_frame_time(end_frame_) - bursts_.get_frame_time(first_frame_), 1);
}

int64_t Playback::seek(int64_t time) {
  const int64_t start_time = bursts_.get_frame_time(first_frame_), loop_duration = get_loop_duration();
  loop_index_ = is_looping_ ? std::max<int64_t>(0, time - start_time) / loop_duration : 0;
  const int64_t frame =
      std::clamp(bursts_.find_frame(time - loop_index_ * loop_duration), first_frame_, end_frame_);
  sequence_ = -1;
  has_discontinuity_ = true;
  set_position(frame < end_frame_ ? get_ensemble_start(frame) : frame);
  return bursts_.get_frame_time(std::min(position_, end_frame_)) + loop_index_ * loop_duration;
}

int64_t Playback::get_ensemble_start(int64_t frame) const {
  const int64_t burst_start = bursts_.get_first_frame(bursts_.find_burst(frame));
  const int64_t base_frame = std::max({first_frame_, burst_start, recording_->find_run(frame).begin});
  return frame <= base_frame ? frame : frame - (frame - base_frame) % ensemble_size_;
}

int64_t Playback::get_sequence(int64_t frame) const {
  // Dropped maps are not stored, so the sequence number is derived from the onset.
  if (is_map() && get_info().frame.rate > 0 && !get_info().bursts.empty()) {
    const auto elapsed_time = static_cast<double>(bursts_.get_frame_time(frame) - bursts_.get_frame_time(0));
    return std::llround(std::clamp(elapsed_time * 1e-9 * get_info().frame.rate, 0.0, 1e15));
  }
  const int64_t burst = bursts_.find_burst(frame);
  const int64_t bursts_per_block = bursts_.get_bursts_per_block();
  return burst / bursts_per_block * ensemble_offsets_.back() + ensemble_offsets_[burst % bursts_per_block] +
         (frame - bursts_.get_first_frame(burst)) / ensemble_size_;
}

}  // namespace sono
