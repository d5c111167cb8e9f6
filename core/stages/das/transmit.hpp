// Converts an acquisition's Transmit to the TransmitModel that the kernels evaluate.
#pragma once

#include "core/model/acquisition.hpp"
#include "core/model/propagation.hpp"

namespace sono {

// Returns the fractional sample index of an echo that arrives at `time`, in seconds on the clock of
// `transmit`. Adds the acquisition's lens_delay and pulse_delay.
float time_to_sample(const Acquisition& acquisition, const Transmit& transmit, double time);

// For Wavefront::earliest, appends the firing elements to `firings`.
TransmitModel make_transmit_model(const Acquisition& acquisition, const Transmit& declared_transmit,
                                  bool is_windowed, std::vector<Firing>& firings);

}  // namespace sono
