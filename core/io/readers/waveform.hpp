// Measurements of a two-way pulse waveform that is sampled at 250 MHz, as Verasonics and zea store it.
#pragma once

#include <span>
#include <string>

namespace sono {

constexpr const char* kCodedWaveformRemedy =
    "compress the echoes with sonodemod's fir, and set the remaining \"pulse_delay\" in the acquisition file";

// Returns the time in seconds from the first sample to the envelope peak. `carrier` is in Hz.
double find_peak_time(std::span<const double> waveform, double carrier);

// Throws if `waveform` is a chirp or another coded excitation, whose echoes need a matched filter. `name` is
// the field name for the error message.
void reject_coded_waveform(std::span<const double> waveform, const std::string& name);

}  // namespace sono
