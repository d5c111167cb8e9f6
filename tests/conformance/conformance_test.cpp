// Behaviour required of every element. Cases are registered through elements.hpp.
#include <gmock/gmock.h>

#include <future>
#include <set>

#include "plugins/base/caps.hpp"
#include "plugins/base/pool.hpp"
#include "tests/conformance/elements.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/harness.hpp"

namespace sono::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

struct ConformanceCase {
  ElementCase element_case;
  std::string device;
  std::string label;
};
std::ostream& operator<<(std::ostream& out, const ConformanceCase& test_case) {
  return out << test_case.element_case.description;
}

// Returns the registered cases, plus the external filter in SONO_CONFORM (see docs/guides/embedding.md).
std::vector<ElementCase> list_all_element_cases() {
  std::vector<ElementCase> cases = list_element_cases();
  const char* external_spec = g_getenv("SONO_CONFORM");
  if (!external_spec) return cases;
  const std::map<std::string, Stream (*)(int)> input_factories{{"rf", make_small_rf},
                                                               {"iq", make_small_iq},
                                                               {"beamformed", make_small_beamformed},
                                                               {"power", make_small_power}};
  std::istringstream spec_stream(external_spec);
  std::string input_kind, description;
  if (!std::getline(spec_stream >> input_kind >> std::ws, description) ||
      !input_factories.contains(input_kind)) {
    g_printerr(
        "SONO_CONFORM must be an input kind (rf, iq, beamformed or power), then an element description\n");
    std::exit(2);
  }
  cases.push_back({ElementRole::filter, description, input_factories.at(input_kind)});
  return cases;
}

std::vector<ConformanceCase> make_cases(std::initializer_list<ElementRole> roles) {
  std::vector<ConformanceCase> cases;
  std::map<std::string, int> name_counts;
  for (const ElementCase& element_case : list_all_element_cases()) {
    if (!std::ranges::contains(roles, element_case.role)) continue;
    const int repeat_index = name_counts[element_case.get_name()]++;
    for (const char* device : {"cpu", "cuda"})
      cases.push_back(
          {element_case, device,
           element_case.get_name() + (repeat_index ? std::to_string(repeat_index) : "") + "_" + device});
  }
  return cases;
}

bool has_property(const std::string& name, const char* property) {
  const GstPtr<GstElement> element(
      GST_ELEMENT(gst_object_ref_sink(gst_element_factory_make(name.c_str(), nullptr))));
  return g_object_class_find_property(G_OBJECT_GET_CLASS(element.get()), property) != nullptr;
}

void replace_first(std::string& text, const std::string& pattern, const std::string& replacement) {
  if (const size_t position = text.find(pattern); position != std::string::npos)
    text.replace(position, pattern.size(), replacement);
}

int64_t get_allocated_bytes() {
  return get_cpu_device().counters.allocated_bytes +
         (has_gpu() ? get_device("cuda").counters.allocated_bytes.load() : 0);
}

// TearDown() also checks each test for leaked memory and GStreamer objects.
class Conformance : public testing::TestWithParam<ConformanceCase> {
 protected:
  void SetUp() override {
    if (GetParam().device != "cpu" && !has_gpu()) GTEST_SKIP() << "no GPU";
    if (get_element_case().description.contains("$DATA") && find_sample_file(".").empty())
      GTEST_SKIP() << "no sample data";
  }
  void TearDown() override {
    EXPECT_EQ(get_allocated_bytes(), initial_bytes_);
    EXPECT_EQ(Harness::get_live_object_count(), initial_object_count_);
  }

  static const ElementCase& get_element_case() { return GetParam().element_case; }
  static std::string get_description() {
    std::string text = get_element_case().description;
    replace_first(text, "$DATA", find_sample_file("."));
    replace_first(text, "$TMP", make_temp_directory());
    return has_property(get_element_case().get_name(), "device") ? text + " device=" + GetParam().device
                                                                 : text;
  }
  static std::vector<Tensor> make_inputs(int variant = 0, int first_sequence = 0) {
    return get_element_case().make_input
               ? make_sequence(get_element_case().make_input(variant), 4, first_sequence)
               : std::vector<Tensor>();
  }
  static std::vector<Tensor> run_harness(Harness& harness,
                                         const std::vector<Tensor>& tensors = make_inputs()) {
    EXPECT_TRUE(harness.push_all(tensors));
    auto outputs = harness.finish();
    EXPECT_THAT(harness.take_messages(GST_MESSAGE_ERROR), IsEmpty());
    EXPECT_EQ(outputs.empty(), get_element_case().role == ElementRole::sink);
    return outputs;
  }
  static std::vector<Tensor> run_new_harness(const std::vector<Tensor>& tensors = make_inputs()) {
    Harness harness(get_description());
    return run_harness(harness, tensors);
  }

 private:
  int64_t initial_bytes_ = get_allocated_bytes();
  int initial_object_count_ = Harness::get_live_object_count();
};

#define SONO_CONFORMANCE(Suite, ...)                                              \
  class Suite : public Conformance {};                                            \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(make_cases({__VA_ARGS__})), \
                           [](const auto& info) { return info.param.label; })

SONO_CONFORMANCE(ConformanceOfAll, ElementRole::filter, ElementRole::source, ElementRole::sink);
SONO_CONFORMANCE(ConformanceOfProducers, ElementRole::filter, ElementRole::source);
SONO_CONFORMANCE(ConformanceOfConsumers, ElementRole::filter, ElementRole::sink);
SONO_CONFORMANCE(ConformanceOfFilters, ElementRole::filter);
SONO_CONFORMANCE(ConformanceOfSources, ElementRole::source);

TEST(ConformanceList, CoversEveryPluginElement) {
  std::set<std::string> listed_names, registered_names;
  for (const ElementCase& element_case : list_element_cases()) listed_names.insert(element_case.get_name());
  GList* features = gst_registry_get_feature_list_by_plugin(gst_registry_get(), "sono");
  for (GList* node = features; node; node = node->next)
    if (GST_IS_ELEMENT_FACTORY(node->data)) registered_names.insert(GST_OBJECT_NAME(node->data));
  gst_plugin_feature_list_free(features);
  EXPECT_EQ(listed_names, registered_names) << "define a ConformanceRegistration in the element's test file";
}

TEST_P(ConformanceOfAll, RestartsWithIdenticalOutput) {
  Harness harness(get_description());
  const auto expected = run_harness(harness);
  for (const GstState state : {GST_STATE_READY, GST_STATE_NULL}) {
    harness.restart(state);
    EXPECT_TRUE(are_identical(run_harness(harness), expected));
  }
}

// The third buffer blocks in a pad probe until the state change starts to deactivate that pad.
TEST_P(ConformanceOfAll, StopsMidStream) {
  struct ProbeState {
    std::atomic<int> buffer_count = 0;
    std::atomic<bool> has_seen_stop = false;
  } probe_state;
  const auto wait_for_stop = [](GstPad* pad, GstPadProbeInfo*, gpointer data) {
    auto& state = *static_cast<ProbeState*>(data);
    if (++state.buffer_count < 3) return GST_PAD_PROBE_OK;
    state.has_seen_stop = wait_until([&] { return !gst_pad_is_active(pad); });
    return GST_PAD_PROBE_REMOVE;
  };
  Harness harness(get_description());
  const auto expected = run_harness(harness);
  gst_element_set_state(harness.get_element(), GST_STATE_READY);
  const bool is_source = get_element_case().role == ElementRole::source;
  const GstPtr<GstPad> pad(gst_element_get_static_pad(harness.get_element(), is_source ? "src" : "sink"));
  gst_pad_add_probe(pad.get(), GST_PAD_PROBE_TYPE_BUFFER, wait_for_stop, &probe_state, nullptr);
  harness.restart(GST_STATE_READY);
  auto push_future =
      std::async(std::launch::async, [&] { return harness.push_until_failure(make_inputs()); });
  EXPECT_TRUE(wait_until([&] { return probe_state.buffer_count == 3; }));
  EXPECT_EQ(gst_element_set_state(harness.get_element(), GST_STATE_NULL), GST_STATE_CHANGE_SUCCESS);
  EXPECT_TRUE(probe_state.has_seen_stop);
  // GstBaseSink returns GST_FLOW_EOS for a buffer that arrives after its pad has left push mode.
  const GstFlowReturn flow_result = push_future.get();
  EXPECT_TRUE(is_source || flow_result == GST_FLOW_FLUSHING ||
              (get_element_case().role == ElementRole::sink && flow_result == GST_FLOW_EOS))
      << flow_result;
  EXPECT_THAT(harness.take_messages(GST_MESSAGE_ERROR), IsEmpty());
  harness.take_outputs();
  harness.restart(GST_STATE_NULL);
  EXPECT_TRUE(are_identical(run_harness(harness), expected));
}

TEST_P(ConformanceOfProducers, SendsOrderedEventsAndBuffersMatchingCaps) {
  Harness harness(get_description());
  int64_t previous_time = -1;
  for (const Tensor& output : run_harness(harness)) {
    EXPECT_EQ(output.bytes.size(), output.stream.bytes());
    EXPECT_GT(output.timing.time, std::exchange(previous_time, output.timing.time));
  }
  auto events = harness.get_events();
  std::erase(events, GST_EVENT_TAG);
  ASSERT_GE(events.size(), 4U);
  EXPECT_THAT(std::span(events).first(3),
              ElementsAre(GST_EVENT_STREAM_START, GST_EVENT_CAPS, GST_EVENT_SEGMENT));
  EXPECT_EQ(events.back(), GST_EVENT_EOS);
}

TEST_P(ConformanceOfConsumers, RejectsWrongBufferSizeWithOneError) {
  for (const int size_delta : {-2, 2}) {
    Harness harness(get_description());
    Tensor input = make_inputs()[0];
    input.bytes.resize(input.bytes.size() + size_delta);
    EXPECT_NE(harness.push(input), GST_FLOW_OK);
    EXPECT_THAT(harness.finish(), IsEmpty());
    EXPECT_THAT(harness.take_messages(GST_MESSAGE_ERROR),
                ElementsAre(HasSubstr(std::to_string(input.bytes.size()))));
  }
}

TEST_P(ConformanceOfConsumers, AcceptsOnlySupportedCaps) {
  const Harness harness(get_description());
  const auto accepts_caps = [&](const GstPtr<GstCaps>& caps) {
    return gst_pad_peer_query_accept_caps(harness.get()->srcpad, caps.get());
  };
  EXPECT_TRUE(accepts_caps(to_caps(get_element_case().make_input(0))));
  EXPECT_TRUE(accepts_caps(to_caps(get_element_case().make_input(0), "cuda:0", true)));
  EXPECT_FALSE(accepts_caps(GstPtr<GstCaps>(gst_caps_new_empty_simple("audio/x-raw"))));
}

TEST_P(ConformanceOfFilters, OutputsIdenticalDataInSystemMemory) {
  Harness harness(get_description());
  gst_harness_set_sink_caps_str(harness.get(), "application/x-ultrasound; video/x-raw");
  EXPECT_TRUE(are_identical(run_harness(harness), run_new_harness()));
  const GstPtr<GstCaps> caps(gst_pad_get_current_caps(harness.get()->sinkpad));
  EXPECT_TRUE(gst_caps_features_contains(gst_caps_get_features(caps.get(), 0),
                                         GST_CAPS_FEATURE_MEMORY_SYSTEM_MEMORY));
}

TEST_P(ConformanceOfFilters, PostsOneErrorWhenDownstreamRejectsCaps) {
  Harness harness(get_description());
  gst_harness_set_sink_caps_str(harness.get(), "audio/x-raw");
  for (const Tensor& input : make_inputs()) EXPECT_EQ(harness.push(input), GST_FLOW_ERROR);
  harness.finish();
  EXPECT_EQ(harness.take_messages(GST_MESSAGE_ERROR).size(), 1U);
}

TEST_P(ConformanceOfFilters, RenegotiatesMidStream) {
  Harness harness(get_description());
  std::vector<Tensor> all_inputs, expected;
  for (const int segment_index : {0, 1, 2}) {
    const auto tensors = make_inputs(segment_index % 2, 10 * segment_index);
    all_inputs.append_range(tensors);
    expected.append_range(run_new_harness(tensors));
  }
  EXPECT_TRUE(are_identical(run_harness(harness, all_inputs), expected));
}

TEST_P(ConformanceOfFilters, ResetsStateOnFlush) {
  Harness harness(get_description());
  EXPECT_TRUE(harness.push_all(make_sequence(get_element_case().make_input(0), 3, 50)));
  harness.flush_start();
  EXPECT_EQ(harness.push(make_inputs()[0]), GST_FLOW_FLUSHING);
  harness.flush_stop();
  harness.take_outputs();
  EXPECT_TRUE(are_identical(run_harness(harness), run_new_harness()));
}

TEST_P(ConformanceOfFilters, FlushUnblocksPoolWait) {
  const auto tensors = make_sequence(get_element_case().make_input(0), 32);
  Harness harness(get_description() + " pool-budget=0");
  harness.retain_buffers();
  auto push_future = std::async(std::launch::async, [&] { return harness.push_until_failure(tensors); });
  const auto has_returned = [&] { return push_future.wait_for(0s) == std::future_status::ready; };
  EXPECT_TRUE(wait_until([&] { return is_waiting_for_pool(harness.get_element()) || has_returned(); }));
  // These elements forward a buffer that is already in the target memory, so they use no pool.
  const bool is_passthrough = get_element_case().get_name() == "sonodownload" ||
                              (get_element_case().get_name() == "sonoupload" && GetParam().device == "cpu");
  EXPECT_EQ(has_returned(), is_passthrough);
  harness.flush_start();
  EXPECT_TRUE(wait_until(has_returned));
  harness.release_buffers();
  EXPECT_EQ(push_future.get(), is_passthrough ? GST_FLOW_OK : GST_FLOW_FLUSHING);
  harness.flush_stop();
  harness.take_outputs();
  EXPECT_TRUE(are_identical(run_harness(harness), run_new_harness()));
}

TEST_P(ConformanceOfSources, StopsDuringPoolWait) {
  Harness harness(get_description() + " pool-budget=0");
  const auto expected = run_harness(harness);
  ASSERT_GT(expected.size(), 3U) << "the source must produce more buffers than the initial pool size";
  harness.retain_buffers();
  harness.restart(GST_STATE_READY);
  EXPECT_TRUE(wait_until(
      [&] { return harness.get_retained_count() == 3 && is_waiting_for_pool(harness.get_element()); }));
  EXPECT_EQ(gst_element_set_state(harness.get_element(), GST_STATE_READY), GST_STATE_CHANGE_SUCCESS);
  EXPECT_EQ(harness.take_outputs().size(), 3U);
  harness.release_buffers();
  harness.restart(GST_STATE_READY);
  EXPECT_TRUE(are_identical(run_harness(harness), expected));
}

TEST_P(ConformanceOfFilters, ForwardsUnknownEvents) {
  Harness harness(get_description());
  EXPECT_TRUE(harness.push_all(make_inputs()));
  harness.send_event(gst_event_new_custom(GST_EVENT_CUSTOM_DOWNSTREAM, gst_structure_new_empty("stimulus")));
  int forwarded_count = 0;  // stages also send other custom events
  while (const GstPtr<GstEvent> event{gst_harness_try_pull_event(harness.get())})
    forwarded_count += gst_event_has_name(event.get(), "stimulus") ? 1 : 0;
  EXPECT_EQ(forwarded_count, 1);
}

}  // namespace
}  // namespace sono::test
