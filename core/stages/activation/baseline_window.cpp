#include "core/stages/activation/baseline_window.hpp"

#include <algorithm>
#include <cmath>

#include "core/base/median.hpp"

namespace sono {
namespace {

constexpr int64_t kMinMapCount = 3;
constexpr size_t kMaxLevelCount = 256;  // sufficient to estimate the median and the deviation

// Limits on the ratio of a map's level to the median.
constexpr double kMaxInitialRatio = 2;
constexpr size_t kMinSpreadCount = 5;  // from this map count on, the spread determines the limit
constexpr double kMinRatioLimit = 1.5;
constexpr double kMaxDeviationCount = 6;  // median absolute deviations: four standard deviations
constexpr double kMaxBias = 0.01;         // tolerated from included maps that later prove to be outliers

}  // namespace

bool BaselineWindow::contains(double time, double start_time, double duration) {
  if (!begin_time_ && time < start_time - kTimeTolerance) return false;
  const bool is_in_window = !begin_time_ || time - *begin_time_ < duration - kTimeTolerance;
  if (!begin_time_) begin_time_ = time;
  if (is_in_window) ++contained_count_;
  return is_in_window || std::ssize(included_levels_) < std::min(contained_count_, kMinMapCount);
}

void BaselineWindow::discard_maps() {
  levels_.clear();
  included_levels_.clear();
}

BaselineWindow::Decision BaselineWindow::classify_map(double level) {
  if (!(level > 0) || !std::isfinite(level)) return Decision::exclude;
  level = std::log(level);
  if (levels_.size() == kMaxLevelCount) levels_.erase(levels_.begin());
  levels_.push_back(level);
  const double median = compute_median(levels_);
  const double spread = compute_median(levels_, [&](double other) { return std::abs(other - median); });
  const double max_deviation = levels_.size() < kMinSpreadCount
                                   ? std::log(kMaxInitialRatio)
                                   : std::max(std::log(kMinRatioLimit), kMaxDeviationCount * spread);
  if (std::abs(level - median) > max_deviation) return Decision::exclude;

  double bias = 0;
  for (const double other : included_levels_)
    if (std::abs(other - median) > max_deviation)
      bias += std::expm1(other - median) / static_cast<double>(included_levels_.size());
  // Once `included_levels_` is full, the baseline is long enough that a drift must not discard it.
  const bool should_replace = std::abs(bias) > kMaxBias && included_levels_.size() < kMaxLevelCount;
  if (should_replace) included_levels_.clear();
  if (included_levels_.size() < kMaxLevelCount) included_levels_.push_back(level);
  return should_replace ? Decision::replace : Decision::include;
}

}  // namespace sono
