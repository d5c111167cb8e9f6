// Detects outlier ensembles for the clutter filters, on the host. docs/guides/clutter-filters.md defines the
// criteria.
#pragma once

#include <array>
#include <deque>
#include <span>

#include "core/base/reporter.hpp"
#include "core/model/stream.hpp"
#include "core/stages/common/passes.hpp"

namespace sono {

// Statistics of one ensemble. `power` and `changes` are means over its values.
struct ChangeStatistics {
  double power = 0;
  double zero_frame_count = 0;
  std::array<double, MeasureChange::kLagCount> changes{};  // at a lag of 1 frame, and of frame_count / 4
};

// Measures ChangeStatistics on a fixed sample of voxels.
class ChangeMeter {
 public:
  ChangeMeter(Device& device, int64_t voxel_count, int64_t max_frame_count);

  // See MeasureChange::weights.
  void enqueue(Queue& queue, const void* ensemble, int64_t frame_count, const float* weights = nullptr);
  // Valid after the work of enqueue() has completed.
  ChangeStatistics read() const;

 private:
  CommonPasses passes_;
  MeasureChange pass_{};
  Memory sums_;
};

enum class EnsembleContent { valid, zeros, non_finite };

class OutlierDetector {
 public:
  // Adds the next ensemble. Returns true if it requires check_motion(), or false if it is accepted.
  // `duration` is the time that its frames span in seconds, or 0 if unknown.
  bool begin_ensemble(const BufferTiming& timing, double duration, const ChangeStatistics& stats);
  int64_t get_ensemble_index() const { return ensemble_count_ - 1; }

  // `spectrum` is the mean power of each component, strongest first. The filter retains indices >= its rank.
  void set_spectrum(int64_t ensemble_index, std::vector<double> spectrum);

  // Requires the spectra of all ensembles so far. Sets `timing.is_outlier` for a motion burst or missing
  // frames. Returns the indices of any initial ensembles that are outliers on retest, and sets
  // `timing.follows_outlier` if there are any.
  std::vector<int64_t> check_motion(int rank, BufferTiming& timing, Reporter& reporter);

  // Replaces begin_ensemble() for an ensemble with invalid `content`. Sets `timing.is_outlier`.
  static void flag_content(EnsembleContent content, BufferTiming& timing, Reporter& reporter);

 private:
  struct Ensemble {
    int64_t index;
    BufferTiming timing;
    double duration;
    ChangeStatistics stats;
    std::vector<double> spectrum;
  };
  using Reference = std::vector<const Ensemble*>;

  Reference select_reference(const Ensemble& candidate) const;
  static bool has_excess_motion(const Ensemble& candidate, const Reference& reference);
  static bool has_missing_frames(const Ensemble& candidate, const Reference& reference);
  const char* find_cause(const Ensemble& candidate, int rank) const;
  static bool is_motion_burst(const Ensemble& candidate, const Reference& reference, int rank);
  bool needs_retest(const Ensemble& ensemble) const;

  std::deque<Ensemble> history_;  // the accepted ensembles, followed by the current one
  int64_t ensemble_count_ = 0;
  int64_t last_burst_index_ = -1;
  int64_t successive_burst_count_ = 0;
};

}  // namespace sono
