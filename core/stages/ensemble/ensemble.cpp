#include "core/stages/ensemble/ensemble.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/base/error.hpp"
#include "core/model/raw_records.hpp"

namespace sono {
namespace {

// Returns the stride in elements. Raw frames can be copied only if each lies within its own stride.
int64_t compute_frame_stride(const Stream& input, int64_t window_size) {
  const auto& layout = input.acquisition.layout;
  if (!layout || !input.has_axis("raw")) return input.get_stride("frame");
  const int64_t stride = layout->frame_count == 1 ? input.values() : layout->frame_stride;
  const auto fits_in_stride = [&](const RawRecord& record) {
    return record.offset + (layout->sample_count - 1) * layout->sample_stride < stride;
  };
  if (layout->frame_count * stride > input.values() ||
      !std::ranges::all_of(compute_raw_records(input), fits_in_stride))
    fail(Fault::format, "raw frames extend beyond their frame_stride; put sonoensemble after sonodas");
  if (window_size * stride > INT32_MAX)
    fail(Fault::settings, "size=", window_size, " exceeds the capacity of a raw buffer; use at most ",
         INT32_MAX / stride, ", or put sonoensemble after sonodas");
  return stride;
}

// Also copies the transmit times, which depend on the sound speed for spherical waves: see set_sound_speed().
void copy_sound_speed(Acquisition& destination, const Acquisition& source) {
  if (std::exchange(destination.sound_speed, source.sound_speed) == source.sound_speed) return;
  for (size_t i = 0; i < std::min(destination.transmits.size(), source.transmits.size()); ++i)
    destination.transmits[i].time = source.transmits[i].time;
}

}  // namespace

Ensemble::Ensemble(Device& device, const Stream& input, const Settings& settings)
    : settings_(settings),
      input_(input),
      window_size_(settings.size > 0  ? settings.size
                   : settings.hop > 0 ? get_nominal_frame_count(input)
                                      : get_frame_count(input)),
      hop_(settings.hop > 0 ? settings.hop : window_size_),
      continuity_(input) {
  output_ = resize_frames(input, window_size_);
  if (is_regrouping()) output_.nominal_frame_count = 0;
  if (output_.nominal_frame_count == 0) set_output_timing();
  frame_bytes_ =
      compute_frame_stride(input, window_size_) * static_cast<int64_t>(get_element_size(input.type));
  plan_ = device.make_plan(SpliceJob{static_cast<int64_t>(output_.bytes()) / (window_size_ * frame_bytes_)});
  ring_ = device.allocate(output_.bytes());
}

void Ensemble::set_output_timing() {
  const int64_t frame_count = get_nominal_frame_count(input_);
  Acquisition& acquisition = output_.acquisition;
  if (is_burst_mode(input_)) {
    if (window_size_ > frame_count)
      fail(Fault::settings, "size=", window_size_, " exceeds the input's bursts of ", frame_count,
           " frames, and a window cannot span a pause; use a size of ", frame_count, " or less");
    const int64_t window_count = std::max<int64_t>(frame_count - window_size_, 0) / hop_ + 1;
    acquisition.ensemble_period /= static_cast<double>(window_count);
    output_.rate = 1 / acquisition.ensemble_period;
    return;
  }
  const double frame_rate =
      acquisition.frame_rate > 0 ? acquisition.frame_rate : input_.rate * static_cast<double>(frame_count);
  output_.rate = frame_rate / static_cast<double>(hop_);
  acquisition.ensemble_period = hop_ != window_size_ && frame_rate > 0 ? 1 / output_.rate : 0;
  // A window starts at a multiple of `divisor` within a buffer, and is emitted when its last frame arrives.
  const int64_t divisor = std::gcd(hop_, frame_count);
  const int64_t delay_frame_count = (frame_count - divisor + window_size_ - 1) / frame_count * frame_count;
  if (frame_rate > 0) latency_ = static_cast<double>(delay_frame_count) / frame_rate;
}

// The cached frames are retained across a change of sound speed, and a partial ensemble is appended to them.
bool Ensemble::reconfigure(const Stream& input, const Settings& settings) {
  if (settings != settings_) return false;
  Stream old_input = input_;
  copy_sound_speed(old_input.acquisition, input.acquisition);
  if (old_input != input && !(is_regrouping() && differ_only_in_length(old_input, input))) return false;
  input_ = input;
  copy_sound_speed(output_.acquisition, input.acquisition);
  return true;
}

template <class Byte>
RingSpan<Byte> Ensemble::slice_frames(Byte* rows, int64_t row_length, int64_t first_frame,
                                      int64_t frame_count) const {
  return {rows, row_length * frame_bytes_, first_frame % row_length * frame_bytes_,
          frame_count * frame_bytes_};
}

void Ensemble::process(Queue& queue, StageInputs inputs, StageContext& context) {
  const auto& [input, timing] = inputs[0];
  const int64_t frame_count = get_frame_count(input_);
  const BufferBoundary boundary = continuity_.classify_boundary(timing, frame_count);
  if (boundary != BufferBoundary::contiguous)
    end_frame_run(boundary == BufferBoundary::gap ? "gap" : "pause", context);
  is_after_gap_ |= boundary == BufferBoundary::gap;

  const int64_t first_frame = frame_run_.frame_count, end_frame = first_frame + frame_count;
  frame_run_.frame_count = end_frame;
  frame_run_.timings.emplace_back(first_frame, timing);
  const auto slice_input = [&](int64_t begin, int64_t end) {
    return slice_frames(static_cast<const char*>(input), frame_count, begin - first_frame, end - begin);
  };
  const double frame_period_ns = get_frame_period(input_.acquisition, timing, frame_count);
  while (frame_run_.next_start + window_size_ <= end_frame) {
    const int64_t window_start = frame_run_.next_start,
                  cached_count = std::max<int64_t>(first_frame - window_start, 0);
    context.emit(advance_window(frame_period_ns), [&](void* output) {
      plan_->run(queue, {slice_frames(ring_.data<const char>(), window_size_, window_start, cached_count),
                         slice_input(window_start + cached_count, window_start + window_size_),
                         slice_frames(static_cast<char*>(output), window_size_, 0, window_size_)});
    });
  }
  if (frame_run_.next_start >= end_frame) return frame_run_.timings.clear();
  const int64_t first_cached = std::max(frame_run_.next_start, first_frame);
  const auto destination =
      slice_frames(ring_.data<char>(), window_size_, first_cached, end_frame - first_cached);
  plan_->run(queue, {{}, slice_input(first_cached, end_frame), destination});
}

// Returns the timing of the window at `next_start`, and advances `next_start` by `hop_`.
BufferTiming Ensemble::advance_window(double frame_period_ns) {
  const int64_t window_start = std::exchange(frame_run_.next_start, frame_run_.next_start + hop_);
  frame_run_.skipped_count += std::max<int64_t>(window_start - frame_run_.last_end, 0);
  frame_run_.last_end = window_start + window_size_;
  auto& timings = frame_run_.timings;
  while (timings.size() > 1 && timings[1].first <= window_start) timings.pop_front();
  const auto& [front_frame, front_timing] = timings.front();
  BufferTiming timing =
      slice_timing(front_timing, frame_period_ns, window_start - front_frame, std::min(window_size_, hop_));
  for (const auto& [first_frame, input_timing] : timings) {
    timing.is_outlier |= input_timing.is_outlier;
    timing.rank_changed |= input_timing.rank_changed;
    timing.follows_outlier |= input_timing.follows_outlier;
  }
  // Keeps timestamps increasing: a live source may shorten the interval between buffers by more than one hop.
  if (timing.time >= 0) timing.time = frame_run_.last_time = std::max(timing.time, frame_run_.last_time + 1);
  timing.sequence = window_count_++;
  timing.is_discontinuous = std::exchange(is_after_gap_, false);
  return timing;
}

void Ensemble::end_frame_run(const char* cause, Reporter& reporter) {
  const FrameRun run = std::exchange(frame_run_, {});
  const int64_t unused_count = run.skipped_count + run.frame_count - run.last_end;
  if (unused_count == 0) return;
  total_unused_count_ += unused_count;
  reporter.report("sonoensemble",
                  {{"cause", cause}, {"unused-frames", unused_count}, {"total", total_unused_count_}});
  const int64_t trailing_count = run.frame_count - std::max(run.last_end, run.next_start);
  if (trailing_count <= 0 || std::exchange(has_warned_, true)) return;
  reporter.warn(concat("dropped ", trailing_count, " frames before the stream's ", cause,
                       ", which do not fill a window of size=", window_size_, "; lower size or hop"));
}

void Ensemble::drain(Queue& /*queue*/, StageContext& context, DrainReason reason) {
  if (reason != DrainReason::new_segment) end_frame_run("end", context);
}

void Ensemble::reset() {
  frame_run_ = {};
  continuity_.reset();
}

}  // namespace sono
