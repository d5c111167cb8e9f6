// Random chains under random actions. Each test name contains its seed; SONO_SEEDS sets the seed count.
#include <gmock/gmock.h>
#include <gst/app/app.h>
#include <unistd.h>

#include <thread>

#include "core/base/error.hpp"
#include "plugins/base/caps.hpp"
#include "tests/stress/random_pipeline.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

using testing::IsEmpty;

constexpr int kActionCount = 40;

class Random : public testing::TestWithParam<std::tuple<int, std::string>> {
 protected:
  void SetUp() override {
    if (device != "cpu" && !has_gpu()) GTEST_SKIP() << "no GPU";
    initial_bytes_ = get_device(device).counters.allocated_bytes;
    alarm(300);  // aborts on a deadlock
  }
  void TearDown() override {
    alarm(0);
    if (IsSkipped()) return;
    EXPECT_EQ(get_device(device).counters.allocated_bytes, initial_bytes_);
    if (HasFailure()) std::cout << "seed " << seed << ": " << action_log << '\n';
  }

  const int seed = std::get<0>(GetParam());
  const std::string device = std::get<1>(GetParam());
  RandomGenerator generator{static_cast<uint64_t>(seed)};
  std::string action_log;

 private:
  int64_t initial_bytes_ = 0;
};

int get_seed_count() { return get_environment_int("SONO_SEEDS", 12); }

INSTANTIATE_TEST_SUITE_P(, Random,
                         testing::Combine(testing::Range(0, get_seed_count()),
                                          testing::Values<std::string>("cpu", "cuda")),
                         [](const auto& info) {
                           return concat("seed", std::get<0>(info.param), "_", std::get<1>(info.param));
                         });

// Detects a wrong ensemble or setting, which changes most values substantially. Up to 5% of values may
// differ, because rounding can wrap a velocity at the Nyquist limit. Accuracy is tested elsewhere.
void expect_similar(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    ASSERT_TRUE(are_identical({{actual[i].stream, {}, actual[i].timing}},
                              {{expected[i].stream, {}, expected[i].timing}}))
        << "stream or timestamp differs in output " << i;
    if (actual[i].bytes == expected[i].bytes) continue;
    const std::vector<ComplexDouble> a = actual[i].get_values(), b = expected[i].get_values();
    const auto value_count = static_cast<double>(b.size());
    double energy = 0, mismatch_count = 0;
    for (const ComplexDouble value : b) energy += std::norm(value);
    const Kind kind = actual[i].stream.kind;
    const double absolute_tolerance = kind == Kind::picture      ? 4
                                      : kind == Kind::activation ? 0.1
                                                                 : 0;  // colour levels; percent
    for (size_t k = 0; k < b.size(); ++k)
      mismatch_count +=
          !(std::abs(a[k] - b[k]) <= 0.01 * std::sqrt(energy / value_count) + absolute_tolerance);
    ASSERT_LE(mismatch_count / value_count, 0.05) << "output " << i;
  }
}

std::string make_random_source(RandomGenerator& generator) {
  const auto path = make_temp_directory() / (generator.draw_one_in(2) ? "scan.sono" : "scan.npy");
  Pipeline writer(concat("appsrc name=in format=time ! sonofilesink location=", path));
  writer.play();
  for (const Tensor& tensor : make_sequence(generator.draw_one_in(2) ? make_small_rf() : make_small_iq(), 6))
    writer.push(tensor);
  EXPECT_THAT(writer.finish().errors, IsEmpty());
  return concat("sonofilesrc name=source location=", path,
                " ensemble-size=", generator.draw_choice<int>({8, 7, 10}), " ! ");
}

bool seek_to_ms(const Pipeline& pipeline, int time_ms) {
  return gst_element_seek_simple(pipeline.get(), GST_FORMAT_TIME, GST_SEEK_FLAG_FLUSH, time_ms * GST_MSECOND);
}

PipelineResult run_pipeline(const std::string& description) {
  Pipeline pipeline(description);
  pipeline.play();
  return pipeline.finish();
}

// An appsink that is blocked on `max-buffers` or at EOS can hold the lock that the change to PLAYING needs.
// Only this thread could unblock it, so the limit is lifted during the change.
GstStateChangeReturn set_state(const Pipeline& pipeline, GstState state) {
  auto* sink = GST_APP_SINK(pipeline.get_element("out"));
  const guint max_buffer_count = gst_app_sink_get_max_buffers(sink);
  if (state == GST_STATE_PLAYING) gst_app_sink_set_max_buffers(sink, 0);
  const GstStateChangeReturn result = gst_element_set_state(pipeline.get(), state);
  gst_app_sink_set_max_buffers(sink, max_buffer_count);
  return result;
}

// Actions are not synchronised with the streaming threads, so they can occur at any point in processing.
TEST_P(Random, MatchesNewPipelineAfterRandomActions) {
  const std::string source = make_random_source(generator);
  RandomChain chain(generator, true);
  action_log = source + chain.format_description(device) + " max-buffers=2 wait-on-eos=false";
  Pipeline pipeline(action_log);
  pipeline.play();
  for (int i = 0; i < kActionCount && !pipeline.has_failed(); ++i) {
    const int action = generator.draw_index(8);
    if (action == 0) {
      const auto state = generator.draw_choice<GstState>(
          {GST_STATE_NULL, GST_STATE_READY, GST_STATE_PAUSED, GST_STATE_PLAYING, GST_STATE_PLAYING});
      action_log += concat("\n  ", gst_element_state_get_name(state));
      EXPECT_NE(set_state(pipeline, state), GST_STATE_CHANGE_FAILURE);
    } else if (action <= 2) {
      const int time_ms = generator.draw_index(55);
      action_log += concat("\n  seek to ", time_ms, " ms");
      seek_to_ms(pipeline, time_ms);
    } else if (action <= 4) {
      const auto change = chain.draw_change(generator);
      action_log += concat("\n  ", change.element, ".", change.property, "=", change.value);
      change.apply(pipeline);
    } else if (action == 5) {
      std::this_thread::sleep_for(std::chrono::microseconds(generator.draw_index(2000)));
    } else if (const GstPtr<GstSample> sample{gst_app_sink_try_pull_sample(
                   GST_APP_SINK(pipeline.get_element("out")), 3 * GST_MSECOND)}) {
      const Tensor tensor = to_tensor(gst_sample_get_buffer(sample.get()), gst_sample_get_caps(sample.get()));
      EXPECT_EQ(tensor.bytes.size(), tensor.stream.bytes());
    }
  }
  gst_element_set_state(pipeline.get(), GST_STATE_PAUSED);
  EXPECT_TRUE(seek_to_ms(pipeline, 0));
  gst_app_sink_set_max_buffers(GST_APP_SINK(pipeline.get_element("out")), 0);
  pipeline.play();
  const PipelineResult perturbed_result = pipeline.finish(),
                       expected = run_pipeline(source + chain.format_description(device));
  ASSERT_THAT(perturbed_result.errors, IsEmpty());
  ASSERT_THAT(expected.outputs, testing::Not(IsEmpty())) << testing::PrintToString(expected.errors);
  ASSERT_EQ(perturbed_result.outputs.size(), expected.outputs.size());
  EXPECT_TRUE(are_identical(perturbed_result.outputs, expected.outputs));
  if (device != "cpu")
    expect_similar(perturbed_result.outputs, run_pipeline(source + chain.format_description("cpu")).outputs);
}

// Drives a chain from the calling thread, so that actions and buffers interleave identically on every device.
PipelineResult run_random_actions(RandomGenerator generator, const std::string& device,
                                  std::string& action_log) {
  RandomChain chain(generator, false);
  action_log = "identity name=head ! " + chain.format_description(device) + " async=false wait-on-eos=false";
  Pipeline pipeline(action_log);
  const GstPtr<GstPad> pad(gst_element_get_static_pad(pipeline.get_element("head"), "sink"));
  const auto send_event = [&](GstEvent* event) { gst_pad_send_event(pad.get(), event); };
  Stream stream = make_small_rf();
  const auto start_stream = [&] {
    GstSegment segment;
    gst_segment_init(&segment, GST_FORMAT_TIME);
    send_event(gst_event_new_stream_start("random"));
    send_event(gst_event_new_caps(to_caps(stream).get()));
    send_event(gst_event_new_segment(&segment));
  };
  std::vector<Tensor> outputs;
  const auto collect_outputs = [&] {
    while (const GstPtr<GstSample> sample{
        gst_app_sink_try_pull_sample(GST_APP_SINK(pipeline.get_element("out")), 0)})
      outputs.push_back(to_tensor(gst_sample_get_buffer(sample.get()), gst_sample_get_caps(sample.get())));
  };
  pipeline.play();
  start_stream();
  for (int i = 0, sequence_number = 0; i < kActionCount && !pipeline.has_failed(); ++i, collect_outputs()) {
    const int action = generator.draw_index(12);
    if (action == 0) {
      const auto state = generator.draw_choice<GstState>({GST_STATE_NULL, GST_STATE_READY, GST_STATE_PAUSED});
      action_log += concat("\n  through ", gst_element_state_get_name(state));
      gst_element_set_state(pipeline.get(), state);
      pipeline.play();
      start_stream();
    } else if (action == 1) {
      sequence_number = generator.draw_index(10);
      action_log += concat("\n  flush, then resume at ", sequence_number);
      send_event(gst_event_new_flush_start());
      send_event(gst_event_new_flush_stop(TRUE));
      start_stream();
    } else if (action == 2) {
      const int variant = generator.draw_index(2);
      stream = generator.draw_one_in(2) ? make_small_rf(variant) : make_small_iq(variant);
      action_log += concat("\n  a gap, then ", to_string(stream.type), " ", variant);
      sequence_number += 1 + sequence_number / 4;
      start_stream();
    } else if (action <= 5) {
      const auto change = chain.draw_change(generator);
      action_log += concat("\n  ", change.element, ".", change.property, "=", change.value);
      change.apply(pipeline);
    } else {
      action_log += concat("\n  buffer ", sequence_number);
      EXPECT_EQ(gst_pad_chain(pad.get(), to_buffer(make_sequence(stream, 1, sequence_number++)[0]).release()),
                GST_FLOW_OK);
    }
  }
  send_event(gst_event_new_eos());
  collect_outputs();
  PipelineResult result = pipeline.finish();
  result.outputs = std::move(outputs);
  return result;
}

TEST_P(Random, MatchesCpuUnderSameActions) {
  const PipelineResult actual = run_random_actions(generator, device, action_log);
  // The action sequence may end too soon after a restart to fill a window.
  ASSERT_THAT(actual.errors, testing::Each(testing::HasSubstr("no output was produced")));
  if (device == "cpu") return;
  std::string unused_log;
  const PipelineResult expected = run_random_actions(generator, "cpu", unused_log);
  EXPECT_EQ(actual.errors, expected.errors);
  EXPECT_EQ(actual.warnings.size(), expected.warnings.size());
  expect_similar(actual.outputs, expected.outputs);
}

}  // namespace
}  // namespace sono::test
