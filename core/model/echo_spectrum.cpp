#include "core/model/echo_spectrum.hpp"

namespace sono {

double get_echo_frequency(const Acquisition& acquisition) {
  // Scanners round the demodulation frequency to a divisor of their clock.
  constexpr double kRelativeTolerance = 0.1;
  const double carrier_frequency = std::abs(acquisition.get_carrier_frequency());
  const double fundamental = acquisition.center_frequency;
  if (fundamental == 0) return carrier_frequency;
  const double ratio = carrier_frequency / fundamental;
  const double harmonic = ratio < 1 ? 0.5 : std::round(ratio);
  return std::abs(ratio / harmonic - 1) <= kRelativeTolerance ? harmonic * fundamental : fundamental;
}

}  // namespace sono
