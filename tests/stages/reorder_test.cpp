// Channel data in vendors' raw layouts, compared with the same samples in a dense tensor.
#include <gmock/gmock.h>

#include "tests/conformance/elements.hpp"
#include "tests/stages/accuracy.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

using testing::HasSubstr;

const ConformanceRegistration kConformanceCases{{ElementRole::filter, "sonoreorder", make_small_rf}};

using RawLayoutInput = Accuracy;
SONO_ON_EACH_DEVICE(RawLayoutInput);

constexpr int64_t kTransmitCount = 2, kChannelCount = 8;

Stream make_raw_stream(const Stream& dense_stream, RawLayout layout, int64_t value_count) {
  Stream raw_stream = dense_stream;
  raw_stream.axes = {{"raw", value_count}};
  raw_stream.acquisition.layout = std::move(layout);
  return raw_stream;
}

// Shuffled columns of stacked records, with unused columns and rows. One column starts with tags, and one
// channel is absent.
Stream make_column_layout(const Stream& dense_stream, int64_t sample_count) {
  const int64_t frame_count = dense_stream.size("frame"), row_count = frame_count * 3 * sample_count + 5;
  RawLayout layout{frame_count, sample_count, 3 * sample_count, 1, {sample_count * 2, 1}};
  for (const int64_t column : {3, 0, 9, 1, -1, 7, 4, 6}) {
    layout.channel_offsets.push_back(std::max<int64_t>(column * row_count, -1));
    layout.blanked_counts.push_back(column == 0 ? 2 : 0);
  }
  return make_raw_stream(dense_stream, layout, 11 * row_count);
}

// Two modules, channel index fastest, with a different channel map per transmit. Module 0 starts with
// metadata.
Stream make_block_layout(const Stream& dense_stream, int64_t sample_count) {
  const int64_t frame_count = dense_stream.size("frame"), block_size = sample_count * 32;
  RawLayout layout{frame_count, sample_count, kTransmitCount * block_size, 32};
  for (int64_t record = 0; record < kTransmitCount * kChannelCount; ++record) {
    const int64_t module = record % 3 % 2,
                  block_offset =
                      (module * frame_count * kTransmitCount + record / kChannelCount) * block_size;
    layout.channel_offsets.push_back(record == 11 ? -1 : block_offset + record * 7 % 32);
    layout.blanked_counts.push_back(1 - module);
  }
  return make_raw_stream(dense_stream, layout, 2 * frame_count * kTransmitCount * block_size);
}

// Scatters `values` into the layout of `raw_stream`, padded with `fill_value`. Sets absent and blanked
// samples in `values` to zero.
Tensor scatter_values(const Stream& raw_stream, std::vector<ComplexDouble>& values,
                      ComplexDouble fill_value) {
  const RawLayout& layout = raw_stream.acquisition.layout.value();
  std::vector<ComplexDouble> raw_values(raw_stream.values(), fill_value);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t sample = i % layout.sample_count,
                  record = i / layout.sample_count % (kTransmitCount * kChannelCount);
    const int64_t frame = i / layout.sample_count / (kTransmitCount * kChannelCount);
    const size_t table_index = record % layout.channel_offsets.size();
    const int64_t transmit_offset =
        layout.transmit_offsets.empty() ? 0 : layout.transmit_offsets[record / kChannelCount];
    if (layout.channel_offsets[table_index] < 0 ||
        (!layout.blanked_counts.empty() && sample < layout.blanked_counts[table_index])) {
      values[i] = 0;
    } else {
      raw_values.at(transmit_offset + layout.channel_offsets[table_index] + frame * layout.frame_stride +
                    sample * layout.sample_stride) = values[i];
    }
  }
  return make_tensor(raw_stream, raw_values);
}

TEST_P(RawLayoutInput, MatchesDenseLayoutExactly) {
  for (const DataType type :
       {DataType::int16, DataType::float32, DataType::complex_int16, DataType::complex64})
    for (const int64_t frame_count : {2, 9})
      for (const auto make_layout : {make_column_layout, make_block_layout}) {
        const Stream dense_stream = make_channel_stream(
            (is_complex(type) ? make_small_iq() : make_small_rf()).acquisition, type, frame_count, 70);
        auto values = make_random_values(dense_stream.values(), frame_count, 1000);
        // Reading the padding would also change the fp16 scale factor.
        const bool is_float = type == DataType::float32 || type == DataType::complex64;
        const Tensor raw_input = scatter_values(make_layout(dense_stream, 70), values,
                                                ComplexDouble(1, 1) * (is_float ? 1e30 : 32000));
        for (const char* precision : {"fp16", "fp32"}) {
          const std::string chain = with_device(concat("sonoreorder precision=", precision));
          const Tensor actual = run_single_buffer(chain, raw_input),
                       expected = run_single_buffer(chain, make_tensor(dense_stream, values));
          EXPECT_TRUE(actual.stream == expected.stream);
          // Zeros may differ in sign.
          const auto as_uint16 = [](const Tensor& tensor) { return tensor.as<uint16_t>(); };
          EXPECT_TRUE(std::ranges::equal(as_uint16(actual), as_uint16(expected),
                                         [](uint16_t a, uint16_t b) { return a == b || (a | b) == 0x8000; }))
              << to_string(type) << ", " << frame_count << " frames, " << precision;
        }
      }
}

TEST_P(RawLayoutInput, IsAcceptedByDasAndDemod) {
  const Stream dense_stream = make_channel_stream(make_small_rf().acquisition, DataType::int16, 8, 70);
  auto values = make_random_values(dense_stream.values(), 1, 1000);
  const Tensor raw_input =
      scatter_values(make_column_layout(dense_stream, dense_stream.size("sample")), values, 32000);
  for (const char* element : {"sonodas", "sonodemod bandwidth=100000 decimation=100"}) {
    const Tensor actual = run_single_buffer(with_device(element), raw_input),
                 expected = run_single_buffer(with_device(element), make_tensor(dense_stream, values));
    EXPECT_TRUE(actual.stream == expected.stream) << element;
    EXPECT_EQ(compute_relative_error(actual.get_values(), expected.get_values()), 0) << element;
  }
}

// Scanner buffers are aligned, and the GPU selects different kernels for aligned records.
TEST_P(RawLayoutInput, BlanksTagsInAlignedRecords) {
  const Stream dense_stream = make_small_rf();
  const int64_t sample_count = dense_stream.size("sample"), frame_count = dense_stream.size("frame");
  const int64_t row_count = frame_count * kTransmitCount * sample_count;
  RawLayout layout{frame_count, sample_count, kTransmitCount * sample_count, 1, {0, sample_count}};
  for (int64_t channel = 0; channel < kChannelCount; ++channel) {
    layout.channel_offsets.push_back(channel == 5 ? -1 : channel * row_count);
    layout.blanked_counts.push_back(channel == 0 ? 2 : 0);
  }
  auto values = make_random_values(dense_stream.values(), 1, 1000);
  const Tensor raw_input =
      scatter_values(make_raw_stream(dense_stream, layout, kChannelCount * row_count), values, 32000);
  const Tensor expected = run_single_buffer(with_device("sonodemod"), make_tensor(dense_stream, values));
  expect_within(compute_relative_error(run_single_buffer(with_device("sonodemod"), raw_input).get_values(),
                                       expected.get_values()),
                1e-5, "IQ", "tags");
}

// The hardware keeps the first two of every four or eight samples of RF taken at four times the carrier.
TEST_P(RawLayoutInput, CompensatesQuadratureDelay) {
  constexpr int64_t kSampleCount = 64;
  for (const int period_count : {1, 2}) {
    Stream dense_stream =
        make_channel_stream(make_small_iq().acquisition, DataType::complex64, 1, kSampleCount);
    const double carrier_frequency = dense_stream.acquisition.center_frequency;
    dense_stream.acquisition.sampling_frequency = carrier_frequency / period_count;
    const auto compute_echo = [&](int64_t record, double sample) {  // the bandwidth is 60% of the IQ rate
      const double peak_offset = sample - 20 - 1.37 * static_cast<double>(record);
      return std::polar(8000 * std::exp(-peak_offset * peak_offset / 4.5),
                        0.3 * peak_offset + static_cast<double>(record));
    };
    std::vector<ComplexDouble> expected, undersampled_rf;
    for (int64_t i = 0; i < dense_stream.values(); ++i) {
      const int64_t record = i / kSampleCount;
      const auto sample = static_cast<double>(i % kSampleCount);
      expected.push_back(compute_echo(record, sample));
      for (const double phase_cycles : {0.0, 0.25})
        undersampled_rf.emplace_back((compute_echo(record, sample + phase_cycles / period_count) *
                                      std::polar(1.0, 2 * kPi * phase_cycles))
                                         .real());
    }
    Stream raw_stream = make_column_layout(dense_stream, 2 * kSampleCount);
    RawLayout& layout = raw_stream.acquisition.layout.value();
    raw_stream.type = DataType::int16;
    raw_stream.acquisition.iq_sign = -1;
    layout.channel_offsets[4] = 2 * raw_stream.values() / 11;
    layout.has_iq_pairs = true;
    const auto measure_error = [&] {
      return compute_relative_error(
          run_single_buffer(with_device("sonodemod"), scatter_values(raw_stream, undersampled_rf, 32000))
              .get_values(),
          expected);
    };
    EXPECT_GT(measure_error(), 0.04) << "the error must be significant without q_delay";
    layout.q_delay = 0.25 / carrier_frequency;
    expect_within(measure_error(), 0.002, "IQ", concat("one pair in ", period_count, " periods"));
  }
}

TEST(RawLayoutValidation, InvalidFieldsGiveSpecificErrors) {
  const Stream valid_stream = make_column_layout(make_small_rf(), 128);
  EXPECT_TRUE(stream_from_json(to_json(valid_stream)) == valid_stream);
  const std::vector<std::pair<const char*, std::function<void(Stream&, RawLayout&)>>> invalid_cases = {
      {"but the buffer has", [](Stream& stream, RawLayout&) { stream.axes[0].size /= 2; }},
      {"but the buffer has", [](Stream&, RawLayout& layout) { layout.sample_stride = INT32_MAX; }},
      {"channel_offsets has 7", [](Stream&, RawLayout& layout) { layout.channel_offsets.pop_back(); }},
      {"channel_offsets[0]", [](Stream&, RawLayout& layout) { layout.channel_offsets[0] = -2; }},
      {"blanked has 9", [](Stream&, RawLayout& layout) { layout.blanked_counts.push_back(0); }},
      {"transmit_offsets is missing", [](Stream&, RawLayout& layout) { layout.transmit_offsets.clear(); }},
      {"frame_stride is missing", [](Stream&, RawLayout& layout) { layout.frame_stride = 0; }},
      {"q_delay needs", [](Stream&, RawLayout& layout) { layout.q_delay = 1e-8; }},
      {"layout is missing", [](Stream& stream, RawLayout&) { stream.acquisition.layout.reset(); }},
      {"one axis is \"raw\"", [](Stream& stream, RawLayout&) { stream.axes = make_small_rf().axes; }}};
  for (const auto& [expected_error, corrupt_layout] : invalid_cases) {
    Stream stream = valid_stream;
    corrupt_layout(stream, stream.acquisition.layout.value());
    EXPECT_THAT([&] { stream_from_json(to_json(stream)); },
                testing::ThrowsMessage<Error>(HasSubstr(expected_error)));
  }
}

}  // namespace
}  // namespace sono::test
