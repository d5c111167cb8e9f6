#include "tests/reference/power.hpp"

#include <gmock/gmock.h>

#include "core/base/error.hpp"
#include "tests/conformance/elements.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/pipeline.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

const ConformanceRegistration kConformanceCases{
    {ElementRole::filter, "sonopowerdoppler", make_small_beamformed},
    {ElementRole::filter, "sonopowerdoppler ensembles=2", make_small_beamformed},
    {ElementRole::filter, "sonopowerdoppler frames=6 direction=apart", make_small_beamformed}};

constexpr int64_t kPeriodNs = 100'000'000;

Stream make_image_stream(int64_t width, int64_t frame_count) {
  Stream stream =
      make_beamformed_stream({}, make_cartesian_grid({0, 0.01, width}, {}, {0.01, 0.02, 3}), frame_count);
  stream.rate = 10;
  return stream;
}

std::vector<Tensor> make_ensembles(int ensemble_count) {
  std::vector<Tensor> tensors;
  for (int i = 0; i < ensemble_count; ++i) {
    tensors.push_back(make_random_tensor(make_image_stream(7, 12), i, 1 + i));
    tensors.back().timing = {i * kPeriodNs, kPeriodNs, i, i == 0};
  }
  return tensors;
}

// Map i must be the mean of the next `window_sizes[i]` inputs, and span their total duration.
void expect_windows(const PipelineResult& result, const std::vector<Tensor>& inputs,
                    const std::vector<int>& window_sizes) {
  ASSERT_EQ(result.errors, std::vector<std::string>{});
  ASSERT_EQ(result.outputs.size(), window_sizes.size());
  auto window_begin = inputs.begin();
  for (size_t i = 0; i < window_sizes.size(); window_begin += window_sizes[i++]) {
    const Tensor& map = result.outputs[i];
    EXPECT_LT(compute_relative_error(map.get_values(),
                                     compute_reference_power({window_begin, window_begin + window_sizes[i]})),
              1e-6)
        << i;
    EXPECT_EQ(map.timing.time, window_begin->timing.time);
    EXPECT_EQ(map.timing.duration, window_sizes[i] * kPeriodNs);
    EXPECT_EQ(map.timing.sequence, i);
    EXPECT_EQ(map.timing.is_discontinuous, window_begin->timing.is_discontinuous);
  }
}

// Returns the mean power of `frame_count` frames from `first_frame`, which indexes the concatenation of
// `inputs`.
std::vector<ComplexDouble> compute_window_power(const std::vector<Tensor>& inputs, int64_t first_frame,
                                                int64_t frame_count) {
  const int64_t ensemble_size = inputs[0].stream.size("frame");
  std::vector<ComplexDouble> map(inputs[0].stream.values() / ensemble_size);
  for (int64_t frame = first_frame; frame < first_frame + frame_count; ++frame)
    for (int64_t voxel = 0; voxel < std::ssize(map); ++voxel)
      map[voxel] +=
          std::norm(inputs[frame / ensemble_size].at(voxel * ensemble_size + frame % ensemble_size)) /
          static_cast<double>(frame_count);
  return map;
}

// Map i must be the mean of `frame_count` frames from `first_frames[i]`.
void expect_frames(const PipelineResult& result, const std::vector<Tensor>& inputs, int frame_count,
                   const std::vector<int>& first_frames, const std::vector<gint64>& expected_unused_counts) {
  ASSERT_EQ(result.outputs.size(), first_frames.size());
  for (size_t i = 0; i < first_frames.size(); ++i)
    EXPECT_LT(compute_relative_error(result.outputs[i].get_values(),
                                     compute_window_power(inputs, first_frames[i], frame_count)),
              1e-6)
        << i;
  std::vector<gint64> actual_unused_counts;
  for (const auto& message : result.messages)
    gst_structure_get_int64(message.get(), "unused-frames", &actual_unused_counts.emplace_back());
  EXPECT_EQ(actual_unused_counts, expected_unused_counts);
  EXPECT_EQ(result.warnings.size(), expected_unused_counts.empty() ? 0 : 1);
}

using PowerDoppler = OnEachDevice;
SONO_ON_EACH_DEVICE(PowerDoppler);

TEST_P(PowerDoppler, RejectsUnderflowUnlessAmplified) {
  const Tensor unit_scale_input = make_random_tensor(make_small_iq(), 1),
               underflow_input = make_random_tensor(make_small_iq(), 1, 1e-24);
  const std::string das_element = with_device("sonodas x=-1:1:9 z=1:4:12");
  for (const std::string downstream_chain :
       {" ! sonopowerdoppler", " ! sonocolordoppler", " ! sonosvd tissue-rank=1"}) {
    const PipelineResult error_result = run_chain(
        das_element + downstream_chain, {make_random_tensor(make_small_iq(), 1, 0), underflow_input});
    EXPECT_EQ(error_result.outputs.size(), 1U) << downstream_chain;
    EXPECT_THAT(get_single_error(error_result),
                testing::HasSubstr("raise amplify on sonodas by a factor of 1e23"));
    const std::string fp32_chain = with_device("sonoreorder precision=fp32") + " ! " + das_element;
    EXPECT_LT(compute_relative_error(
                  run_single_buffer(concat(fp32_chain, " amplify=1e24", downstream_chain), underflow_input)
                      .get_values(),
                  run_single_buffer(fp32_chain + downstream_chain, unit_scale_input).get_values()),
              1e-4)
        << downstream_chain;
  }
}

TEST_P(PowerDoppler, MatchesReferenceForAnyFrameCount) {
  for (const int frame_count : {1, 2, 3, 7, 14, 32, 127, 128, 199, 250, 1365, 2049, 4096, 4097, 9001}) {
    const Tensor input =
        make_random_tensor(make_image_stream(3 + 5000 / frame_count, frame_count), frame_count);
    const Tensor map = run_single_buffer(with_device("sonopowerdoppler"), input);
    EXPECT_EQ(map.stream.kind, Kind::power);
    EXPECT_EQ(map.stream.get_axis_names(), "z,y,x");
    EXPECT_LT(compute_relative_error(map.get_values(), compute_reference_power({input})), 1e-6)
        << frame_count << " frames";
  }
}

TEST_P(PowerDoppler, SupportsAnyInputScale) {
  for (const double scale : {1e-12, 1e12}) {
    const Tensor input = make_random_tensor(make_image_stream(9, 50), 1, scale);
    EXPECT_LT(compute_relative_error(run_single_buffer(with_device("sonopowerdoppler"), input).get_values(),
                                     compute_reference_power({input})),
              1e-6);
  }
}

TEST_P(PowerDoppler, ConfinesNanToOneVoxel) {
  for (const int frame_count : {5, 199}) {
    const Stream stream = make_image_stream(4, frame_count);
    std::vector<ComplexDouble> values(stream.values());
    values[frame_count] = NAN;
    const Tensor map = run_single_buffer(with_device("sonopowerdoppler"), make_tensor(stream, values));
    for (int voxel = 0; voxel < 12; ++voxel)
      EXPECT_TRUE(voxel == 1 ? std::isnan(map.at(voxel).real()) : map.at(voxel) == 0.0) << voxel;
  }
}

TEST_P(PowerDoppler, AveragesEnsemblesAndDrainsPartialWindow) {
  const auto inputs = make_ensembles(7);
  const PipelineResult result = run_chain(with_device("sonopowerdoppler ensembles=3"), inputs);
  expect_windows(result, inputs, {3, 3, 1});
  EXPECT_NEAR(result.outputs.at(0).stream.rate, 10.0 / 3, 1e-9);
}

TEST_P(PowerDoppler, GapEndsOnlyFiniteWindows) {
  auto inputs = make_ensembles(5);
  inputs[2].timing.is_discontinuous = true;
  expect_windows(run_chain(with_device("sonopowerdoppler ensembles=3"), inputs), inputs, {2, 3});
  expect_windows(run_chain(with_device("sonopowerdoppler ensembles=0"), inputs), inputs, {5});
}

TEST_P(PowerDoppler, WeightsPartialEnsembleByFrameCount) {
  auto inputs = make_ensembles(3);
  Stream partial_stream = make_image_stream(7, 5);
  partial_stream.nominal_frame_count = inputs[0].stream.size("frame");
  partial_stream.rate = 24;
  inputs[2].stream = partial_stream;
  inputs[2].bytes.resize(partial_stream.bytes());
  expect_windows(run_chain(with_device("sonopowerdoppler ensembles=0"), inputs), inputs, {3});
  expect_windows(run_chain(with_device("sonopowerdoppler"), inputs), inputs, {1, 1, 1});
}

TEST_P(PowerDoppler, GridChangeEndsWindow) {
  const Tensor narrow_input = make_random_tensor(make_image_stream(4, 8), 1),
               wide_input = make_random_tensor(make_image_stream(6, 8), 2);
  const PipelineResult result =
      run_chain(with_device("sonopowerdoppler ensembles=0"), {narrow_input, wide_input});
  ASSERT_EQ(result.outputs.size(), 2);
  EXPECT_LT(compute_relative_error(result.outputs[0].get_values(), compute_reference_power({narrow_input})),
            1e-6);
  EXPECT_LT(compute_relative_error(result.outputs[1].get_values(), compute_reference_power({wide_input})),
            1e-6);
}

TEST_P(PowerDoppler, FrameWindowsCrossEnsembleBoundaries) {
  const auto inputs = make_ensembles(3);
  expect_frames(run_chain(with_device("sonopowerdoppler frames=6"), inputs), inputs, 6,
                {0, 6, 12, 18, 24, 30}, {});
  expect_frames(run_chain(with_device("sonopowerdoppler frames=29"), inputs), inputs, 29, {0}, {7});
  const PipelineResult result = run_chain(with_device("sonopowerdoppler frames=9"), inputs);
  expect_frames(result, inputs, 9, {0, 9, 18, 27}, {});
  EXPECT_EQ(result.outputs.at(2).timing.time, 18 * kPeriodNs / 12);
  EXPECT_EQ(result.outputs.at(2).timing.duration, 9 * kPeriodNs / 12);
  EXPECT_NEAR(result.outputs[2].stream.rate, 10.0 * 12 / 9, 1e-6);
}

TEST_P(PowerDoppler, FrameWindowsEndAtGapsAndPauses) {
  auto inputs = make_ensembles(3);
  inputs[1].timing.is_discontinuous = true;
  const PipelineResult result = run_chain(with_device("sonopowerdoppler frames=10"), inputs);
  expect_frames(result, inputs, 10, {0, 12, 22}, {2, 4});
  EXPECT_TRUE(result.outputs.at(1).timing.is_discontinuous);

  inputs = make_ensembles(2);
  for (Tensor& burst : inputs) burst.stream.acquisition = {.frame_rate = 500, .ensemble_period = 0.1};
  const PipelineResult burst_result = run_chain(with_device("sonopowerdoppler frames=5"), inputs);
  expect_frames(burst_result, inputs, 5, {0, 5, 12, 17}, {2, 2});
  EXPECT_EQ(burst_result.outputs.at(3).timing.time, kPeriodNs + 10'000'000);
  EXPECT_FALSE(burst_result.outputs[2].timing.is_discontinuous);
  EXPECT_EQ(
      std::get<double>(burst_result.outputs[0].stream.provenance.upstream.at(kPowerIntegrationDuration)),
      0.01);
  EXPECT_THAT(get_single_error(run_chain(with_device("sonopowerdoppler frames=13"), inputs)),
              testing::HasSubstr("bursts of 12"));
}

TEST_P(PowerDoppler, SplitsSpectrumByDirection) {
  for (const int frame_count : {1, 2, 7, 14, 32, 199, 250, 1026}) {
    const Tensor input =
        make_random_tensor(make_image_stream(1 + 200 / frame_count, frame_count), frame_count);
    auto expected = compute_reference_power({filter_direction(input, 1)});
    const auto expected_away = compute_reference_power({filter_direction(input, -1)});
    EXPECT_LT(compute_relative_error(
                  run_single_buffer(with_device("sonopowerdoppler direction=towards"), input).get_values(),
                  expected),
              1e-6);
    EXPECT_LT(compute_relative_error(
                  run_single_buffer(with_device("sonopowerdoppler direction=away"), input).get_values(),
                  expected_away),
              1e-6);
    expected.insert(expected.end(), expected_away.begin(), expected_away.end());
    const Tensor split_map = run_single_buffer(with_device("sonopowerdoppler direction=apart"), input);
    EXPECT_EQ(split_map.stream.get_axis_names(), "direction,z,y,x");
    EXPECT_LT(compute_relative_error(split_map.get_values(), expected), 1e-6) << frame_count << " frames";
  }
  const auto inputs = make_ensembles(2);
  expect_frames(run_chain(with_device("sonopowerdoppler direction=away frames=7"), inputs),
                {filter_direction(inputs[0], -1), filter_direction(inputs[1], -1)}, 7, {0, 7, 14}, {3});
}

TEST_P(PowerDoppler, ReportsNanAndExcludesItFromAverage) {
  auto inputs = make_ensembles(3);
  const auto expected = compute_reference_power({inputs[0], inputs[2]});
  inputs[1].bytes =
      make_tensor(inputs[1].stream, std::vector<ComplexDouble>(inputs[1].stream.values(), NAN)).bytes;
  const PipelineResult result = run_chain(with_device("sonopowerdoppler ensembles=0"), inputs);
  EXPECT_LT(compute_relative_error(result.outputs.at(0).get_values(), expected), 1e-6);
  EXPECT_THAT(result.warnings, testing::ElementsAre(testing::HasSubstr("ensemble 1 contains NaN")));
}

}  // namespace
}  // namespace sono::test
