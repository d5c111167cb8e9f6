#include "core/stages/power/power.hpp"

#include <algorithm>
#include <utility>

#include "core/base/error.hpp"
#include "core/model/echo_spectrum.hpp"

namespace sono {
namespace {

constexpr int64_t kMaxDirectionalFrameCount = 4096;  // the cost is quadratic in the frame count

int64_t get_tap_radius(int64_t frame_count) { return frame_count + 2 * DirectionalEnergy::kChunkSize; }
int get_tap_step(int64_t frame_count) { return frame_count % 2 == 0 ? 2 : 1; }

}  // namespace

Power::Power(Device& device, const Stream& input, const Settings& settings)
    : device_(device),
      settings_(settings),
      input_(input),
      is_continuous_(!is_burst_mode(input)),
      continuity_(input),
      passes_(device) {
  const int64_t ensemble_size = get_nominal_frame_count(input);
  if (settings.frames > 0 && settings.ensembles != 1)
    fail(Fault::settings, "frames and ensembles both set the window; set only one of them");
  if (settings.frames > ensemble_size && !is_continuous_)
    fail(Fault::settings, "frames=", settings.frames, " would span the pause between bursts of ",
         ensemble_size, " frames; use at most ", ensemble_size, ", or set ensembles to average bursts");
  output_ = make_map_stream(input, Kind::power);
  plan_ = device.make_plan(PowerJob{output_.values()});
  if (settings.direction == FlowDirection::apart) {
    if (output_.axes.size() > 3)
      fail(Fault::settings, "direction=apart needs one image, not one for each ", output_.axes[0].name,
           "; use direction=towards or direction=away");
    output_.axes.insert(output_.axes.begin(), {"direction", 2});
  }
  upload_taps(input.size("frame"));
  set_output_timing();
  if (settings.ensembles == 1 && (settings.frames == 0 || !is_continuous_)) return;
  accumulators_ = device.allocate(output_.values() * sizeof(PowerJob::PowerAccumulator));
  mean_ = device.allocate(output_.bytes());
}

void Power::set_output_timing() {
  const double frame_rate = input_.acquisition.frame_rate;
  double duration = 0;
  output_.nominal_frame_count = settings_.frames > 0 ? 0 : input_.nominal_frame_count;
  if (settings_.frames > 0) {
    const auto ensemble_size = static_cast<double>(get_nominal_frame_count(input_));
    const double maps_per_input = ensemble_size / settings_.frames;
    output_.rate = input_.rate * (is_continuous_ ? maps_per_input : std::floor(maps_per_input));
    duration = settings_.frames / frame_rate;
  } else if (settings_.ensembles > 0) {
    output_.rate = input_.rate / settings_.ensembles;
    duration = static_cast<double>(input_.size("frame")) / frame_rate +
               (settings_.ensembles > 1 ? (settings_.ensembles - 1) / input_.rate : 0);
  } else {
    output_.rate = 0;
  }
  if (duration > 0 && std::isfinite(duration)) output_.provenance.added[kPowerIntegrationDuration] = duration;
  if (output_.rate > 0) output_.provenance.added[kPowerIntegrationStride] = 1 / output_.rate;
}

// H(d) = 2 / N times the sum of sin(2 pi k d / N) over the positive frequencies k.
void Power::upload_taps(int64_t frame_count) {
  if (settings_.direction == FlowDirection::any) return;
  const int64_t positive_count = (frame_count - 1) / 2, step = get_tap_step(frame_count);
  if (frame_count > kMaxDirectionalFrameCount)
    fail(Fault::settings, "direction supports ensembles of at most ", kMaxDirectionalFrameCount,
         " frames, not ", frame_count, "; lower ensemble-size, or regroup frames with sonoensemble");
  std::vector<float> taps;
  for (int64_t tap = -get_tap_radius(frame_count); tap <= get_tap_radius(frame_count); ++tap) {
    const int64_t distance = (step * tap + step - 1) % frame_count;
    const double angle = kPi * static_cast<double>(distance) / static_cast<double>(frame_count);
    const auto k = static_cast<double>(positive_count);
    const double sum = distance == 0 ? 0 : std::sin(k * angle) * std::sin((k + 1) * angle) / std::sin(angle);
    taps.push_back(static_cast<float>(2 * sum / static_cast<double>(frame_count)));
  }
  taps_ = device_.upload_table(taps);
}

// A partial ensemble is added to the current window. Its map has the same description as the previous maps.
bool Power::reconfigure(const Stream& input, const Settings& settings) {
  if (settings != settings_) return false;
  if (input == input_) return true;
  if (!differ_only_in_length(input_, input)) return false;
  upload_taps(input.size("frame"));
  input_ = input;
  if (output_.nominal_frame_count > 0) set_output_timing();
  return true;
}

void Power::enqueue_power(Queue& queue, const FrameRange& range, void* mean, bool is_full_window) {
  auto* accumulators = is_full_window ? nullptr : accumulators_.data<PowerJob::PowerAccumulator>();
  const PowerJob::Args args{.input = range.ensemble,
                            .frame_count = range.frame_count,
                            .mean = static_cast<float*>(mean),
                            .accumulators = accumulators,
                            .is_window_start = window_.valid_frame_count == 0,
                            .non_finite_flag = range.non_finite_flag};
  const int64_t ensemble_size = input_.size("frame"), voxel_count = input_.values() / ensemble_size;
  const FlowDirection direction = settings_.direction;
  if (direction == FlowDirection::any) {
    if (range.frame_count == ensemble_size) return plan_->run(queue, args);
    return passes_(queue, RangeEnergy{voxel_count, args, range.first_frame, ensemble_size});
  }
  int64_t towards_offset = direction == FlowDirection::away ? -1 : 0;
  int64_t away_offset = direction == FlowDirection::towards ? -1 : 0;
  if (direction == FlowDirection::apart) away_offset = voxel_count;
  if (is_spectrum_inverted(input_.acquisition)) std::swap(towards_offset, away_offset);
  passes_(queue, DirectionalEnergy{voxel_count, args, static_cast<int>(range.first_frame),
                                   static_cast<int>(ensemble_size), get_tap_step(ensemble_size),
                                   taps_.data<float>() + get_tap_radius(ensemble_size), towards_offset,
                                   away_offset});
}

// Merges the `timing` of one more frame range into `window_.timing`.
void Power::extend_window(const BufferTiming& timing) {
  BufferTiming& window_timing = window_.timing;
  if (window_.frame_count == 0) {
    window_timing = timing;
    window_timing.is_discontinuous = std::exchange(is_after_gap_, false);
    window_timing.rank_changed |= std::exchange(is_after_rank_change_, false);
    return;
  }
  const bool has_times = window_timing.time >= 0 && timing.time >= window_timing.time && timing.duration >= 0;
  window_timing.duration = has_times ? get_elapsed_time(window_timing, timing) + timing.duration : -1;
  window_timing.rank_changed |= timing.rank_changed;
  is_after_rank_change_ |= timing.rank_changed;
  window_timing.follows_outlier |= timing.follows_outlier;
  // An earlier outlier cannot be subtracted from the accumulators, so they restart.
  if (timing.follows_outlier) window_.valid_frame_count = 0;
}

// An outlier is accumulated only while the window has no valid frames; the first valid frames replace it.
void Power::add_range(Queue& queue, const FrameRange& range, const BufferTiming& timing, bool fills_window,
                      StageContext& context) {
  extend_window(timing);
  const bool is_measured = !timing.is_outlier || window_.valid_frame_count == 0;
  const int64_t valid_frame_count = window_.valid_frame_count + (timing.is_outlier ? 0 : range.frame_count);
  if (!fills_window) {
    if (is_measured) enqueue_power(queue, range, mean_.data(), false);
    window_.frame_count += range.frame_count;
    window_.valid_frame_count = valid_frame_count;
    ++window_.ensemble_count;
    return;
  }
  BufferTiming& window_timing = window_.timing;
  window_timing.is_outlier = valid_frame_count == 0 || 2 * valid_frame_count < settings_.frames;
  if (settings_.frames > 0 || settings_.ensembles != 1) window_timing.sequence = map_count_++;
  context.emit(window_timing, [&](void* output) {
    if (!is_measured) return queue.copy(output, mean_.data(), mean_.bytes());
    enqueue_power(queue, range, output, window_.frame_count == 0);
  });
  window_ = {};
}

void Power::split_into_windows(Queue& queue, FrameRange range, const BufferTiming& timing,
                               StageContext& context) {
  const double frame_period = get_frame_period(input_.acquisition, timing, range.frame_count);
  for (const int64_t ensemble_size = range.frame_count; range.first_frame < ensemble_size;
       range.first_frame += range.frame_count) {
    const int64_t missing_count = settings_.frames - window_.frame_count;
    range.frame_count = std::min(missing_count, ensemble_size - range.first_frame);
    if (range.frame_count == missing_count || is_continuous_) {
      BufferTiming range_timing = slice_timing(timing, frame_period, range.first_frame, range.frame_count);
      if (range.first_frame > 0) range_timing.rank_changed = range_timing.follows_outlier = false;
      add_range(queue, range, range_timing, range.frame_count == missing_count, context);
    } else {
      window_.frame_count = range.frame_count;
      end_window(queue, "pause", context);
    }
  }
}

void Power::process(Queue& queue, StageInputs inputs, StageContext& context) {
  const auto& [input, timing] = inputs[0];
  const int64_t ensemble_size = input_.size("frame");
  underflow_check_(queue, input, input_.values());
  if (continuity_.classify_boundary(timing, ensemble_size) == BufferBoundary::gap) {
    drain(queue, context, DrainReason::new_segment);
    is_after_gap_ = window_.frame_count == 0;
  }
  non_finite_flags_.enqueue(queue, timing, context, [&](void* flag) {
    const FrameRange full_range{static_cast<const Complex*>(input), 0, ensemble_size,
                                static_cast<int*>(flag)};
    if (settings_.frames > 0) return split_into_windows(queue, full_range, timing, context);
    add_range(queue, full_range, timing, window_.ensemble_count + 1 == settings_.ensembles, context);
  });
}

// Emits an incomplete window of `ensembles`. An incomplete window of `frames` is dropped and reported.
void Power::end_window(Queue& queue, const char* cause, StageContext& context) {
  Window window = std::exchange(window_, {});
  if (window.frame_count == 0) return;
  if (settings_.frames > 0) {
    if (unused_frame_count_ == 0)
      context.warn(concat("dropped ", window.frame_count, " frames that do not fill a window of frames=",
                          settings_.frames, "; set frames to a divisor of the frame count between gaps"));
    unused_frame_count_ += window.frame_count;
    is_after_gap_ |= window.timing.is_discontinuous;
    context.report("sonopowerdoppler",
                   {{"cause", cause}, {"unused-frames", window.frame_count}, {"total", unused_frame_count_}});
    return;
  }
  window.timing.sequence = map_count_++;
  window.timing.is_outlier = window.valid_frame_count == 0;
  context.emit(window.timing, [&](void* output) { queue.copy(output, mean_.data(), mean_.bytes()); });
}

// With ensembles=0, a single window spans all gaps and segments.
void Power::drain(Queue& queue, StageContext& context, DrainReason reason) {
  const bool is_gap = reason == DrainReason::new_segment;
  if (!is_gap || settings_.ensembles != 0) end_window(queue, is_gap ? "gap" : "end", context);
}

void Power::reset() {
  window_ = {};
  continuity_.reset();
  non_finite_monitor_ = {};
}

double Power::get_latency() const {
  if (input_.rate <= 0) return 0;
  if (settings_.frames == 0) return std::max(settings_.ensembles - 1, 0) / input_.rate;
  const int64_t ensemble_size = get_nominal_frame_count(input_);
  const bool spans_buffers = is_continuous_ && ensemble_size % settings_.frames != 0;
  return spans_buffers
             ? static_cast<double>(ceil_div<int64_t>(settings_.frames - 1, ensemble_size)) / input_.rate
             : 0;
}

}  // namespace sono
