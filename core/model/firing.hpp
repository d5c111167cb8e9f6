// The firing times of the elements. They are fixed by the recording, so changing the sound speed or the wave
// model must preserve them.
#pragma once

#include "core/model/acquisition.hpp"

namespace sono {

// Returns the earliest firing time of the active elements, relative to the transmit's time origin.
double get_first_firing_time(const Acquisition& acquisition, const Transmit& transmit);

// Returns the firing time of each element, inactive ones included, relative to the transmit's time origin.
std::vector<double> get_firing_times(const Acquisition& acquisition, const Transmit& transmit);

// Returns true if elements of opposite polarity cancel more than half of the total apodization weight, so
// that the transmit has no wavefront. The side lobes of a window such as a sinc are below that threshold.
bool is_polarity_coded(const Transmit& transmit);

// Also adjusts `time` of each spherical wave, to preserve the firing time of the element nearest its source.
void set_sound_speed(Acquisition& acquisition, double sound_speed);

}  // namespace sono
