#include "tests/support/streams.hpp"

#include <algorithm>

namespace sono::test {
namespace {

Acquisition make_small_acquisition(int variant, double sampling_frequency) {
  return {
      .elements = make_linear_probe(8 + 4 * variant, 3e-4),
      .transmits = {{.direction = compute_direction(-0.05, 0)}, {.direction = compute_direction(0.05, 0)}},
      .sampling_frequency = sampling_frequency,
      .center_frequency = 5e6,
      .frame_rate = 1000};
}

int get_variant_frame_count(int variant) { return 8 + 2 * variant; }

}  // namespace

Stream make_small_rf(int variant) {
  return make_channel_stream(make_small_acquisition(variant, 20e6), DataType::int16,
                             get_variant_frame_count(variant), 128);
}

Stream make_small_iq(int variant) {
  return make_channel_stream(make_small_acquisition(variant, 5e6), DataType::complex64,
                             get_variant_frame_count(variant), 32);
}

Stream make_small_beamformed(int variant) {
  return make_beamformed_stream(make_small_acquisition(variant, 5e6),
                                make_cartesian_grid({-1e-3, 1e-3, 9 + 4 * variant}, {}, {1e-3, 4e-3, 12}),
                                get_variant_frame_count(variant));
}

Stream make_slow_beamformed_stream() {
  Stream stream = make_small_beamformed();
  stream.acquisition.frame_rate = 16;
  stream.rate = 2;
  return stream;
}

Stream make_small_power(int variant) { return make_map_stream(make_small_beamformed(variant), Kind::power); }

std::vector<Tensor> make_sequence(const Stream& stream, int tensor_count, int first_sequence) {
  const int64_t period_ns = std::llround(1e9 / stream.rate);
  std::vector<Tensor> tensors;
  for (int i = first_sequence; i < first_sequence + tensor_count; ++i) {
    auto values = make_random_values(stream.values(), i, 1000);
    if (stream.kind == Kind::power)
      for (ComplexDouble& value : values) value = std::norm(value);
    tensors.push_back(make_tensor(stream, values));
    tensors.back().timing = {i * period_ns, period_ns, i, i == 0};
  }
  return tensors;
}

bool are_identical(const std::vector<Tensor>& a, const std::vector<Tensor>& b) {
  const auto strip_changed_settings = [](Stream stream) {
    // The history of property changes is not compared.
    stream.provenance.upstream.erase(kChangedSettings);
    return stream;
  };
  return std::ranges::equal(a, b, [&](const Tensor& x, const Tensor& y) {
    return x.bytes == y.bytes && strip_changed_settings(x.stream) == strip_changed_settings(y.stream) &&
           x.timing.time == y.timing.time;
  });
}

}  // namespace sono::test
