#include "core/stages/activation/activation.hpp"

#include <algorithm>
#include <utility>

#include "core/base/error.hpp"
#include "core/model/continuity.hpp"
#include "core/stages/labels.hpp"

namespace sono {
namespace {

double get_duration_seconds(const BufferTiming& timing) {
  return std::max(static_cast<double>(timing.duration) * 1e-9, 0.0);
}

// A region's change is computed from its summed power. The mean of the per-voxel ratios would be biased
// upwards, because each ratio has a noisy baseline as its denominator.
void report_regions(size_t region_count, const BufferTiming& timing, const void* record, Reporter& reporter) {
  const auto* partial_sums = static_cast<const SumRegions::Sum*>(record);
  std::vector<double> means, changes, powers;
  for (size_t region = 0; region < region_count; ++region, partial_sums += SumRegions::kPartCount) {
    const auto sum = std::ranges::fold_left(std::span(partial_sums, SumRegions::kPartCount),
                                            SumRegions::Sum{}, SumRegions::merge);
    means.push_back(sum.output / sum.voxel_count);
    powers.push_back(sum.power / sum.voxel_count);
    const double change = sum.baseline > 0 ? 100 * (sum.power / sum.baseline - 1) : 0;
    changes.push_back(sum.voxel_count == 0 ? NAN : change);
  }
  reporter.report("sonoactivation", {{"timestamp", timing.time},
                                     {"sequence", timing.sequence},
                                     {"outlier", int64_t{timing.is_outlier}},
                                     {"mean", means},
                                     {"change", changes},
                                     {"power", powers}});
}

}  // namespace

Activation::Regions::Regions(Device& device, const std::vector<std::vector<int32_t>>& region_voxels) {
  std::vector<int32_t> indices;
  std::vector<int64_t> offsets{0};
  for (const auto& region : region_voxels) {
    indices.append_range(region);
    offsets.push_back(std::ssize(indices));
    pass.max_region_size = std::max<int64_t>(pass.max_region_size, std::ssize(region));
  }
  voxels = device.upload_table(indices);
  voxel_offsets = device.upload_table(offsets);
  pass.count = std::ssize(region_voxels) * SumRegions::kPartCount;
  pass.voxels = voxels.data<int32_t>();
  pass.starts = voxel_offsets.data<int64_t>();
}

Activation::Activation(Device& device, const Stream& input, const Settings& settings)
    : device_(device),
      input_(input),
      passes_(device),
      peak_finder_(device),
      baselines_(device.allocate(input.values() * sizeof(Baseline))),
      map_sums_(device.allocate(SumMap::kPartCount * sizeof(SumMap::Sum), MemoryLocation::host)) {
  reconfigure(input, settings);
}

bool Activation::reconfigure(const Stream& input, const Settings& settings) {
  if (input.axes != input_.axes || input.grid != input_.grid) return false;
  std::vector<Interval> blocks = parse_stimulus(settings.stimulus);
  for (const Interval block : blocks)
    if (settings.stimulus_period > 0 && block.high - block.low >= settings.stimulus_period)
      fail(Fault::settings, "stimulus-period=", settings.stimulus_period,
           " leaves the stimulus always on; use the time from one onset to the next");
  const auto timing_properties = input.provenance.get<std::string>(kAssumedTiming);
  if (!blocks.empty() && !timing_properties.empty())
    fail(Fault::settings, "stimulus=", settings.stimulus,
         " needs the true time of each map, but the source assumed them; set ", timing_properties,
         " on sonofilesrc");
  const bool is_correlation = settings.mode == ActivationMode::correlation;
  if (is_correlation && correlation_sums_.bytes() == 0)
    correlation_sums_ = device_.allocate(input.values() * Correlate::kSumCount * sizeof(double));
  if (settings.regions != settings_.regions) {
    const auto region_voxels = find_region_voxels(settings.regions, input.grid.value());
    if (!region_voxels.empty() && input.axes.size() > 3)
      fail(Fault::settings, "regions need one image, not one for each ", input.axes[0].name,
           "; send maps with axes \"z,y,x\"");
    auto regions = region_voxels.empty() ? nullptr : std::make_unique<Regions>(device_, region_voxels);
    Readback region_sums(device_, region_voxels.size() * SumRegions::kPartCount * sizeof(SumRegions::Sum),
                         std::bind_front(report_regions, region_voxels.size()));
    if (!old_regions_) {
      old_regions_ = std::move(regions_);
      old_region_sums_ = std::move(region_sums_);
    }
    regions_ = std::move(regions);
    region_sums_ = std::move(region_sums);
  }
  // Different upstream processing changes the level of the maps, which the old baseline would show as a
  // response. After the map of a partial ensemble, `input` changes although the processing does not.
  const bool has_same_settings = input.provenance.get<std::string>(kChangedSettings) ==
                                 input_.provenance.get<std::string>(kChangedSettings);
  if (input != input_) has_input_changed_ |= input_.nominal_frame_count == 0 || !has_same_settings;
  output_ = input_ = input;
  output_.kind = Kind::activation;
  if (settings.baseline_start != settings_.baseline_start) is_baseline_stale_ = true;
  if (!is_correlation) last_correlation_time_.reset();
  output_.provenance.added[kActivationMeasure] = is_correlation ? kStimulusCorrelation : kPercentChange;
  stimulus_blocks_ = std::move(blocks);
  settings_ = settings;
  return true;
}

// A window that spans an upstream change mixes frames of both levels, as may every map that overlaps it.
bool Activation::is_in_transient(double time, const BufferTiming& timing, Reporter& reporter) {
  if (!std::exchange(has_input_changed_, false) || map_count_ == 0)
    return time < transient_end_ - BaselineWindow::kTimeTolerance;
  if (window_.has_begun() || last_correlation_time_)
    reporter.warn("an upstream setting changed, so the baseline and the correlation restart");
  is_baseline_stale_ = true;
  last_correlation_time_.reset();
  transient_end_ =
      time + std::max({get_duration_seconds(timing), output_.provenance.get<double>(kClutterWindowDuration),
                       output_.provenance.get<double>(kPowerIntegrationDuration)});
  return true;
}

// Returns seconds. After the first map, the intervals come from the scanner's clock if it is available.
double Activation::compute_time(const BufferTiming& timing) {
  if (timing.time >= 0) {
    const bool is_monotonic = last_timing_.time >= 0 && timing.time >= last_timing_.time;
    last_time_ = is_monotonic ? last_time_ + get_elapsed_time(last_timing_, timing) : timing.time;
    last_timing_ = timing;
    return static_cast<double>(last_time_) * 1e-9;
  }
  if (output_.rate > 0) return static_cast<double>(map_count_) / output_.rate;
  fail(Fault::format, "the baseline needs timestamps or a map rate; set frame-rate on the source");
}

double Activation::evaluate_stimulus(double time) const {
  const bool is_on = std::ranges::any_of(stimulus_blocks_, [&](Interval block) {
    double elapsed_seconds = time - settings_.response_delay - block.low;
    if (elapsed_seconds >= 0 && settings_.stimulus_period > 0)
      elapsed_seconds = std::fmod(elapsed_seconds, settings_.stimulus_period);
    return elapsed_seconds >= 0 && elapsed_seconds < block.high - block.low;
  });
  return settings_.stimulus_level + (is_on ? 1 : 0);
}

// Returns the mean of the finite values of `power`. Synchronizes `queue`.
double Activation::measure_mean(Queue& queue, const float* power) {
  auto* partial_sums = map_sums_.data<SumMap::Sum>();
  passes_(queue, SumMap{SumMap::kPartCount, power, output_.values(), partial_sums});
  queue.synchronize();
  const auto sum =
      std::ranges::fold_left(std::span(partial_sums, SumMap::kPartCount), SumMap::Sum{}, SumMap::merge);
  return sum.power / sum.voxel_count;
}

// Returns whether the map is to be added to the baseline.
bool Activation::prepare_baseline(Queue& queue, const float* power, const BufferTiming& timing, double time,
                                  bool is_steady) {
  bool should_clear = std::exchange(is_baseline_stale_, false);
  if (should_clear) window_ = {};
  if (timing.rank_changed || timing.follows_outlier) {
    window_.discard_maps();
    last_correlation_time_.reset();
    should_clear = true;
  }
  auto decision = BaselineWindow::Decision::exclude;
  if (is_steady && window_.contains(time, settings_.baseline_start, settings_.baseline) && !timing.is_outlier)
    decision = window_.classify_map(measure_mean(queue, power));
  if (should_clear || decision == BaselineWindow::Decision::replace)
    queue.fill_zero(baselines_.data(), baselines_.bytes());
  has_baseline_begun_ |= decision != BaselineWindow::Decision::exclude;
  return decision != BaselineWindow::Decision::exclude;
}

void Activation::correlate(Queue& queue, const float* power, double time, bool is_outlier, float* output) {
  if (!last_correlation_time_) queue.fill_zero(correlation_sums_.data(), correlation_sums_.bytes());
  const double elapsed_seconds = std::max(time - last_correlation_time_.value_or(time), 0.0);
  const double decay = settings_.memory > 0 ? std::exp(-elapsed_seconds / settings_.memory) : 1;
  const double stimulus = evaluate_stimulus(time);
  passes_(queue, Correlate{output_.values(), power, correlation_sums_.data<double>(), stimulus, decay,
                           !is_outlier, output});
  if (is_outlier) return;
  last_correlation_time_ = time;
  if (!first_stimulus_) first_stimulus_ = stimulus;
  has_stimulus_varied_ |= first_stimulus_ != stimulus;
}

void Activation::process(Queue& queue, StageInputs inputs, StageContext& context) {
  const auto& [input, timing] = inputs[0];
  old_region_sums_.drain(context);
  old_regions_.reset();
  const auto* power = static_cast<const float*>(input);
  auto* baselines = baselines_.data<Baseline>();
  const double time = compute_time(timing);
  // If windows overlap or skip frames, `timing.duration` is the hop rather than the span of the frames.
  const auto integration_time = output_.provenance.get<double>(kPowerIntegrationDuration);
  const double half_duration = (integration_time > 0 ? integration_time : get_duration_seconds(timing)) / 2;
  const bool is_steady = !is_in_transient(time, timing, context);
  const bool updates_baseline = prepare_baseline(queue, power, timing, time, is_steady);
  const bool is_correlation = is_steady && settings_.mode == ActivationMode::correlation;
  ++map_count_;
  const auto fill_map = [&](float* output, int* non_finite_flag) {
    passes_(queue, PercentChange{output_.values(), power, baselines, updates_baseline,
                                 is_correlation ? nullptr : output, non_finite_flag});
    if (is_correlation) correlate(queue, power, time + half_duration, timing.is_outlier, output);
    if (settings_.power_threshold > 0) {
      const float* peak =
          peak_finder_.find(queue, &baselines->mean, output_.values(), sizeof(Baseline) / sizeof(float));
      const auto threshold = static_cast<float>(std::pow(10, -settings_.power_threshold / 10));
      passes_(queue, MaskLowPower{output_.values(), baselines, peak, threshold, output});
    }
    if (!regions_) return;
    region_sums_.enqueue(queue, timing, context, [&](void* record) {
      SumRegions pass = regions_->pass;
      pass.power = power;
      pass.baselines = baselines;
      pass.output = output;
      pass.sums = static_cast<SumRegions::Sum*>(record);
      passes_(queue, pass);
    });
  };
  non_finite_flags_.enqueue(queue, timing, context, [&](void* flag) {
    context.emit(timing,
                 [&](void* output) { fill_map(static_cast<float*>(output), static_cast<int*>(flag)); });
  });
  if (settings_.prompt) region_sums_.drain(context);
}

void Activation::drain(Queue& /*queue*/, StageContext& context, DrainReason reason) {
  if (reason != DrainReason::new_segment && first_stimulus_ && !has_stimulus_varied_)
    context.warn(
        "the stimulus was constant, so every correlation is 0; set stimulus to times within the stream");
}

void Activation::check_result() const {
  const bool needs_baseline =
      settings_.mode == ActivationMode::change || settings_.power_threshold > 0 || regions_;
  if (map_count_ == 0 || has_baseline_begun_ || !needs_baseline) return;
  if (window_.has_begun())
    fail(Fault::format, "the baseline never began: every map from baseline-start=", settings_.baseline_start,
         " s on was an outlier or contained no signal; check the source's data");
  fail(Fault::settings,
       "the baseline never began: the stream ended before baseline-start=", settings_.baseline_start,
       " s; set baseline-start to a time within the stream");
}

void Activation::reset() {
  non_finite_monitor_ = {};
  is_baseline_stale_ = true;
  last_correlation_time_.reset();
  transient_end_ = -INFINITY;
  last_timing_ = {};
  map_count_ = 0;
}

}  // namespace sono
