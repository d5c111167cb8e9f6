// Functional imaging: converts power maps to percent change from a baseline, or correlation with a stimulus.
#pragma once

#include <optional>

#include "core/stages/activation/baseline_window.hpp"
#include "core/stages/activation/passes.hpp"
#include "core/stages/activation/protocol.hpp"
#include "core/stages/common/non_finite_monitor.hpp"
#include "core/stages/common/peak.hpp"
#include "core/stages/stage.hpp"

namespace sono {

enum class ActivationMode { change, correlation };

class Activation final : public Stage {
 public:
  // Times are in seconds, on the clock of the buffer timestamps.
  struct Settings {
    ActivationMode mode = ActivationMode::change;
    double baseline = 5;
    double baseline_start = 0;
    std::string stimulus;
    double stimulus_period = 0;  // 0: no repetition
    double stimulus_level = 0;   // added to `stimulus`
    double response_delay = 0;
    double memory = 0;           // decay time of the correlation sums; 0: no decay
    double power_threshold = 0;  // dB below the baseline's peak; 0: disabled
    std::string regions;
    bool prompt = false;
  };

  // A change in any of these restarts the baseline, since it may change the level of the maps.
  static constexpr std::array kProvenanceKeys{kAssumedTiming,         kBeamformingMethod,
                                              kChangedSettings,       kClutterFilters,
                                              kClutterWindowDuration, kPowerIntegrationDuration};

  Activation(Device& device, const Stream& input, const Settings& settings);
  bool reconfigure(const Stream& input, const Settings& settings);
  void process(Queue& queue, StageInputs inputs, StageContext& context) override;
  void drain(Queue& queue, StageContext& context, DrainReason reason) override;
  void check_result() const override;
  void reset() override;

 private:
  struct Regions {
    Regions(Device& device, const std::vector<std::vector<int32_t>>& region_voxels);

    SumRegions pass{};
    Memory voxels, voxel_offsets;
  };

  double compute_time(const BufferTiming& timing);
  double evaluate_stimulus(double time) const;
  bool is_in_transient(double time, const BufferTiming& timing, Reporter& reporter);
  double measure_mean(Queue& queue, const float* power);
  bool prepare_baseline(Queue& queue, const float* power, const BufferTiming& timing, double time,
                        bool is_steady);
  void correlate(Queue& queue, const float* power, double time, bool is_outlier, float* output);

  Device& device_;
  Settings settings_;
  Stream input_;
  ActivationPasses passes_;
  PeakFinder peak_finder_;
  NonFiniteMonitor non_finite_monitor_;
  Readback& non_finite_flags_ = add_readback(non_finite_monitor_.make_readback(device_));
  std::vector<Interval> stimulus_blocks_;
  // After `regions` changes, the old regions stay until their pending sums have been reported.
  std::unique_ptr<Regions> regions_, old_regions_;
  Readback& old_region_sums_ = add_readback({});
  Readback& region_sums_ = add_readback({});
  Memory baselines_, correlation_sums_, map_sums_;
  BaselineWindow window_;
  bool has_baseline_begun_ = false;
  BufferTiming last_timing_;
  int64_t last_time_ = 0;  // nanoseconds
  bool is_baseline_stale_ = true, has_stimulus_varied_ = false;
  bool has_input_changed_ = false;
  double transient_end_ = -INFINITY;
  std::optional<double> last_correlation_time_, first_stimulus_;
  int64_t map_count_ = 0;
};

}  // namespace sono
