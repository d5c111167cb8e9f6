#include "core/stages/demod/demod.hpp"

#include <algorithm>
#include <complex>
#include <utility>

#include "core/base/error.hpp"
#include "core/base/fractional_delay.hpp"
#include "core/io/readers/npy_array.hpp"

namespace sono {
namespace {

Complex make_polar(double magnitude, double cycles) {
  return {static_cast<float>(magnitude * std::cos(2 * kPi * cycles)),
          static_cast<float>(magnitude * std::sin(2 * kPi * cycles))};
}

// Returns a Hann-windowed sinc with unit DC gain and -6 dB at `cutoff` cycles per sample. Its half-width is
// 2 / cutoff samples, so the response is flat up to 0.5 x cutoff and below -44 dB from 1.5 x cutoff.
std::vector<double> design_low_pass(double cutoff) {
  const double half_width = 2 / cutoff;
  const int radius = static_cast<int>(std::ceil(half_width - 1e-6)) - 1;
  std::vector<double> taps;
  for (int k = -radius; k <= radius; ++k) {
    const double x = 2 * kPi * cutoff * k;
    taps.push_back((k == 0 ? 1 : std::sin(x) / x) * std::pow(std::cos(kPi * k / (2 * half_width)), 2));
  }
  const double gain = std::ranges::fold_left(taps, 0.0, std::plus{});
  for (double& tap : taps) tap /= gain;
  return taps;
}

double choose_cutoff(const Acquisition& acquisition, const Demod::Settings& settings) {
  const double fs = acquisition.sampling_frequency, carrier = std::abs(acquisition.get_carrier_frequency());
  const double bandwidth = settings.bandwidth > 0 ? settings.bandwidth : acquisition.bandwidth;
  const double cutoff = bandwidth > 0 ? bandwidth / 2 : std::min(carrier, fs / 4);
  if (cutoff < fs / 2000 || cutoff > fs / 2)
    fail(Fault::settings, "bandwidth=", 2 * cutoff, " is out of range for sampling_frequency=", fs,
         "; set bandwidth between ", fs / 1000, " and ", fs, " Hz");
  if (std::abs(std::remainder(2 * carrier, fs)) < fs * 1e-3)
    fail(Fault::format, "sampling_frequency=", fs, " aliases the ", carrier,
         " Hz carrier onto its mirror image; check the sampling and centre frequencies");
  return cutoff;
}

// Returns the largest decimation that preserves the passband and at least one sample per carrier period.
int choose_decimation(const Acquisition& acquisition, double cutoff) {
  const double fs = acquisition.sampling_frequency, carrier = std::abs(acquisition.get_carrier_frequency());
  if (fs < 2 * carrier) return 1;
  return std::max(1, static_cast<int>(fs / std::max(carrier, 2 * cutoff) + 1e-6));
}

// Convolves job.taps with the FIR filter in the file `path`, whose centre tap has zero delay. `cycles` is the
// carrier frequency in cycles per sample.
void add_fir(DemodJob& job, const std::string& path, double cycles) {
  constexpr int64_t kMaxTapCount = 1 << 14;
  const NpyArray fir = load_npy_array(path, "fir", kMaxTapCount);
  const int tap_count = static_cast<int>(fir.values.size() / (fir.is_complex ? 2 : 1)),
            centre = (tap_count - 1) / 2;
  if (tap_count == 0 || (tap_count > 1 && std::ranges::max(fir.shape) != tap_count))
    fail(Fault::format, "fir=", path, " contains ", fir.to_string(), "; expected one row of at most ",
         kMaxTapCount, " taps");
  std::vector<std::complex<double>> combined_taps(job.taps.size() + tap_count - 1);
  for (int64_t j = 0; j < tap_count; ++j) {
    std::complex<double> tap = fir.values[j];
    if (fir.is_complex)
      tap = std::complex<double>(fir.values[2 * j], fir.values[2 * j + 1]) *
            std::polar(1.0, 2 * kPi * cycles * static_cast<double>(j - centre));
    for (size_t k = 0; k < job.taps.size(); ++k)
      combined_taps[k + tap_count - 1 - j] += tap * std::complex<double>(job.taps[k].re, job.taps[k].im);
  }
  job.centre += tap_count - 1 - centre;
  job.taps.clear();
  for (const auto tap : combined_taps)
    job.taps.push_back({static_cast<float>(tap.real()), static_cast<float>(tap.imag())});
}

// Returns the job that mixes RF to baseband. Sets sampling_frequency and demodulation_frequency of
// `acquisition` to those of the output.
DemodJob make_mixer_job(const Stream& input, const Demod::Settings& settings, Acquisition& acquisition) {
  const double fs = acquisition.sampling_frequency, carrier = std::abs(acquisition.get_carrier_frequency());
  if (carrier == 0) fail(Fault::format, "the RF carrier frequency is 0; set center-frequency on the source");
  const double cutoff = choose_cutoff(acquisition, settings);

  DemodJob job{.input = make_channel_view(input)};
  job.decimation = settings.decimation > 0 ? settings.decimation : choose_decimation(acquisition, cutoff);
  job.sample_count = ceil_div(job.input.sample_count, job.decimation);
  const std::vector<double> taps = design_low_pass(cutoff / fs);
  job.centre = static_cast<int>(taps.size() / 2);
  // Mixing is factored into the taps and one phase rotation per output sample. The factor 2 compensates for
  // the removed negative-frequency half of the spectrum.
  for (int k = 0; k < std::ssize(taps); ++k)
    job.taps.push_back(make_polar(2 * taps[k], -carrier / fs * (k - job.centre)));
  if (!settings.fir.empty()) add_fir(job, settings.fir, carrier / fs);
  for (const Transmit& transmit : acquisition.transmits)
    for (int m = 0; m < job.sample_count; ++m)
      job.rotation.push_back(
          make_polar(1, -carrier * (transmit.start_time - transmit.phase_time + m / fs * job.decimation)));

  acquisition.sampling_frequency = fs / job.decimation;
  acquisition.demodulation_frequency = carrier;
  return job;
}

// Returns the job that converts interleaved I and Q values to IQ. Q is interpolated to the sample times of I.
DemodJob make_iq_pair_job(const Stream& input, const RawLayout& layout) {
  const double lag = layout.q_delay * input.acquisition.sampling_frequency;  // in IQ samples
  const std::vector<float> delay_taps = make_fractional_delay_taps(lag);
  DemodJob job{
      .input = make_channel_view(input), .decimation = 2, .centre = static_cast<int>(delay_taps.size()) - 1};
  job.sample_count = job.input.sample_count / 2;
  for (size_t k = 0; k < delay_taps.size(); ++k) {
    job.taps.push_back({k == delay_taps.size() / 2 ? 1.F : 0.F, 0});
    job.taps.push_back({0, static_cast<float>(input.acquisition.iq_sign) * delay_taps[k]});
  }
  job.rotation.assign(static_cast<size_t>(job.input.transmit_count) * job.sample_count, {1, 0});
  return job;
}

}  // namespace

Demod::Demod(Device& device, const Stream& input, const Settings& settings) {
  output_ = input;
  const bool is_paired = input.acquisition.layout && input.acquisition.layout->has_iq_pairs;
  if ((is_complex(input.type) || is_paired) && !settings.fir.empty())
    fail(Fault::settings, "fir=", settings.fir, " requires RF, but the input is already IQ; unset fir");
  if (is_complex(input.type)) return;
  Acquisition acquisition = input.acquisition;
  const std::optional<RawLayout> layout = std::exchange(acquisition.layout, std::nullopt);
  const DemodJob job =
      is_paired ? make_iq_pair_job(input, *layout) : make_mixer_job(input, settings, acquisition);
  acquisition.iq_sign = 1;
  output_.axes =
      make_channel_stream(acquisition, DataType::complex64, job.input.frame_count, job.sample_count).axes;
  output_.type = DataType::complex64;
  output_.acquisition = std::move(acquisition);
  plan_ = device.make_plan(job);
  if (input.type == DataType::int16)
    for (const Complex tap : job.taps) max_magnitude_ += 32768 * std::hypot(tap.re, tap.im);
}

void Demod::run(Queue& queue, const void* input, void* output) {
  if (plan_) return plan_->run(queue, {input, output});
  queue.copy(output, input, output_.bytes());
}

}  // namespace sono
