// Colour Doppler: axial velocity in m/s, positive towards the probe.
#pragma once

#include "core/stages/common/non_finite_monitor.hpp"
#include "core/stages/common/peak.hpp"
#include "core/stages/common/underflow_check.hpp"
#include "core/stages/stage.hpp"
#include "core/stages/velocity/passes.hpp"

namespace sono {

class Velocity final : public Stage {
 public:
  struct Settings {
    int lag = 1;                 // frames
    double smoothing = 0;        // full width at half maximum, in mm
    double power_threshold = 0;  // dB below the peak; 0: disabled
  };

  Velocity(Device& device, const Stream& input, const Settings& settings);
  bool reconfigure(const Stream& input, const Settings& settings);
  bool can_skip_input() const override { return true; }
  void process(Queue& queue, StageInputs inputs, StageContext& context) override;
  void reset() override { non_finite_monitor_ = {}; }

 private:
  void run(Queue& queue, const Complex* input, float* velocities, int* non_finite_flag);

  Device& device_;
  Settings settings_;
  Stream input_;
  float speed_per_radian_ = 0;
  VelocityPasses passes_;
  PeakFinder peak_finder_;
  NonFiniteMonitor non_finite_monitor_;
  Readback& non_finite_flags_ = add_readback(non_finite_monitor_.make_readback(device_));
  UnderflowCheck underflow_check_{device_};
  std::vector<Smooth> smoothing_;
  Memory correlations_, scratch_;  // allocated when `smoothing` or `power_threshold` first requires them
};

}  // namespace sono
