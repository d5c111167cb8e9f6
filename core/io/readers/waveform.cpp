#include "core/io/readers/waveform.hpp"

#include <algorithm>
#include <complex>
#include <numeric>
#include <vector>

#include "core/base/error.hpp"
#include "core/base/math.hpp"

namespace sono {
namespace {

constexpr double kSampleRate = 250e6;

// (sum x^2)^2 / sum x^4, in samples: proportional to the length of a burst, independent of its amplitude.
double get_effective_duration(std::span<const double> signal) {
  double energy = 0;
  double fourth_moment = 0;
  for (const double value : signal) {
    energy += value * value;
    fourth_moment += value * value * value * value;
  }
  return energy * energy / fourth_moment;
}

}  // namespace

// The analytic signal is averaged over one period of the carrier.
double find_peak_time(std::span<const double> waveform, double carrier) {
  const auto period = static_cast<int64_t>(std::clamp(std::round(kSampleRate / carrier), 1.0, 1e4));
  const auto get_mixed_sample = [&](int64_t i) {
    if (i < 0 || i >= std::ssize(waveform)) return std::complex<double>{};
    return waveform[i] * std::polar(1.0, -2 * kPi * carrier / kSampleRate * static_cast<double>(i));
  };
  std::complex<double> window_sum;
  double max_amplitude = 0;
  double peak_index = 0;
  for (int64_t i = 0; i < std::ssize(waveform) + period; ++i) {
    window_sum += get_mixed_sample(i) - get_mixed_sample(i - period);
    if (std::abs(window_sum) <= max_amplitude) continue;
    max_amplitude = std::abs(window_sum);
    peak_index = static_cast<double>(2 * i - period + 1) / 2;
  }
  return peak_index / kSampleRate;
}

// The autocorrelation is 1.1 to 1.4 times as long as an uncoded pulse, and shorter than a coded one.
void reject_coded_waveform(std::span<const double> waveform, const std::string& name) {
  constexpr double kMinCompression = 1.5;
  constexpr size_t kMaxSampleCount = 1 << 13;
  waveform = waveform.first(std::min(waveform.size(), kMaxSampleCount));
  if (waveform.empty()) return;
  std::vector<double> autocorrelation(2 * waveform.size() - 1);
  for (size_t lag = 0; lag < waveform.size(); ++lag) {
    const std::span suffix = waveform.subspan(lag);
    const double value = std::transform_reduce(suffix.begin(), suffix.end(), waveform.begin(), 0.0);
    autocorrelation[waveform.size() - 1 + lag] = value;
    autocorrelation[waveform.size() - 1 - lag] = value;
  }
  const double compression = get_effective_duration(waveform) / get_effective_duration(autocorrelation);
  if (compression > kMinCompression)
    fail(Fault::format, name, " is a coded excitation: a matched filter shortens it by a factor of ",
         std::round(compression * 10) / 10, "; ", kCodedWaveformRemedy);
}

}  // namespace sono
