#include "core/io/readers/replay.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/model/continuity.hpp"

namespace sono {
namespace {

// Throws if `counter`, a time in nanoseconds or a sequence number, is too large for a record.
void check_counter_range(double counter) {
  if (counter >= 0x1p62)
    fail(Fault::format, "its times or sequence numbers would exceed 2^62; unset loop and frame-rate");
}

}  // namespace

Replay::Replay(const Playback::Settings& settings)
    : settings_(settings), file_(settings.location), position_(settings.first_frame) {
  if (!settings.acquisition.empty() || settings.center_frequency > 0 || settings.sound_speed > 0 ||
      settings.frame_rate > 0 || settings.ensemble_period > 0)
    overrides_.emplace(settings);
  end_frame_ = settings.compute_end_frame(file_.get_frame_count());
  if (file_.is_damaged() && end_frame_ == file_.get_frame_count() &&
      position_ + settings.frame_count != end_frame_)
    fail(Fault::format, file_.get_scan_error(),
         "; copy the file again, or set frame-count=", end_frame_ - position_,
         " to read the preceding frames");
  const SonoFile::Buffer last_buffer = file_.find_buffer(end_frame_ - 1);
  end_time_ = get_buffer_timing(last_buffer).time +
              std::max<int64_t>(0, get_time_offset(last_buffer, end_frame_ - last_buffer.first_frame));
  start_time_ = find_range(position_).timing.time;
  // start_time_ is the minimum buffer time, because sinks drop earlier buffers, and times decrease at a
  // recorded seek or between overlapping windows.
  for (SonoFile::Buffer buffer = file_.find_buffer(position_); buffer.get_end_frame() < end_frame_;) {
    buffer = file_.find_buffer(buffer.get_end_frame());
    start_time_ = std::min(start_time_, get_buffer_timing(buffer).time);
  }
  end_time_ = std::max(end_time_, start_time_);
  has_discontinuity_ = position_ > 0;
}

std::vector<std::string> Replay::get_warnings() const {
  if (file_.get_scan_error().empty() || end_frame_ < file_.get_frame_count()) return {};
  return {concat(settings_.location, ": ", file_.get_scan_error(), "; reading the ", file_.get_frame_count(),
                 " frames that are complete")};
}

const Stream& Replay::get_stored_stream(size_t run_index) {
  if (stored_run_index_ == run_index) return stored_stream_;
  stored_run_index_.reset();
  stored_stream_ = file_.read_stream(run_index);
  is_retimed_ = false;
  if (overrides_) {
    Stream& stream = stored_stream_;
    const Acquisition& acquisition = stream.acquisition;
    const auto old_values = std::exchange(stream.acquisition, overrides_->resolve_replay_acquisition(stream));
    is_retimed_ = stream.has_axis("frame") && acquisition.frame_rate > 0 &&
                  (acquisition.frame_rate != old_values.frame_rate ||
                   acquisition.ensemble_period != old_values.ensemble_period);
    if (is_retimed_)
      stream.rate = make_channel_stream(acquisition, stream.type, stream.size("frame"), 1).rate;
    if (stream.kind != Kind::channel && !stream.has_axis("frame") && settings_.ensemble_period > 0) {  // maps
      is_retimed_ = true;
      stream.rate = 1 / settings_.ensemble_period;
    }
    if (is_retimed_ && settings_.ensemble_period > 0) stream.provenance.upstream.erase(kAssumedTiming);
    if (overrides_->grid && stream.grid) stream.grid = overrides_->grid;
    validate(stream);
  }
  stored_run_index_ = run_index;
  return stored_stream_;
}

// An overridden frame rate or ensemble period replaces the recorded times. Sequence gaps are preserved.
BufferTiming Replay::get_buffer_timing(const SonoFile::Buffer& buffer) {
  const Acquisition& acquisition = get_stored_stream(buffer.run_index).acquisition;
  BufferTiming timing = get_timing(buffer.record);
  if (!is_retimed_) return timing;
  const SonoFile::Buffer first_buffer = file_.find_buffer(0);
  const bool has_sequence =
      first_buffer.record.sequence >= 0 && timing.sequence >= first_buffer.record.sequence;
  const int64_t ensemble = has_sequence ? timing.sequence - first_buffer.record.sequence
                                        : buffer.first_frame / first_buffer.frame_count;
  const bool is_map = !get_stored_stream(buffer.run_index).has_axis("frame");
  const double duration = is_map ? 0 : static_cast<double>(first_buffer.frame_count) / acquisition.frame_rate;
  const double period = is_map ? settings_.ensemble_period : std::max(acquisition.ensemble_period, duration);
  check_counter_range(static_cast<double>(ensemble + 1) * period * 1e9);
  timing.time = FrameClock{1 / period}.get_frame_time(ensemble);
  timing.scanner_time = -1;
  if (!is_map) timing.duration = FrameClock{acquisition.frame_rate}.get_frame_time(buffer.frame_count);
  return timing;
}

// Returns the duration of the first `frame_count` frames of `buffer` in nanoseconds, or -1 if it is unknown.
int64_t Replay::get_time_offset(const SonoFile::Buffer& buffer, int64_t frame_count) {
  if (frame_count == 0) return 0;
  if (frame_count == buffer.frame_count) return get_buffer_timing(buffer).duration;
  return FrameClock{get_stored_stream(buffer.run_index).acquisition.frame_rate}.get_frame_time(frame_count);
}

bool Replay::is_contiguous(const SonoFile::Buffer& previous, const SonoFile::Buffer& next) {
  if (next.run_index != previous.run_index) {
    const Stream previous_stream = get_stored_stream(previous.run_index);
    if (!differ_only_in_length(previous_stream, get_stored_stream(next.run_index))) return false;
  }
  ContinuityTracker tracker(get_stored_stream(previous.run_index));
  tracker.classify_boundary(get_buffer_timing(previous), previous.frame_count);
  return tracker.classify_boundary(get_buffer_timing(next), next.frame_count) == BufferBoundary::contiguous;
}

// Returns the ensemble that starts at `frame`. It never spans a pause, a gap or a change of stream.
Replay::FrameRange Replay::find_range(int64_t frame) {
  const SonoFile::Buffer first_buffer = file_.find_buffer(frame);
  const Stream& stream = get_stored_stream(first_buffer.run_index);
  const bool has_frame_axis = stream.has_axis("frame");
  const int64_t frame_offset = frame - first_buffer.first_frame;
  const int64_t ensemble_size =
      settings_.ensemble_size > 0 ? settings_.ensemble_size : first_buffer.frame_count;
  FrameRange range{first_buffer, 0, has_frame_axis ? ensemble_size : first_buffer.frame_count,
                   get_buffer_timing(first_buffer)};
  const int64_t requested_end = std::min(end_frame_, frame + range.nominal_frame_count);
  const bool is_partial = frame_offset > 0 || requested_end < first_buffer.get_end_frame();
  if (!has_frame_axis &&
      (is_partial || (stream.has_axis("raw") && ensemble_size != first_buffer.frame_count)))
    fail(Fault::settings,
         "buffers in a vendor layout cannot be split; unset ensemble-size, and use multiples of ",
         first_buffer.frame_count, " for first-frame and frame-count");
  SonoFile::Buffer last_buffer = first_buffer;
  while (last_buffer.get_end_frame() < requested_end) {
    const SonoFile::Buffer next_buffer = file_.find_buffer(last_buffer.get_end_frame());
    if (!is_contiguous(last_buffer, next_buffer)) break;
    last_buffer = next_buffer;
  }
  range.frame_count = std::min(requested_end, last_buffer.get_end_frame()) - frame;

  BufferTiming& timing = range.timing;
  const int64_t delay = get_time_offset(first_buffer, frame_offset);
  for (int64_t* time : {&timing.time, &timing.scanner_time})
    *time = *time < 0 || delay < 0 ? -1 : *time + delay;
  timing.duration = get_time_offset(first_buffer, range.frame_count);
  timing.is_discontinuous &= frame_offset == 0;
  range.is_regrouped = range.nominal_frame_count != first_buffer.frame_count || frame_offset > 0;
  if (range.is_regrouped) timing.sequence = frame / range.nominal_frame_count;
  return range;
}

const Stream* Replay::peek_stream() {
  if (position_ >= end_frame_) return nullptr;
  const FrameRange range = find_range(position_);
  stream_ = get_stored_stream(range.first_buffer.run_index);
  if (!stream_.has_axis("frame")) return &stream_;
  const int64_t stored_count = get_nominal_frame_count(stream_);
  const int64_t nominal_frame_count = settings_.ensemble_size > 0 ? range.nominal_frame_count : stored_count;
  if (nominal_frame_count != stored_count) {
    // ensemble_period in caps is the mean interval between buffers.
    double buffer_ratio = static_cast<double>(stored_count) / static_cast<double>(nominal_frame_count);
    if (is_burst_mode(stream_))
      buffer_ratio = static_cast<double>(ceil_div(stored_count, nominal_frame_count));
    stream_.rate *= buffer_ratio;
    stream_.acquisition.ensemble_period /= buffer_ratio;
  }
  if (range.frame_count != range.first_buffer.frame_count)
    stream_ = resize_frames(std::move(stream_), range.frame_count);
  stream_.nominal_frame_count = range.frame_count < nominal_frame_count ? nominal_frame_count : 0;
  return &stream_;
}

void Replay::copy_frames(const FrameRange& range, char* output) {
  const Stream& stream = get_stored_stream(range.first_buffer.run_index);
  const int64_t run_bytes = stream.get_stride("frame") * static_cast<int64_t>(get_element_size(stream.type));
  const int64_t row_count = stream.values() / stream.size("frame") / stream.get_stride("frame");
  for (int64_t frames_read = 0; frames_read < range.frame_count;) {
    const SonoFile::Buffer buffer = file_.find_buffer(position_ + frames_read);
    if (std::exchange(scratch_offset_, -1) != buffer.offset) {
      scratch_.resize(row_count * buffer.frame_count * run_bytes);
      file_.read(buffer, scratch_.data());
    }
    scratch_offset_ = buffer.offset;
    const int64_t frame_offset = position_ + frames_read - buffer.first_frame;
    const int64_t chunk_size = std::min(buffer.frame_count - frame_offset, range.frame_count - frames_read);
    for (int64_t row = 0; row < row_count; ++row)
      std::memcpy(output + (row * range.frame_count + frames_read) * run_bytes,
                  scratch_.data() + (row * buffer.frame_count + frame_offset) * run_bytes,
                  chunk_size * run_bytes);
    frames_read += chunk_size;
  }
}

BufferTiming Replay::produce(void* output) {
  const FrameRange range = find_range(position_);
  const bool is_full_buffer =
      position_ == range.first_buffer.first_frame && range.frame_count == range.first_buffer.frame_count;
  run_with_error_prefix(settings_.location, [&] {
    return is_full_buffer ? file_.read(range.first_buffer, output)
                          : copy_frames(range, static_cast<char*>(output));
  });
  BufferTiming timing = range.timing;
  if (loop_index_ > 0) {
    check_counter_range(static_cast<double>(timing.time) +
                        static_cast<double>(loop_index_) * static_cast<double>(end_time_ - start_time_));
    check_counter_range(static_cast<double>(sequence_));
  }
  if (timing.time >= 0) timing.time += loop_index_ * (end_time_ - start_time_);
  if (timing.sequence >= 0) {
    // Recorded sequence numbers may decrease, so a negative shift could make them negative.
    if (loop_index_ > 0 && position_ == settings_.first_frame)
      sequence_shift_ = std::max<int64_t>(0, sequence_ + 1 - timing.sequence);
    timing.sequence += sequence_shift_;
    if (range.is_regrouped) timing.sequence = std::max(timing.sequence, sequence_ + 1);
    sequence_ = timing.sequence;
  }
  timing.is_discontinuous |= std::exchange(has_discontinuity_, false);
  position_ += range.frame_count;
  if (position_ >= end_frame_ && settings_.loop) {
    position_ = settings_.first_frame;
    ++loop_index_;
    has_discontinuity_ = true;
  }
  return timing;
}

int64_t Replay::seek(int64_t time) {
  const int64_t loop_duration = end_time_ - start_time_;
  const int64_t elapsed_time = std::max<int64_t>(0, time - start_time_);
  loop_index_ = settings_.loop && loop_duration > 0 ? elapsed_time / loop_duration : 0;
  const int64_t target_time = time - loop_index_ * loop_duration;
  position_ = settings_.first_frame;
  sequence_ = -1;
  sequence_shift_ = 0;
  has_discontinuity_ = true;
  if (target_time <= start_time_) return start_time_ + loop_index_ * loop_duration;
  while (position_ < end_frame_) {
    const FrameRange range = find_range(position_);
    if (range.timing.time + std::max<int64_t>(range.timing.duration, 1) > target_time)
      return range.timing.time + loop_index_ * loop_duration;
    position_ += range.frame_count;
  }
  return time;
}

}  // namespace sono
