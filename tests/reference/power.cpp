#include "tests/reference/power.hpp"

namespace sono::test {

std::vector<ComplexDouble> compute_reference_power(const std::vector<Tensor>& ensembles) {
  const Stream& first_stream = ensembles.at(0).stream;
  std::vector<ComplexDouble> power_map(first_stream.values() / first_stream.size("frame"));
  int64_t total_frame_count = 0;
  for (const Tensor& ensemble : ensembles) {
    const int64_t frame_count = ensemble.stream.size("frame"), value_count = ensemble.stream.values();
    for (int64_t i = 0; i < value_count; ++i) power_map[i / frame_count] += std::norm(ensemble.at(i));
    total_frame_count += frame_count;
  }
  for (ComplexDouble& value : power_map) value /= static_cast<double>(total_frame_count);
  return power_map;
}

Tensor filter_direction(const Tensor& ensemble, int sign) {
  const int64_t frame_count = ensemble.stream.size("frame");
  const std::vector<ComplexDouble> values = ensemble.get_values();
  std::vector<ComplexDouble> filtered_values(values.size()), twiddle_factors(frame_count);
  for (int64_t n = 0; n < frame_count; ++n)
    twiddle_factors[n] =
        std::polar(1.0, sign * 2 * kPi * static_cast<double>(n) / static_cast<double>(frame_count));
  for (size_t offset = 0; offset < values.size(); offset += frame_count) {
    for (int64_t k = 0; 2 * k <= frame_count; ++k) {
      ComplexDouble bin;
      for (int64_t n = 0; n < frame_count; ++n)
        bin += values[offset + n] * std::conj(twiddle_factors[k * n % frame_count]);
      bin /= static_cast<double>(k == 0 || 2 * k == frame_count ? 2 * frame_count : frame_count);
      for (int64_t n = 0; n < frame_count; ++n)
        filtered_values[offset + n] += bin * twiddle_factors[k * n % frame_count];
    }
  }
  return make_tensor(ensemble.stream, filtered_values);
}

}  // namespace sono::test
