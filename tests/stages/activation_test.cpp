// sonoactivation.
#include <gmock/gmock.h>

#include "core/base/error.hpp"
#include "tests/conformance/elements.hpp"
#include "tests/stages/doppler_data.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/pipeline.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;

const ConformanceRegistration kConformanceCases{
    {ElementRole::filter, "sonoactivation regions=x=0:1", make_small_power}};

// Returns `map_count` maps at one per second, filled with `compute_value(time, voxel)`.
std::vector<Tensor> make_power_maps(int map_count, const std::function<double(int, int)>& compute_value) {
  Stream stream = make_map_stream(make_ensemble_stream(kVolume, 1000), Kind::power);
  std::vector<Tensor> maps = make_sequence(stream, map_count);
  for (int time = 0; time < map_count; ++time) {
    std::vector<ComplexDouble> values(kVolume.get_voxel_count());
    for (int voxel = 0; voxel < kVolume.get_voxel_count(); ++voxel)
      values[voxel] = compute_value(time, voxel);
    maps[time].bytes = make_tensor(stream, values).bytes;
  }
  return maps;
}

double compute_noisy_power(int time, int voxel) {
  return 1e20 * (3 + std::sin(time * time * 1.7 + voxel * (time + 0.3)));
}

using Activation = OnEachDevice;
SONO_ON_EACH_DEVICE(Activation);

TEST_P(Activation, ComputesPercentChangeFromBaseline) {
  const PipelineResult result = run_chain(with_device("sonoactivation baseline-start=2 baseline=3"),
                                          make_power_maps(8, compute_noisy_power));
  EXPECT_THAT(get_real_values(result.outputs.at(1)), Each(0.0));
  for (const int time : {3, 4, 7}) {
    std::vector<double> expected;
    for (int voxel = 0; voxel < kVolume.get_voxel_count(); ++voxel) {
      const double baseline_sum = compute_noisy_power(2, voxel) + compute_noisy_power(3, voxel);
      expected.push_back(
          100 * (compute_noisy_power(time, voxel) /
                     (time == 3 ? baseline_sum / 2 : (baseline_sum + compute_noisy_power(4, voxel)) / 3) -
                 1));
    }
    EXPECT_THAT(get_real_values(result.outputs.at(time)), Pointwise(DoubleNear(1e-4), expected)) << time;
  }
}

TEST_P(Activation, ComputesPearsonCorrelationWithStimulus) {
  constexpr int kMapCount = 20;
  for (const double memory_seconds : {0.0, 6.0}) {
    const PipelineResult result = run_chain(
        with_device(
            concat("sonoactivation mode=correlation stimulus=2:5 stimulus-period=7 response-delay=1 memory=",
                   memory_seconds)),
        make_power_maps(kMapCount, compute_noisy_power));
    EXPECT_THAT(get_real_values(result.outputs.at(2)), Each(0.0));
    std::vector<double> expected;
    for (int voxel = 0; voxel < kVolume.get_voxel_count(); ++voxel) {
      double n = 0, p = 0, s = 0, pp = 0, ps = 0;
      for (int time = 0; time < kMapCount; ++time) {
        const double weight = memory_seconds > 0 ? std::exp(time / memory_seconds) : 1,
                     power = compute_noisy_power(time, voxel);
        const double stimulus = time % 7 >= 3 && time % 7 < 6;
        n += weight;
        p += weight * power;
        s += weight * stimulus;
        pp += weight * power * power;
        ps += weight * power * stimulus;
      }
      expected.push_back((n * ps - p * s) / std::sqrt((n * pp - p * p) * (n * s - s * s)));
    }
    EXPECT_THAT(get_real_values(result.outputs.back()), Pointwise(DoubleNear(1e-5), expected));
  }
}

// Power is doubled from 2 to 4 s and from 6 to 8 s. Each map spans five frames, with a hop of one frame.
TEST_P(Activation, SamplesStimulusAtWindowCentre) {
  std::vector<ComplexDouble> frames(40);
  for (size_t i = 0; i < frames.size(); ++i) frames[i] = i / 8 % 2 == 1 ? std::sqrt(2.0) : 1;
  Tensor input = make_tensor(make_beamformed_stream({.frame_rate = 4}, Grid{}, 40), frames);
  input.timing.time = 0;
  const auto compute_correlation = [&](double delay) {
    return run_chain(with_device("sonoensemble size=5 hop=1") +
                         concat(" ! sonopowerdoppler ! sonoactivation "
                                "mode=correlation stimulus=2:4,6:8 response-delay=",
                                delay),
                     {input})
        .outputs.at(35)
        .at(0)
        .real();
  };
  EXPECT_GT(compute_correlation(0), 0.85);
  EXPECT_LT(compute_correlation(0.25), compute_correlation(0) - 0.05);
}

TEST_P(Activation, PostsRegionMeansPerMap) {
  // From t = 5 s, the column at x = 0 rises by 20%, and the other columns up to x = 1 mm by 8%.
  const auto maps = make_power_maps(7, [](int time, int voxel) {
    return voxel % 9 == 0 ? (time < 5 ? 4 : 4.8) : time >= 5 && voxel % 9 < 3 ? 1.08 : 1;
  });
  const PipelineResult result =
      run_chain(with_device("sonoactivation regions=\"x=0:1, z=10:12; x = 3:4;\""), maps);
  ASSERT_EQ(result.messages.size(), 7U);
  EXPECT_THAT(get_array_field(result.messages[4], "change"), Each(0.0));
  const auto& last_message = result.messages[6];
  EXPECT_THAT(get_array_field(last_message, "mean"), Pointwise(DoubleNear(1e-4), {12.0, 0.0}));
  EXPECT_THAT(get_array_field(last_message, "change"), Pointwise(DoubleNear(1e-4), {16.0, 0.0}));
  EXPECT_THAT(get_array_field(last_message, "power"), Pointwise(DoubleNear(1e-6), {2.32, 1.0}));
  gint64 time = 0;
  gst_structure_get_int64(last_message.get(), "timestamp", &time);
  EXPECT_EQ(time, maps[6].timing.time);
}

TEST_P(Activation, RetainsBaselineUntilBaselineSettingsChange) {
  const auto maps = make_power_maps(5, [](int time, int) { return 1 + time; });
  Pipeline pipeline("appsrc name=in format=time ! " + with_device("sonoactivation name=a baseline=1") +
                    " ! appsink name=out sync=false");
  pipeline.play();
  size_t map_index = 0;
  const auto set_and_process = [&](const char* property, const char* value) {
    gst_util_set_object_arg(G_OBJECT(pipeline.get_element("a")), property, value);
    pipeline.push(maps[map_index++]);
    return pipeline.pull().value_or(Tensor{}).at(0).real();
  };
  EXPECT_EQ(set_and_process("prompt", "true"), 0);
  EXPECT_EQ(set_and_process("regions", "z=0:20"), 100);
  EXPECT_EQ(set_and_process("regions", "z=50:60"), 200);  // rejected
  EXPECT_EQ(set_and_process("baseline-start", "3"), 0);
  EXPECT_EQ(set_and_process("regions", "x=0:1"), 25);
  const PipelineResult result = pipeline.finish();
  EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("contains no voxel")));
  EXPECT_EQ(result.messages.size(), 4U);
}

TEST_P(Activation, RejectsStimulusWhenTimingBecomesAssumed) {
  auto maps = make_power_maps(4, [](int time, int /*voxel*/) { return 1.0 + time; });
  maps[3].stream.provenance.upstream[kAssumedTiming] = "ensemble-period";
  const PipelineResult result = run_chain(with_device("sonoactivation mode=correlation stimulus=1:2"), maps);
  EXPECT_THAT(get_single_error(result), HasSubstr("ensemble-period"));
}

TEST_P(Activation, MasksWeakVoxelsAndResetsOnFilterChange) {
  auto maps = make_power_maps(5, [](int time, int voxel) { return (1 + time) * std::pow(0.5, voxel % 9); });
  for (const size_t map_index : {2, 3, 4})
    maps[map_index].stream.provenance.upstream[kClutterFilters] = "another";
  const PipelineResult result = run_chain(with_device("sonoactivation baseline=1 power-threshold=7"), maps);
  const std::vector<double> map = get_real_values(result.outputs.at(1));
  EXPECT_THAT(std::span(map).first(5), ElementsAre(100, 100, 100, 0, 0));
  EXPECT_NEAR(result.outputs.at(4).at(0).real(), 25, 1e-4);
}

// All ensembles are identical, so a nonzero map can only come from the property change, which is made
// mid-window.
TEST_P(Activation, UpstreamChangeCausesNoResponseOrLostMap) {
  struct Change {
    std::string chain;
    const char *property, *value;
    size_t map_count;
  };
  const std::string das_element = "sonodas x=-1:1:4 z=19:21:4",
                    power_suffix = " ! sonopowerdoppler ensembles=2";
  const Tensor echoes = simulate_moving_target(0.02, DataType::float32, 1, 0);
  std::vector<Tensor> inputs = make_sequence(echoes.stream, 12);
  for (Tensor& input : inputs) input.bytes = echoes.bytes;
  const std::vector<Change> changes{
      {das_element + " ! sonosvd name=changed tissue-rank=0" + power_suffix, "tissue-rank", "1", 6},
      {das_element + " ! sonosvd name=changed tissue-rank=0 ! sonoensemble size=24 hop=8 ! sonopowerdoppler",
       "tissue-rank", "1", 10},
      {das_element + " ! sonowallfilter name=changed order=0" + power_suffix, "order", "2", 6},
      {das_element + " name=changed ! sonosvd tissue-rank=0" + power_suffix, "f-number", "10", 6},
      {das_element + " name=changed" + power_suffix, "sound-speed", "1500", 7},
      {das_element + " ! sonopowerdoppler name=changed", "direction", "away", 12}};
  for (const Change& change : changes) {
    SCOPED_TRACE(change.chain);
    Pipeline pipeline("appsrc name=in format=time ! " + with_device("sonodemod") + " ! " + change.chain +
                      " ! sonoactivation baseline=0.001 ! appsink name=out sync=false");
    const GstPtr<GstPad> pad(gst_element_get_static_pad(pipeline.get_element("changed"), "sink"));
    std::function<void(GstBuffer*)> on_buffer = [&](GstBuffer* buffer) {
      if (GST_BUFFER_OFFSET(buffer) == 5)
        gst_util_set_object_arg(G_OBJECT(pipeline.get_element("changed")), change.property, change.value);
    };
    gst_pad_add_probe(
        pad.get(), GST_PAD_PROBE_TYPE_BUFFER,
        [](GstPad*, GstPadProbeInfo* info, gpointer callback) {
          (*static_cast<decltype(on_buffer)*>(callback))(GST_PAD_PROBE_INFO_BUFFER(info));
          return GST_PAD_PROBE_OK;
        },
        &on_buffer, nullptr);
    pipeline.play();
    for (const Tensor& input : inputs) pipeline.push(input);
    const PipelineResult result = pipeline.finish();
    EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("the correlation restart")));
    ASSERT_EQ(result.outputs.size(), change.map_count);
    for (const Tensor& map : result.outputs) EXPECT_THAT(get_real_values(map), Each(DoubleNear(0, 0.01)));
    EXPECT_THAT(to_json(result.outputs.back().stream.provenance), HasSubstr(concat(change.property, "=")));
  }
}

TEST_P(Activation, PreservesZerosAndRecoversFromNan) {
  const auto maps = make_power_maps(8, [](int time, int voxel) {
    return voxel > 0 ? 0 : time == 0 || time == 3 ? NAN : time < 5 ? 2 : 3;
  });
  for (const auto& [properties, expected_value] :
       {std::pair{"mode=change", 50.0}, {"mode=correlation stimulus=5:9", 1.0}}) {
    const PipelineResult result =
        run_chain(with_device(concat("sonoactivation regions=x=0:0 ", properties)), maps);
    EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("NaN"), HasSubstr("NaN")));
    EXPECT_TRUE(std::isnan(result.outputs.at(3).at(0).real()));
    const std::vector<double> map = get_real_values(result.outputs.at(7));
    EXPECT_NEAR(map[0], expected_value, 1e-5);
    EXPECT_THAT(std::span(map).subspan(1), Each(0.0));
    EXPECT_THAT(get_array_field(result.messages.at(3), "change"), ElementsAre(0.0));
    EXPECT_THAT(get_array_field(result.messages.at(7), "change"), ElementsAre(50.0));
  }
}

TEST_P(Activation, InvalidSettingsErrorShowsSyntax) {
  const auto maps = make_power_maps(2, compute_noisy_power);
  for (const char* properties :
       {"stimulus=5", "stimulus=5:2", "stimulus=1:2s", "regions=0:1", "regions=\"x=0:1,x=2:3\""})
    EXPECT_THAT(get_single_error(run_chain(with_device(concat("sonoactivation ", properties)), maps)),
                HasSubstr("as in"))
        << properties;
  EXPECT_THAT(run_chain(with_device("sonoactivation mode=correlation"), maps).warnings,
              ElementsAre(HasSubstr("set stimulus")));
}

// Speckle alone varies a few maps by more than 1%, so the control is the same scene with activation=0.
TEST_P(Activation, RecoversSimulatedFivePercentIncrease) {
  const auto sum_region_ratios = [](int activation_percent) {
    PipelineResult result = run_source(concat(
        "sonotestsrc scatterers=3000 ensemble-period=1.7 num-buffers=6 activation-start=5 activation=",
        activation_percent, " ! ", with_device("sonodas"),
        " ! sonosvd ! sonopowerdoppler ! sonoactivation regions=\"x=1:6.5,z=1.5:5.2;x=-6.5:-1,z=1.5:5.2\""));
    std::erase_if(result.messages, [](const auto& message) {
      return !gst_structure_has_name(message.get(), "sonoactivation");
    });
    std::array<double, 2> ratio_sums{};
    for (const size_t map_index : {3, 4, 5})
      for (const size_t region : {0, 1})
        ratio_sums[region] += 100 + get_array_field(result.messages.at(map_index), "change")[region];
    return ratio_sums;
  };
  const auto activated_sums = sum_region_ratios(5), control_sums = sum_region_ratios(0);
  std::cout << "  rise: " << 100 * (activated_sums[0] / control_sums[0] - 1) << "%, elsewhere "
            << 100 * (activated_sums[1] / control_sums[1] - 1) << "%\n";
  EXPECT_NEAR(activated_sums[0] / control_sums[0], 1.05, 0.01);
  EXPECT_NEAR(activated_sums[1] / control_sums[1], 1, 0.005);
}

}  // namespace
}  // namespace sono::test
