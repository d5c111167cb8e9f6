#include "core/stages/common/outlier_detector.hpp"

#include <algorithm>
#include <numeric>

#include "core/base/median.hpp"

namespace sono {
namespace {

constexpr int64_t kSampledVoxelCount = 1024;

constexpr size_t kMaxHistorySize = 32;
// The reference must span a heartbeat; otherwise systole would be an outlier relative to diastole.
constexpr double kMinReferenceDuration = 0.25;  // seconds of frames
constexpr size_t kMinReferenceSize = 8;         // ensembles; sufficient even if they span less time
// Every kAdaptationPeriod-th consecutive outlier joins the reference, which thus adapts to sustained motion.
constexpr int kAdaptationPeriod = 8;

constexpr double kMinMotionRatio = 8;  // about 2.8 times the median speed or displacement
constexpr double kMinResidualRatio = 1.25;
// Additional blood signal increases `changes` at any lag by at most twice its power.
constexpr double kMaxChangePerBloodPower = 2.5;
constexpr double kPowerFluctuation = 0.1;  // fraction of the total power, caused by tissue motion

void report_outlier(const BufferTiming& timing, const char* cause, Reporter& reporter) {
  reporter.report("sono-outlier", {{"sequence", timing.sequence},
                                   {"time", timing.time},
                                   {"duration", timing.duration},
                                   {"cause", cause}});
}

}  // namespace

ChangeMeter::ChangeMeter(Device& device, int64_t voxel_count, int64_t max_frame_count) : passes_(device) {
  pass_.sample = {voxel_count, std::min(voxel_count, kSampledVoxelCount)};
  pass_.group_count = ceil_div<int64_t>(pass_.sample.count, MeasureChange::kGroupSize);
  const int64_t sum_count = pass_.group_count + max_frame_count;
  sums_ = device.allocate(sum_count * sizeof(MeasureChange::Sum), MemoryLocation::host);
  pass_.sums = sums_.data<MeasureChange::Sum>();
}

void ChangeMeter::enqueue(Queue& queue, const void* ensemble, int64_t frame_count, const float* weights) {
  pass_.count = pass_.group_count + frame_count;
  pass_.weights = weights;
  pass_.input = static_cast<const Complex*>(ensemble);
  pass_.frame_count = static_cast<int>(frame_count);
  pass_.lags[0] = 1;
  pass_.lags[1] = std::max(pass_.frame_count / 4, 2);
  passes_(queue, pass_);
}

ChangeStatistics ChangeMeter::read() const {
  const auto voxel_count = static_cast<double>(pass_.sample.count);
  ChangeStatistics stats;
  for (const MeasureChange::Sum& sum : std::span(pass_.sums, pass_.group_count)) {
    stats.power += sum.energy;
    for (int k = 0; k < MeasureChange::kLagCount; ++k) stats.changes[k] += sum.changes[k];
  }
  stats.zero_frame_count = static_cast<double>(std::ranges::count(
      std::span(pass_.sums + pass_.group_count, pass_.frame_count), 0.F, &MeasureChange::Sum::energy));
  stats.power /= voxel_count * pass_.frame_count;
  for (int k = 0; k < MeasureChange::kLagCount; ++k)
    stats.changes[k] /= voxel_count * std::max(pass_.frame_count - pass_.lags[k], 1);
  return stats;
}

void OutlierDetector::flag_content(EnsembleContent content, BufferTiming& timing, Reporter& reporter) {
  if (!timing.is_outlier)
    report_outlier(timing, content == EnsembleContent::zeros ? "zeros" : "non-finite", reporter);
  timing.is_outlier = true;
}

// The first ensembles had no reference on arrival, so they are retested as later ensembles arrive.
bool OutlierDetector::needs_retest(const Ensemble& ensemble) const {
  return ensemble_count_ <= int64_t{kMinReferenceSize} + 1 && &ensemble != &history_.back();
}

bool OutlierDetector::begin_ensemble(const BufferTiming& timing, double duration,
                                     const ChangeStatistics& stats) {
  if (history_.size() == kMaxHistorySize) history_.pop_front();
  history_.push_back({ensemble_count_++, timing, duration, stats, {}});
  return std::ranges::any_of(history_, [&](const Ensemble& candidate) {
    if (!needs_retest(candidate) && &candidate != &history_.back()) return false;
    const Reference reference = select_reference(candidate);
    return has_excess_motion(candidate, reference) || has_missing_frames(candidate, reference);
  });
}

void OutlierDetector::set_spectrum(int64_t ensemble_index, std::vector<double> spectrum) {
  const auto it = std::ranges::find(history_, ensemble_index, &Ensemble::index);
  if (it != history_.end()) it->spectrum = std::move(spectrum);
}

// Returns the other ensembles of `history_`, or none if they are too few to form a reference.
OutlierDetector::Reference OutlierDetector::select_reference(const Ensemble& candidate) const {
  Reference reference;
  double duration = 0;
  for (const Ensemble& other : history_) {
    if (&other == &candidate) continue;
    reference.push_back(&other);
    duration += other.duration;
  }
  return duration >= kMinReferenceDuration || reference.size() >= kMinReferenceSize ? reference : Reference{};
}

// `changes` are divided by the total power, so that a gain change is not classified as motion.
bool OutlierDetector::has_excess_motion(const Ensemble& candidate, const Reference& reference) {
  for (int k = 0; k < MeasureChange::kLagCount && !reference.empty(); ++k) {
    const auto get_fraction = [k](const Ensemble* ensemble) {
      return ensemble->stats.power > 0 ? ensemble->stats.changes[k] / ensemble->stats.power : 0;
    };
    if (get_fraction(&candidate) > kMinMotionRatio * compute_median(reference, get_fraction)) return true;
  }
  return false;
}

// An upstream filter may output zeros for its first frame, so one zero frame above the median is allowed.
bool OutlierDetector::has_missing_frames(const Ensemble& candidate, const Reference& reference) {
  const auto get_zero_count = [](const Ensemble* ensemble) { return ensemble->stats.zero_frame_count; };
  return !reference.empty() && get_zero_count(&candidate) > compute_median(reference, get_zero_count) + 1;
}

// Returns the `cause` field of the report, or null if `candidate` is not an outlier.
const char* OutlierDetector::find_cause(const Ensemble& candidate, int rank) const {
  const Reference reference = select_reference(candidate);
  if (has_missing_frames(candidate, reference)) return "zeros";
  return is_motion_burst(candidate, reference, rank) ? "motion" : nullptr;
}

bool OutlierDetector::is_motion_burst(const Ensemble& candidate, const Reference& reference, int rank) {
  if (!has_excess_motion(candidate, reference)) return false;
  const auto get_residual = [rank](const Ensemble* ensemble) {
    return std::accumulate(ensemble->spectrum.begin() + rank, ensemble->spectrum.end(), 0.0);
  };
  const double residual = get_residual(&candidate);
  const double typical_residual = compute_median(reference, get_residual);

  // A hemodynamic response scales most retained components equally; tissue leakage scales the first few far
  // more.
  std::vector<int> retained_indices((std::ssize(candidate.spectrum) - rank) / 2);
  std::ranges::iota(retained_indices, rank);
  const auto get_gain = [&](int k) {
    const double median_power = compute_median(reference, [k](auto* other) { return other->spectrum[k]; });
    return median_power > 0 ? candidate.spectrum[k] / median_power : 1;
  };
  const double common_gain =
      retained_indices.size() < 3 ? 1 : std::max(compute_median(retained_indices, get_gain), 1.0);

  // Motion transfers power out of the static part of the signal, whereas blood increases the total power.
  const double typical_power = compute_median(reference, [](auto* other) { return other->stats.power; });
  const auto get_static_power = [](auto* other) { return other->stats.power - other->stats.changes[1]; };
  const double typical_static_power = compute_median(reference, get_static_power);
  const bool loses_static_power =
      typical_static_power > typical_power / 2 && get_static_power(&candidate) < typical_static_power / 2;
  if (residual <= kMinResidualRatio * (loses_static_power ? 1 : common_gain) * typical_residual) return false;
  if (loses_static_power) return true;
  const double added_power = candidate.stats.power - typical_power;
  const double max_added_power = std::max(added_power, 0.0) + kPowerFluctuation * typical_power;
  const double max_blood_power = std::min(residual - typical_residual, max_added_power);
  for (int k = 0; k < MeasureChange::kLagCount; ++k) {
    const double baseline = compute_median(reference, [k](auto* other) { return other->stats.changes[k]; });
    const double added_change = candidate.stats.changes[k] - baseline;
    // Blood that is stronger than tissue is removed instead of the tissue, so only the total power shows it.
    const bool matches_added_power =
        added_change < kMaxChangePerBloodPower * added_power && added_power < 2 * candidate.stats.changes[1];
    if (added_change > kMaxChangePerBloodPower * max_blood_power && !matches_added_power) return true;
  }
  return false;
}

std::vector<int64_t> OutlierDetector::check_motion(int rank, BufferTiming& timing, Reporter& reporter) {
  const Ensemble& current = history_.back();
  if (const char* cause = find_cause(current, rank)) {
    report_outlier(timing, cause, reporter);
    timing.is_outlier = true;
    successive_burst_count_ = last_burst_index_ == current.index - 1 ? successive_burst_count_ + 1 : 1;
    last_burst_index_ = current.index;
    if (successive_burst_count_ % kAdaptationPeriod != 0) history_.pop_back();
    return {};
  }
  std::vector<int64_t> burst_indices;
  for (const Ensemble& previous : history_) {
    const char* cause = needs_retest(previous) ? find_cause(previous, rank) : nullptr;
    if (!cause) continue;
    report_outlier(previous.timing, cause, reporter);
    burst_indices.push_back(previous.index);
    timing.follows_outlier = true;
  }
  std::erase_if(history_, [&](auto& other) { return std::ranges::contains(burst_indices, other.index); });
  return burst_indices;
}

}  // namespace sono
