// Reads the settings of one track of a zea file. `track` is the group that contains data and scan.
#pragma once

#include "core/io/arrays/hdf5.hpp"
#include "core/io/readers/frame_timing.hpp"
#include "core/io/readers/recording_overrides.hpp"

namespace sono::zea {

struct TransmitSettings {
  // Wave::delays with no delays if the file has none. The times do not include `peak_time`.
  Transmit transmit;
  double center_frequency = 0;
  double demodulation_frequency = 0;
  double peak_time = 0;
  std::vector<double> waveform;  // two-way; empty if it is not recorded
  bool operator==(const TransmitSettings&) const = default;
};

// Reads all fields except the transmits, their frequencies and the rates.
PartialAcquisition read_probe_and_medium(const h5::Node& root, const h5::Node& track);

std::vector<TransmitSettings> read_transmits(const h5::Node& track, int64_t transmit_count,
                                             int64_t element_count, int64_t channel_count);

// Returns the time of each transmit event of `track`, followed by the time of the next event. The result is
// empty if the times are not recorded.
std::vector<SequencerTime> read_event_times(const h5::Node& root, const h5::Node& track, int64_t frame_count,
                                            int64_t transmit_count);

std::vector<std::string> list_unused_fields(const h5::Node& root, const h5::Node& track);

}  // namespace sono::zea
