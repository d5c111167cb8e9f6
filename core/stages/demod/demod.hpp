// Demodulates RF to baseband IQ. IQ input is copied unchanged.
#pragma once

#include "core/stages/demod/job.hpp"

namespace sono {

class Demod final : public Transform {
 public:
  struct Settings {
    double bandwidth = 0;  // Hz between the -6 dB points; 0 selects Acquisition::bandwidth
    int decimation = 0;    // 0 derives it from the bandwidth
    std::string fir;       // path of an .npy file of taps at the RF sampling frequency
  };

  Demod(Device& device, const Stream& input, const Settings& settings);
  void run(Queue& queue, const void* input, void* output) override;

  // An upper bound on the output magnitude, or 0 if the input type has no bound.
  float get_max_magnitude() const { return max_magnitude_; }

 private:
  PlanPtr<DemodJob> plan_;
  float max_magnitude_ = 0;
};

}  // namespace sono
