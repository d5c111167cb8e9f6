// The acquisition parameters: probe, transmits, timing and frequencies, in SI units.
// x is lateral (along the array), y is elevational and z is axial, into the body.
// docs/reference/acquisition.md specifies the JSON form.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/math.hpp"
#include "core/model/raw_layout.hpp"

namespace sono {

constexpr int64_t kMaxElementCount = 1 << 16, kMaxTransmitCount = 1 << 16;

struct Element {
  Vec3 position;
  Vec3 normal{0, 0, 1};
  Vec3 line;  // from the centre to one end of a row-column element; zero for a point element
  bool operator==(const Element&) const = default;
};

enum class Wave {
  plane,      // passes the origin along `direction` at `time`
  diverging,  // leaves `source` at `time`
  focused,    // reaches `source` at `time`
  delays,     // is defined by the per-element `delays`
  none,       // the medium emits at `time` (photoacoustics)
};

// All times of a transmit are relative to a time origin that is specific to that transmit.
struct Transmit {
  Wave wave = Wave::plane;
  Vec3 direction{0, 0, 1};
  Vec3 source;
  double time = 0;
  std::vector<double> delays;       // firing time of each element; only for Wave::delays
  std::vector<double> apodization;  // weight of each element, 0 if inactive; empty if all fire
  double start_time = 0;            // time of sample 0
  double phase_time = 0;            // time at which the demodulation carrier has phase 0
  std::vector<int> channel_map;     // overrides Acquisition::channel_map for this transmit

  bool is_firing(size_t element) const { return apodization.empty() || apodization[element] != 0; }
  bool operator==(const Transmit&) const = default;
};

// A frequency, rate or size of 0 means unknown.
struct Acquisition {
  std::vector<Element> elements;  // empty for data that was imported as beamformed
  double element_width = 0;
  std::vector<Transmit> transmits;
  std::vector<int> channel_map;  // element index of each channel, -1 if dead; empty for the identity map

  double sampling_frequency = 0;
  double center_frequency = 0;
  double demodulation_frequency = 0;  // signed, for IQ data; 0 means center_frequency
  double bandwidth = 0;               // two-sided bandwidth of the echoes
  int iq_sign = 1;                    // -1 if the samples are I - jQ
  double sound_speed = 1540;
  double lens_delay = 0;   // one-way delay through the lens
  double pulse_delay = 0;  // from firing to the peak of the two-way pulse

  double frame_rate = 0;       // compounded frames per second within an ensemble
  double ensemble_period = 0;  // time between the starts of bursts; 0 for continuous acquisition

  std::optional<RawLayout> layout;  // set for channel data in a vendor-specific memory order

  int64_t get_channel_count() const;
  int get_element_index(size_t transmit, size_t channel) const;
  double get_carrier_frequency() const {
    return demodulation_frequency != 0 ? demodulation_frequency : center_frequency;
  }
  bool operator==(const Acquisition&) const = default;
};

// Throws an Error that names the field if `acquisition` is inconsistent or a value is out of range.
void validate(const Acquisition& acquisition);

// Parses and validates `text`. Accepts the short forms for regular probes and angle lists.
Acquisition acquisition_from_json(std::string_view text);
// The result is deterministic, and round-trips exactly through acquisition_from_json().
std::string to_json(const Acquisition& acquisition);

// The array is centred on the origin. The column index (x) varies fastest.
std::vector<Element> make_matrix_probe(int column_count, int row_count, double pitch_x, double pitch_y);
inline std::vector<Element> make_linear_probe(int element_count, double pitch) {
  return make_matrix_probe(element_count, 1, pitch, 0);
}
// The apex is at the origin; `pitch` is measured along the arc.
std::vector<Element> make_convex_probe(int element_count, double pitch, double radius);
// Returns `column_count` line elements along y, then `row_count` line elements along x.
std::vector<Element> make_row_column_probe(int column_count, int row_count, double pitch_x, double pitch_y);

}  // namespace sono
