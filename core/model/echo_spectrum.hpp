// The frequency and the spectral orientation of the echoes in IQ data.
#pragma once

#include "core/model/acquisition.hpp"

namespace sono {

// Returns a non-negative frequency in Hz: `center_frequency` or, if the demodulated band excludes the
// fundamental, the harmonic or subharmonic in that band.
double get_echo_frequency(const Acquisition& acquisition);

// Returns true if motion towards the probe produces a negative Doppler frequency.
inline bool is_spectrum_inverted(const Acquisition& acquisition) {
  return (acquisition.get_carrier_frequency() < 0) != (acquisition.iq_sign < 0);
}

}  // namespace sono
