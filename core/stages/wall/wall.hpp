// Wall filters: clutter filters that process each voxel's frames independently.
#pragma once

#include "core/model/continuity.hpp"
#include "core/stages/common/non_finite_monitor.hpp"
#include "core/stages/common/outlier_detector.hpp"
#include "core/stages/common/peak.hpp"
#include "core/stages/wall/job.hpp"

namespace sono {

enum class WallMode { mean, polynomial, butterworth };

class Wall final : public Stage {
 public:
  struct Settings {
    WallMode mode = WallMode::polynomial;
    int order = 2;
    double cutoff_frequency = 50;
  };

  Wall(Device& device, const Stream& input, const Settings& settings);
  bool reconfigure(const Stream& input, const Settings& settings);
  bool can_skip_input() const override { return settings_.mode != WallMode::butterworth; }
  void process(Queue& queue, StageInputs inputs, StageContext& context) override;
  void reset() override;

 private:
  // Kernel results in host memory.
  struct Scalars {
    int has_non_finite;
    float peak;
  };

  void flag_outlier(Queue& queue, BufferTiming& timing, Reporter& reporter);
  void design_regression(Device& device, int degree);
  void design_high_pass(const Settings& settings);
  void update_output();

  Settings settings_;
  Stream input_;
  ContinuityTracker continuity_;
  WallJob::Args args_{};
  Memory filter_memory_;  // backs `args_.basis` or `args_.state`
  PlanPtr<WallJob> plan_;
  NonFiniteMonitor non_finite_monitor_;
  ChangeMeter input_meter_, output_meter_;
  PeakFinder peak_finder_;
  Memory scalars_;
  OutlierDetector detector_;
  bool has_seen_finite_ = false;
};

}  // namespace sono
