// Estimates the carrier of RF from the spectrum of its first frame.
#include <algorithm>
#include <array>

#include "core/device/device.hpp"
#include "core/io/readers/readers.hpp"

namespace sono {
namespace {

constexpr int kBinCount = 256;  // from 0 to half the sampling frequency
using Spectrum = std::array<double, kBinCount + 1>;

// Returns the cosine transform of the Hann-tapered autocorrelation, summed over <= kMaxRecordCount records.
Spectrum compute_mean_spectrum(const Stream& frame, const void* data) {
  constexpr int64_t kLagCount = 96, kMaxRecordCount = 64, kMaxSampleCount = 8192;
  const int64_t sample_count = std::min(frame.size("sample"), kMaxSampleCount);
  const int64_t channel_count = frame.size("channel");
  const int64_t record_count = channel_count * frame.size("transmit"), stride = frame.get_stride("sample");
  std::array<double, kLagCount> correlation{};
  std::vector<double> record(sample_count);
  for (int64_t index = 0; index < record_count; index += ceil_div(record_count, kMaxRecordCount)) {
    const int64_t record_offset = index / channel_count * frame.get_stride("transmit") +
                                  index % channel_count * frame.get_stride("channel");
    double mean = 0;
    for (int64_t i = 0, offset = record_offset; i < sample_count; ++i, offset += stride) {
      record[i] = frame.type == DataType::int16
                      ? static_cast<float>(static_cast<const int16_t*>(data)[offset])
                      : static_cast<const float*>(data)[offset];
      mean += record[i] / static_cast<double>(sample_count);
    }
    for (int64_t lag = 0; lag < kLagCount; ++lag)
      for (int64_t i = lag; i < sample_count; ++i)
        correlation[lag] += (record[i] - mean) * (record[i - lag] - mean);
  }
  Spectrum spectrum{};
  for (int lag = 0; lag < kLagCount; ++lag) {
    const double taper = std::pow(std::cos(kPi / 2 * lag / kLagCount), 2);
    const double weight = (lag > 0 ? 2 : 1) * taper * correlation[lag];
    for (int bin = 0; bin <= kBinCount; ++bin)
      spectrum[bin] += weight * std::cos(kPi * bin * lag / kBinCount);
  }
  return spectrum;
}

// Returns the centroid of the band within 6 dB of the peak, in cycles per sample. Returns 0 if there are
// several such bands, or if the band includes 0 or the Nyquist frequency.
double compute_band_centroid(const Spectrum& spectrum) {
  const double peak = std::ranges::max(spectrum);
  const auto is_above_threshold = [&](double power) { return power > peak / 4; };
  const auto* band_begin = std::ranges::find_if(spectrum, is_above_threshold);
  const auto* band_end = std::find_if(spectrum.rbegin(), spectrum.rend(), is_above_threshold).base();
  if (!(peak > 0) || band_begin == spectrum.begin() || band_end == spectrum.end()) return 0;
  if (*std::min_element(band_begin, band_end) < peak / 20) return 0;
  double power = 0, moment = 0;
  for (const auto* bin = band_begin; bin != band_end; ++bin) {
    power += *bin;
    moment += *bin * static_cast<double>(bin - spectrum.begin());
  }
  return moment / power / (2 * kBinCount);
}

double compute_pitch(const std::vector<Element>& elements) {
  double pitch = elements.size() > 1 ? INFINITY : 0;
  for (size_t i = 1; i < elements.size(); ++i)
    pitch = std::min(pitch, norm(elements[i].position - elements[0].position));
  return pitch;
}

}  // namespace

void estimate_carrier(Recording& recording) {
  constexpr double kMaxPitch = 2;  // wavelengths
  Stream& frame = recording.info.frame;
  Acquisition& acquisition = frame.acquisition;
  get_cpu_device().check_free_memory(frame.bytes());
  const auto samples = std::make_unique_for_overwrite<char[]>(frame.bytes());
  recording.read(0, 1, samples.get());
  const double fs = acquisition.sampling_frequency;
  const double centroid = compute_band_centroid(compute_mean_spectrum(frame, samples.get()));
  const double carrier = std::round(fs * centroid / 1e3) * 1e3;
  // Bandpass sampling aliases a carrier of fs - f to f. That carrier is excluded only if the pitch is at
  // least kMaxPitch of its wavelengths.
  const double pitch = compute_pitch(acquisition.elements);
  const bool may_be_aliased = pitch * (fs - carrier) < kMaxPitch * acquisition.sound_speed;
  std::string message = "the RF spectrum has no single band; set center-frequency";
  if (carrier > 0 && may_be_aliased) {
    message = concat("the estimate is ambiguous: ", carrier / 1e6, " MHz or, if bandpass-sampled, ",
                     (fs - carrier) / 1e6, " MHz; set center-frequency");
  } else if (carrier > 0) {
    acquisition.center_frequency = carrier;
    message = concat("was estimated from the spectrum as ", carrier / 1e6,
                     " MHz; set center-frequency to override it");
  }
  recording.info.warnings.push_back("the carrier is not recorded, and " + message);
}

}  // namespace sono
