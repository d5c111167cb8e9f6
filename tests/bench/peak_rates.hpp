// Measures a device's peak bandwidth and arithmetic rates.
#pragma once

#include <array>

#include "core/device/device.hpp"

namespace sono::bench {

enum class ArithmeticType { fp16, fp32, fp64 };

struct PeakRates {
  double copy_bandwidth = 0;      // bytes read and written, per second
  double upload_bandwidth = 0;    // bytes per second from pinned memory; 0 for the CPU
  std::array<double, 3> flops{};  // operations per second, indexed by ArithmeticType

  // Returns the roofline bound on the time to move `bytes` and execute `operation_count` operations.
  double compute_min_ms(double bytes, double operation_count, ArithmeticType arithmetic) const;
};

PeakRates measure_peak_rates(Device& device);

// Times register-only multiply-adds on all threads.
double measure_cpu_fp32_flops();

}  // namespace sono::bench
