// Property changes while a chain of elements is playing.
#include <gmock/gmock.h>
#include <gst/controller/controller.h>

#include <thread>

#include "core/base/error.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/harness.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

using testing::IsEmpty;

// Binds a controller that sets `property` to `values[i]` at the timestamp of `inputs[i]`.
void bind_controller(GstElement* element, const char* property, const std::vector<Tensor>& inputs,
                     const std::vector<double>& values) {
  const GstPtr<GstControlSource> source(gst_interpolation_control_source_new());
  for (size_t i = 0; i < inputs.size(); ++i)
    gst_timed_value_control_source_set(GST_TIMED_VALUE_CONTROL_SOURCE(source.get()), inputs[i].timing.time,
                                       values[i]);
  ASSERT_TRUE(gst_object_add_control_binding(
      GST_OBJECT(element),
      gst_direct_control_binding_new_absolute(GST_OBJECT(element), property, source.get())));
}

std::string make_description(const std::string& stages) {
  return "appsrc name=in format=time ! " + stages + " ! appsink name=out sync=false";
}

PipelineResult play_inputs(Pipeline& pipeline, const std::vector<Tensor>& inputs) {
  pipeline.play();
  for (const Tensor& input : inputs) pipeline.push(input);
  return pipeline.finish();
}

using LiveChange = OnEachDevice;
SONO_ON_EACH_DEVICE(LiveChange);

TEST_P(LiveChange, ControllersSetPropertiesPerEnsemble) {
  const auto inputs = make_sequence(make_small_iq(), 5);
  const std::vector<double> sound_speeds{1540, 1500, 1500, 1580, 1540}, f_numbers{1, 1, 0.5, 2, 0};
  const std::vector<double> tissue_ranks{0, 7, 2, -1, 3}, noise_ranks{0, 0, 4, 1, 1};
  const std::string das_element = with_device("sonodas name=das x=-1:1:9 z=1:4:12");
  Pipeline pipeline(make_description(das_element + " ! queue ! sonosvd name=svd"));
  bind_controller(pipeline.get_element("das"), "sound-speed", inputs, sound_speeds);
  bind_controller(pipeline.get_element("das"), "f-number", inputs, f_numbers);
  bind_controller(pipeline.get_element("svd"), "tissue-rank", inputs, tissue_ranks);
  bind_controller(pipeline.get_element("svd"), "noise-rank", inputs, noise_ranks);
  const PipelineResult result = play_inputs(pipeline, inputs);
  EXPECT_THAT(result.warnings, IsEmpty());
  ASSERT_EQ(result.outputs.size(), inputs.size());
  EXPECT_EQ(result.messages.size(), inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string static_chain =
        concat(das_element, " sound-speed=", sound_speeds[i], " f-number=", f_numbers[i],
               " ! sonosvd tissue-rank=", tissue_ranks[i], " noise-rank=", noise_ranks[i]);
    EXPECT_TRUE(are_identical({result.outputs[i]}, {run_single_buffer(static_chain, inputs[i])})) << i;
  }
}

TEST_P(LiveChange, ControllersSetRenderPropertiesPerMap) {
  const auto inputs = make_sequence(make_small_power(), 3);
  const std::vector<double> dynamic_ranges{25, 12, 40}, thresholds{0, 0.5, 0.2};
  const std::string render_element = with_device("sonorender name=render gain-time=0 colorbar=true");
  Pipeline pipeline(make_description(render_element));
  bind_controller(pipeline.get_element("render"), "dynamic-range", inputs, dynamic_ranges);
  bind_controller(pipeline.get_element("render"), "threshold", inputs, thresholds);
  const PipelineResult result = play_inputs(pipeline, inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string static_chain =
        concat(render_element, " dynamic-range=", dynamic_ranges[i], " threshold=", thresholds[i]);
    EXPECT_TRUE(are_identical({result.outputs.at(i)}, {run_single_buffer(static_chain, inputs[i])})) << i;
  }
}

TEST_P(LiveChange, DasChangesPreserveEnsembleWindows) {
  Stream stream = make_small_iq();
  stream.acquisition.transmits[0] = {.wave = Wave::diverging, .source{0, 0, -5e-3}, .time = -3e-6};
  const auto inputs = make_sequence(stream, 3);
  Pipeline pipeline(
      make_description(with_device("sonodas name=das x=-1:1:9 z=1:4:12") + " ! sonoensemble size=12"));
  bind_controller(pipeline.get_element("das"), "sound-speed", inputs, {1540, 1500, 1520});
  bind_controller(pipeline.get_element("das"), "f-number", inputs, {1, 2, 3});
  const PipelineResult result = play_inputs(pipeline, inputs);
  EXPECT_EQ(result.outputs.size(), 2U);
  EXPECT_THAT(result.warnings, IsEmpty());
}

TEST_P(LiveChange, RapidChangesApplyAtBufferBoundaries) {
  const auto inputs = make_sequence(make_small_iq(), 40);
  const auto format_stages = [](int column_count, int rank) {
    return concat(with_device("sonodas name=das z=1:4:12"), " x=-1:1:", column_count,
                  " ! queue ! sonosvd name=svd tissue-rank=", rank);
  };
  Pipeline pipeline(make_description(format_stages(9, 1)));
  std::jthread setter_thread([&](const std::stop_token& stop_token) {
    for (int iteration = 0; !stop_token.stop_requested(); ++iteration) {
      g_object_set(pipeline.get_element("das"), "x", iteration % 2 == 0 ? "-1:1:9" : "-1:1:11", nullptr);
      g_object_set(pipeline.get_element("svd"), "tissue-rank", 1 + iteration % 3, nullptr);
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  });
  const PipelineResult result = play_inputs(pipeline, inputs);
  setter_thread.request_stop();
  EXPECT_THAT(result.warnings, IsEmpty());
  ASSERT_EQ(result.outputs.size(), inputs.size());
  ASSERT_EQ(result.messages.size(), inputs.size());

  std::map<std::string, std::vector<Tensor>> expected_by_chain;
  for (size_t i = 0; i < inputs.size(); ++i) {
    gint64 rank = 0;
    gst_structure_get_int64(result.messages[i].get(), "tissue-rank", &rank);
    const std::string static_chain =
        format_stages(static_cast<int>(result.outputs[i].stream.size("x")), static_cast<int>(rank));
    if (!expected_by_chain.contains(static_chain))
      expected_by_chain[static_chain] = run_chain(static_chain, inputs).outputs;
    EXPECT_TRUE(are_identical({result.outputs[i]}, {expected_by_chain[static_chain].at(i)})) << i;
  }
}

TEST_P(LiveChange, RestartsGiveIdenticalOutputWithoutLeaks) {
  const auto inputs = make_sequence(make_small_beamformed(), 2);
  Harness harness(with_device("sonosvd blocks-x=2"));
  std::vector<Tensor> expected;
  const int64_t initial_bytes = get_device().counters.allocated_bytes;
  for (int iteration = 0; iteration < 100; ++iteration) {
    harness.push_all(inputs);
    const auto outputs = harness.finish();
    if (iteration == 0) expected = outputs;
    ASSERT_TRUE(outputs.size() == 2 && are_identical(outputs, expected));
    harness.restart(GST_STATE_READY);
    ASSERT_EQ(get_device().counters.allocated_bytes, initial_bytes);
  }
}

}  // namespace
}  // namespace sono::test
