#include "tests/reference/demod.hpp"

namespace sono::test {
namespace {

// Returns the taps from the centre outwards. `cutoff` is in cycles per sample.
std::vector<double> make_half_filter(double cutoff) {
  std::vector<double> taps = {1};
  double dc_gain = 1;
  for (int k = 1; k * cutoff < 2; ++k) {
    const double angle = 2 * kPi * cutoff * k;
    taps.push_back(std::sin(angle) / angle * (1 + std::cos(angle / 4)) / 2);
    dc_gain += 2 * taps.back();
  }
  for (double& tap : taps) tap /= dc_gain;
  return taps;
}

}  // namespace

std::vector<ComplexDouble> compute_reference_demod(const Tensor& rf, double cutoff, int decimation) {
  const Stream& stream = rf.stream;
  const double fs = stream.acquisition.sampling_frequency,
               carrier_frequency = std::abs(stream.acquisition.get_carrier_frequency());
  const std::vector<double> taps = make_half_filter(cutoff / fs);
  const int64_t sample_count = stream.size("sample"), sample_stride = stream.get_stride("sample");
  std::vector<ComplexDouble> result, baseband(sample_count);

  const auto add_record = [&](const Transmit& transmit, int64_t offset) {
    for (int64_t n = 0; n < sample_count; ++n) {
      const double t = transmit.start_time + static_cast<double>(n) / fs;
      baseband[n] = rf.at(offset + n * sample_stride) *
                    std::polar(2.0, -2 * kPi * carrier_frequency * (t - transmit.phase_time));
    }
    for (int64_t centre = 0; centre < sample_count; centre += decimation) {
      ComplexDouble& filtered_sample = result.emplace_back();
      for (int64_t k = 1 - std::ssize(taps); k < std::ssize(taps); ++k)
        if (centre + k >= 0 && centre + k < sample_count)
          filtered_sample += taps[std::abs(k)] * baseband[centre + k];
    }
  };
  for (int64_t frame = 0; frame < stream.size("frame"); ++frame)
    for (int64_t q = 0; q < stream.size("transmit"); ++q)
      for (int64_t channel = 0; channel < stream.size("channel"); ++channel)
        add_record(stream.acquisition.transmits[q], frame * stream.get_stride("frame") +
                                                        q * stream.get_stride("transmit") +
                                                        channel * stream.get_stride("channel"));
  return result;
}

}  // namespace sono::test
