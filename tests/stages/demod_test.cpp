#include "tests/reference/demod.hpp"

#include "tests/conformance/elements.hpp"
#include "tests/stages/accuracy.hpp"
#include "tests/stages/npy_writer.hpp"

namespace sono::test {
namespace {

const ConformanceRegistration kConformanceCases{{ElementRole::filter, "sonodemod", make_small_rf}};

using Demodulator = Accuracy;
SONO_ON_EACH_DEVICE(Demodulator);

constexpr double kCarrierHz = 5.2e6, kSampleRate = 8 * kCarrierHz;

Stream make_rf_stream(double fs, int sample_count, DataType type = DataType::float32) {
  return make_channel_stream({.elements = make_linear_probe(5, 3e-4),
                              .transmits = make_steered_transmits(3, 7.1e-6),
                              .sampling_frequency = fs,
                              .center_frequency = kCarrierHz},
                             type, 2, sample_count);
}

// Returns RF whose IQ is `envelope(t)`, where t is the time since the start of the record.
Tensor modulate_envelope(const Stream& stream, const std::function<ComplexDouble(double)>& envelope) {
  const Acquisition& acquisition = stream.acquisition;
  std::vector<ComplexDouble> values;
  for (int64_t i = 0; i < stream.values(); ++i) {
    const Transmit& transmit =
        acquisition.transmits[i / stream.get_stride("transmit") % stream.size("transmit")];
    const double t = static_cast<double>(i % stream.size("sample")) / acquisition.sampling_frequency;
    values.push_back(envelope(t) *
                     std::polar(1.0, 2 * kPi * kCarrierHz * (t + transmit.start_time - transmit.phase_time)));
  }
  return make_tensor(stream, values);
}

// Compares only the middle third of each record, to exclude the filter's edge transients.
double compute_envelope_error(const Tensor& iq, const std::function<ComplexDouble(double)>& envelope) {
  const int64_t sample_count = iq.stream.size("sample");
  std::vector<ComplexDouble> actual, expected;
  for (int64_t i = 0; i < iq.stream.values(); ++i) {
    if (i % sample_count * 3 / sample_count != 1) continue;
    actual.push_back(iq.at(i));
    expected.push_back(
        envelope(static_cast<double>(i % sample_count) / iq.stream.acquisition.sampling_frequency));
  }
  return compute_relative_error(actual, expected);
}

TEST_P(Demodulator, MatchesReferenceAtAnySize) {
  for (const int sample_count : {1, 7, 334, 2051})
    for (const auto& [bandwidth, decimation] : {std::pair{4e6, 1},
                                                {4e6, 2},
                                                {7.7e6, 3},
                                                {5e6, 4},
                                                {3e6, 8},
                                                {0.3e6, 1},
                                                {0.1e6, 37},
                                                {9e6, 1024}}) {
      const Tensor rf = make_random_tensor(make_rf_stream(kSampleRate, sample_count), sample_count);
      const std::string element = concat("sonodemod bandwidth=", bandwidth, " decimation=", decimation);
      const Tensor iq = run_single_buffer(with_device(element), rf);
      EXPECT_DOUBLE_EQ(iq.stream.acquisition.sampling_frequency, kSampleRate / decimation);
      expect_within(
          compute_relative_error(iq.get_values(), compute_reference_demod(rf, bandwidth / 2, decimation)),
          1e-5, "IQ", concat(element, ", ", sample_count, " samples"));
    }
}

// The GPU uses unrolled kernels for these parameters.
TEST_P(Demodulator, MatchesReferenceNearFourSamplesPerPeriod) {
  for (const DataType type : {DataType::int16, DataType::float32})
    for (const double fs : {4 * kCarrierHz, 4.07 * kCarrierHz})
      for (const auto& [relative_bandwidth, decimation] :
           {std::pair{2.0, 2}, {1.0, 4}, {0.7, 4}, {0.51, 4}, {0.4, 4}})
        for (const int sample_count : {5, 32, 301, 1184}) {
          const Tensor rf = make_random_tensor(make_rf_stream(fs, sample_count, type), sample_count, 9e3);
          const std::string element =
              concat("sonodemod bandwidth=", relative_bandwidth * kCarrierHz, " decimation=", decimation);
          expect_within(compute_relative_error(
                            run_single_buffer(with_device(element), rf).get_values(),
                            compute_reference_demod(rf, relative_bandwidth * kCarrierHz / 2, decimation)),
                        1e-5, "IQ",
                        concat(element, ", ", to_string(type), ", fs ", fs, ", ", sample_count, " samples"));
        }
}

TEST_P(Demodulator, SupportsEachAxisOrderTypeAndScale) {
  for (int axis_order = 0; axis_order < 24; ++axis_order)
    for (const auto& [type, scale] :
         {std::pair{DataType::int16, 9e3}, {DataType::float32, axis_order % 2 ? 1e-12 : 1e12}}) {
      const Tensor rf = make_random_tensor(
          with_axis_order(make_rf_stream(4 * kCarrierHz, 101, type), axis_order), axis_order, scale);
      const Tensor iq = run_single_buffer(with_device("sonodemod"), rf);
      EXPECT_EQ(iq.stream.get_axis_names(), "frame,transmit,channel,sample");
      expect_within(compute_relative_error(iq.get_values(), compute_reference_demod(rf, kCarrierHz, 2)), 1e-5,
                    "IQ", concat(to_string(type), ", ", rf.stream.get_axis_names()));
    }
}

TEST_P(Demodulator, PreservesAmplitudeAndPhaseAtAnySamplingRate) {
  const auto constant_envelope = [](double /*t*/) { return std::polar(700.0, 0.9); };
  for (const double samples_per_period : {8.0, 4.0, 3.3, 4.0 / 3, 4.0 / 5}) {
    const Tensor iq = run_single_buffer(
        with_device("sonodemod"),
        modulate_envelope(make_rf_stream(samples_per_period * kCarrierHz, 300), constant_envelope));
    expect_within(compute_envelope_error(iq, constant_envelope), 0.01, "carrier",
                  concat(samples_per_period, " samples per period"));
    EXPECT_GE(iq.stream.acquisition.sampling_frequency,
              kCarrierHz * (samples_per_period < 2 ? samples_per_period : 1))
        << samples_per_period;
  }
}

TEST_P(Demodulator, HalvesAmplitudeAtBandEdge) {
  for (const auto& [stream_bandwidth, bandwidth_property, edge_frequency] :
       {std::tuple{3e6, 0.0, 1.5e6}, {3e6, 1e6, -0.5e6}, {0.0, 0.0, kCarrierHz}}) {
    Stream stream = make_rf_stream(kSampleRate, 1200);
    stream.acquisition.bandwidth = stream_bandwidth;
    const auto compute_tone = [frequency = edge_frequency](double t) {
      return std::polar(1.0, 2 * kPi * frequency * t);
    };
    const Tensor iq = run_single_buffer(with_device(concat("sonodemod bandwidth=", bandwidth_property)),
                                        modulate_envelope(stream, compute_tone));
    expect_within(compute_envelope_error(iq, [&](double t) { return compute_tone(t) / 2.0; }), 0.02,
                  "band edge", concat(edge_frequency, " Hz"));
  }
}

TEST_P(Demodulator, AddsNoDelayAtAnyDecimation) {
  // A shift of a quarter of an RF sample would give an error of 0.011.
  const auto compute_echo = [](double t) {
    return std::polar(std::exp(-std::pow((t - 7.03e-6) / 0.55e-6, 2)), -2.1);
  };
  const Tensor rf = modulate_envelope(make_rf_stream(kSampleRate, 600), compute_echo);
  for (int decimation = 1; decimation <= 12; ++decimation) {
    const Tensor iq = run_single_buffer(with_device(concat("sonodemod decimation=", decimation)), rf);
    EXPECT_EQ(iq.stream.acquisition.transmits, rf.stream.acquisition.transmits);
    expect_within(compute_envelope_error(iq, compute_echo), 0.005, "echo", concat("decimation ", decimation));
  }
}

TEST_P(Demodulator, CompressesChirpWithMatchedFilter) {
  constexpr int kTapCount = 161, kEchoIndex = 230, kSampleCount = 500;
  const Acquisition acquisition{.elements = make_linear_probe(1, 0.3e-3),
                                .transmits = {{}},
                                .sampling_frequency = 20e6,
                                .center_frequency = 5e6};
  std::vector<ComplexDouble> record(kSampleCount), baseband(kTapCount), compressed_record(kSampleCount);
  std::vector<double> matched_filter(kTapCount);
  for (int n = -kTapCount / 2; n <= kTapCount / 2; ++n) {
    const ComplexDouble sweep =
        std::polar(std::pow(std::cos(kPi * n / kTapCount), 2), kPi * 0.2 * n * n / kTapCount);
    record[kEchoIndex + n] = matched_filter[kTapCount / 2 - n] =
        (sweep * std::polar(1.0, kPi / 2 * n)).real();
    baseband[kTapCount / 2 - n] = std::conj(sweep) / 2.0;
  }
  for (int n = kTapCount / 2; n < kSampleCount - kTapCount / 2; ++n)
    for (int j = 0; j < kTapCount; ++j)
      compressed_record[n] += matched_filter[j] * record[n - j + kTapCount / 2];
  const Stream stream = make_channel_stream(acquisition, DataType::float32, 1, kSampleCount);
  const std::vector<ComplexDouble> expected =
      compute_reference_demod(make_tensor(stream, compressed_record), 5e6, 2);
  for (const auto& [fir_path, tolerance] : {std::pair{write_npy("real", "161,", matched_filter), 1e-5},
                                            {write_npy("complex", "1, 161", baseband), 0.01}}) {
    const Tensor iq =
        run_single_buffer(with_device("sonodemod decimation=2 fir=" + fir_path), make_tensor(stream, record));
    EXPECT_LT(compute_relative_error(iq.get_values(), expected), tolerance) << fir_path;
    EXPECT_LT(std::abs(iq.at(kEchoIndex / 2 + 8)), 0.1 * std::abs(iq.at(kEchoIndex / 2)));
  }
}

TEST_P(Demodulator, PassesIqThrough) {
  const Tensor iq = make_random_tensor(
      with_axis_order(make_rf_stream(kCarrierHz, 50, DataType::complex_int16), 5), 1, 1000);
  const Tensor output = run_single_buffer(with_device("sonodemod"), iq);
  EXPECT_EQ(output.stream.axes, iq.stream.axes);
  EXPECT_TRUE(output.bytes == iq.bytes);
}

TEST_P(Demodulator, IsDeterministic) {
  const Stream stream = make_rf_stream(kSampleRate, 1500);
  expect_repeatable(with_device("sonodemod"), {make_random_tensor(stream, 1), make_random_tensor(stream, 2)});
}

}  // namespace
}  // namespace sono::test
