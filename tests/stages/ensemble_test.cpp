#include <gmock/gmock.h>

#include "core/model/continuity.hpp"
#include "tests/conformance/elements.hpp"
#include "tests/stages/accuracy.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const ConformanceRegistration kConformanceCases{
    {ElementRole::filter, "sonoensemble size=12 hop=5", make_small_beamformed},
    {ElementRole::filter, "sonoensemble size=5", make_small_rf}};

constexpr int64_t kFramePeriodNs = 1'000'000;  // of the streams in streams.hpp

// Returns `window_size` frames from `first_frame`, which indexes the concatenation of `inputs`.
std::vector<ComplexDouble> extract_window(const std::vector<Tensor>& inputs, int64_t first_frame,
                                          int64_t window_size) {
  const Stream& stream = inputs[0].stream;
  const int64_t frame_count = stream.size("frame"), frame_stride = stream.get_stride("frame");
  std::vector<ComplexDouble> values;
  for (int64_t row = 0; row < stream.values() / frame_count / frame_stride; ++row)
    for (int64_t frame = first_frame; frame < first_frame + window_size; ++frame)
      for (int64_t i = 0; i < frame_stride; ++i)
        values.push_back(
            inputs.at(frame / frame_count).at((row * frame_count + frame % frame_count) * frame_stride + i));
  return values;
}

int64_t count_unused_frames(const PipelineResult& result) {
  int64_t total_unused_count = 0;
  for (const auto& message : result.messages) {
    gint64 unused_count = 0, reported_total = 0;
    gst_structure_get_int64(message.get(), "unused-frames", &unused_count);
    gst_structure_get_int64(message.get(), "total", &reported_total);
    EXPECT_EQ(reported_total, total_unused_count += unused_count);
  }
  return total_unused_count;
}

std::vector<int64_t> get_first_frame_indices(const PipelineResult& result) {
  std::vector<int64_t> frame_indices;
  frame_indices.reserve(result.outputs.size());
  for (const Tensor& output : result.outputs) frame_indices.push_back(output.timing.time / kFramePeriodNs);
  return frame_indices;
}

using EnsembleWindows = OnEachDevice;
SONO_ON_EACH_DEVICE(EnsembleWindows);

TEST_P(EnsembleWindows, HaveExpectedFramesAndTimestamps) {
  Stream odd_size_stream = make_small_rf();
  odd_size_stream.axes.back().size = 5;
  for (const Stream& stream : {make_small_beamformed(), make_small_iq(), with_axis_order(odd_size_stream, 3),
                               with_axis_order(odd_size_stream, 22)}) {
    const auto inputs = make_sequence(stream, 6);
    for (const auto& [window_size, hop] :
         {std::pair{8, 8}, {1, 1}, {3, 2}, {20, 7}, {16, 4}, {5, 19}, {48, 1}}) {
      SCOPED_TRACE(concat(stream.get_axis_names(), ", size ", window_size, ", hop ", hop));
      const PipelineResult result =
          run_chain(with_device(concat("sonoensemble size=", window_size, " hop=", hop)), inputs);
      const int window_count = (48 - window_size) / hop + 1;
      ASSERT_EQ(result.outputs.size(), window_count);
      for (int i = 0; i < window_count; ++i) {
        const Tensor& output = result.outputs[i];
        EXPECT_TRUE(output.get_values() == extract_window(inputs, i * hop, window_size)) << i;
        EXPECT_EQ(output.timing.time, i * hop * kFramePeriodNs);
        EXPECT_EQ(output.timing.sequence, i);
        EXPECT_NEAR(output.stream.rate, 1000.0 / hop, 1e-6);
      }
      EXPECT_EQ(count_unused_frames(result),
                48 - window_size - (window_count - 1) * std::min(window_size, hop));
    }
  }
}

TEST_P(EnsembleWindows, RestartAtGapsAndCountUnusedFrames) {
  auto flag_gap_inputs = make_sequence(make_small_beamformed(), 6), sequence_gap_inputs = flag_gap_inputs,
       time_gap_inputs = flag_gap_inputs;
  flag_gap_inputs.erase(flag_gap_inputs.begin() + 2);
  flag_gap_inputs[2].timing.is_discontinuous = true;
  sequence_gap_inputs.erase(sequence_gap_inputs.begin() + 2);
  time_gap_inputs = sequence_gap_inputs;
  for (Tensor& input : time_gap_inputs) input.timing.sequence = -1;
  for (const auto& inputs : {flag_gap_inputs, sequence_gap_inputs, time_gap_inputs}) {
    const PipelineResult result = run_chain(with_device("sonoensemble size=10"), inputs);
    ASSERT_THAT(get_first_frame_indices(result), ElementsAre(0, 24, 34));
    EXPECT_TRUE(result.outputs[1].get_values() == extract_window(inputs, 16, 10));
    EXPECT_TRUE(result.outputs[1].timing.is_discontinuous);
    EXPECT_FALSE(result.outputs[2].timing.is_discontinuous);
    EXPECT_EQ(count_unused_frames(result), 6 + 4);
    EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("dropped 6 frames")));
  }
}

TEST_P(EnsembleWindows, EndAtBurstBoundaries) {
  Stream burst_stream = make_small_beamformed();
  burst_stream.acquisition.ensemble_period = 0.01;
  burst_stream.rate = 100;
  const auto inputs = make_sequence(burst_stream, 2);
  const PipelineResult result = run_chain(with_device("sonoensemble size=4 hop=2"), inputs);
  ASSERT_THAT(get_first_frame_indices(result), ElementsAre(0, 2, 4, 10, 12, 14));
  EXPECT_FALSE(result.outputs[3].timing.is_discontinuous);
  EXPECT_THAT(result.warnings, IsEmpty());
  EXPECT_THAT(get_single_error(run_chain(with_device("sonoensemble size=9"), inputs)),
              HasSubstr("a size of 8 or less"));
}

TEST_P(EnsembleWindows, RegroupRawLayoutFrames) {
  Stream raw_stream = make_small_iq();
  RawLayout layout{.frame_count = 8,
                   .sample_count = 32,
                   .frame_stride = 512,
                   .sample_stride = 8,
                   .transmit_offsets = {0, 256},
                   .channel_offsets = {0, 1, 2, 3, 4, 5, 6, 7}};
  raw_stream.axes = {{"raw", 8 * 512}};
  raw_stream.acquisition.layout = layout;
  const auto inputs = make_sequence(raw_stream, 3);
  const std::string ensemble_element = with_device("sonoensemble size=12 hop=5"),
                    das_chain = with_device("sonoreorder precision=fp32") + " ! sonodas";
  const auto regroup_first_outputs = run_chain(ensemble_element + " ! " + das_chain, inputs).outputs,
             das_first_outputs = run_chain(das_chain + " ! " + ensemble_element, inputs).outputs;
  ASSERT_EQ(regroup_first_outputs.size(), 3U);
  for (size_t i = 0; i < 3; ++i)
    EXPECT_LT(
        compute_relative_error(regroup_first_outputs[i].get_values(), das_first_outputs.at(i).get_values()),
        1e-5);

  layout.frame_stride = 256;
  layout.transmit_offsets = {0, 2048};
  raw_stream.acquisition.layout = layout;
  EXPECT_THAT(get_single_error(run_chain(ensemble_element, make_sequence(raw_stream, 1))),
              HasSubstr("after sonodas"));
}

TEST_P(EnsembleWindows, IncludePartialEnsemble) {
  auto inputs = make_sequence(make_small_beamformed(), 3);
  const auto expected = extract_window(inputs, 10, 10);
  Tensor partial_ensemble =
      make_tensor(resize_frames(make_small_beamformed(), 5), extract_window(inputs, 16, 5));
  partial_ensemble.stream.nominal_frame_count = 8;
  partial_ensemble.timing = inputs[2].timing;
  const PipelineResult result =
      run_chain(with_device("sonoensemble size=10"), {inputs[0], inputs[1], partial_ensemble});
  EXPECT_TRUE(result.outputs.at(1).get_values() == expected);
  EXPECT_EQ(result.outputs[1].stream.nominal_frame_count, 0);
  EXPECT_EQ(count_unused_frames(result), 1);
  EXPECT_THAT(get_first_frame_indices(
                  run_chain(with_device("sonoensemble hop=4"), {inputs[0], inputs[1], partial_ensemble})),
              ElementsAre(0, 4, 8, 12));
}

}  // namespace
}  // namespace sono::test
