// Selects the power maps that form the baseline of sonoactivation, on the host. Times are in seconds.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace sono {

class BaselineWindow {
 public:
  static constexpr double kTimeTolerance = 1e-6;      // timestamps are rounded
  enum class Decision { exclude, include, replace };  // `replace` discards the maps included so far

  // Returns whether a map at `time` is in the window, which begins at the first map at or after `start_time`.
  // The window extends past `duration` while too few of its maps have been included.
  bool contains(double time, double start_time, double duration);
  // Call for each map in the window; `level` is its mean power. Detects outliers that no clutter filter
  // flagged.
  Decision classify_map(double level);
  // Call if the earlier maps used another rank or include an outlier. The window's end time is unchanged.
  void discard_maps();

  bool has_begun() const { return begin_time_.has_value(); }

 private:
  std::optional<double> begin_time_;
  std::vector<double> levels_;           // log mean power of the classified maps
  std::vector<double> included_levels_;  // log mean power of the maps in the baseline
  int64_t contained_count_ = 0;          // maps within the duration
};

}  // namespace sono
