// GStreamer conventions for properties, latency queries, pools and seeks.
#include <gmock/gmock.h>

#include "core/base/error.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/harness.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

TEST(Conventions, PropertySpecsDeclareRanges) {
  const Harness harness("sonosvd");
  GObjectClass* svd_class = G_OBJECT_GET_CLASS(harness.get_element());
  GParamSpec* rank_spec = g_object_class_find_property(svd_class, "tissue-rank");
  EXPECT_EQ(G_PARAM_SPEC_INT(rank_spec)->minimum, -1);
  EXPECT_EQ(G_PARAM_SPEC_INT(rank_spec)->maximum, 4096);
  EXPECT_EQ(G_PARAM_SPEC_DOUBLE(g_object_class_find_property(svd_class, "block-overlap"))->maximum, 0.9);
  GValue value = G_VALUE_INIT;
  g_value_set_int(g_value_init(&value, G_TYPE_INT), 5000);
  EXPECT_TRUE(g_param_value_validate(rank_spec, &value));
  EXPECT_EQ(g_value_get_int(&value), 4096);
}

TEST(Conventions, OutOfRangeValuePostsError) {
  for (const char* setting : {"tissue-rank=-7", "block-overlap=0.95", "block-overlap=nan"})
    EXPECT_THAT(
        get_single_error(run_chain(concat("sonosvd ", setting), make_sequence(make_small_beamformed(), 1))),
        HasSubstr(concat(setting, " is out of range")));
  EXPECT_THAT(get_single_error(run_source("sonotestsrc seed=-1")), HasSubstr("seed=-1 is out of range"));
}

TEST(Conventions, RestoredValueEmitsNotify) {
  const auto inputs = make_sequence(make_small_beamformed(), 2);
  std::vector<int> notified_ranks;
  Harness harness("sonosvd tissue-rank=2");
  harness.push(inputs[0]);
  void (*record_rank)(GObject*, GParamSpec*, std::vector<int>*) = [](GObject* object, GParamSpec*,
                                                                     std::vector<int>* ranks) {
    g_object_get(object, "tissue-rank", &ranks->emplace_back(), nullptr);
  };
  g_signal_connect(harness.get_element(), "notify::tissue-rank", G_CALLBACK(record_rank), &notified_ranks);
  g_object_set(harness.get_element(), "tissue-rank", 99, nullptr);
  harness.push(inputs[1]);
  EXPECT_THAT(notified_ranks, ElementsAre(99, 2));
}

TEST(Conventions, NonLivePropertyAppliesAtNextStart) {
  Stream partial_stream = make_small_beamformed();
  partial_stream.axes.back().size = 4;
  partial_stream.nominal_frame_count = 8;
  const std::vector<Tensor> inputs{make_sequence(make_small_beamformed(), 1)[0],
                                   make_sequence(partial_stream, 1, 1)[0]};
  Harness harness("sonowallfilter mode=mean");
  g_object_set(harness.get_element(), "skip-partial", FALSE, nullptr);
  EXPECT_TRUE(harness.push_all(inputs));
  EXPECT_EQ(harness.finish().size(), 1U);
  harness.restart(GST_STATE_READY);
  EXPECT_TRUE(harness.push_all(inputs));
  EXPECT_EQ(harness.finish().size(), 2U);
}

TEST(Conventions, PropertyChangeReusesPools) {
  const auto inputs = make_sequence(make_small_iq(), 2);
  const std::vector<const char*> element_names{"das", "wall", "power"};
  std::map<std::string, std::vector<GstPtr<GstBufferPool>>> pools;
  Pipeline pipeline(
      "appsrc name=in format=time ! sonodas name=das ! sonowallfilter name=wall ! sonopowerdoppler name=power"
      " ! appsink name=out sync=false");
  for (const char* name : element_names)
    pipeline.add_probe(name, "src", GST_PAD_PROBE_TYPE_BUFFER, [&pools, name](GstPadProbeInfo* info) {
      pools[name].emplace_back(GST_BUFFER_POOL(gst_object_ref(GST_PAD_PROBE_INFO_BUFFER(info)->pool)));
      return GST_PAD_PROBE_OK;
    });
  pipeline.play();
  pipeline.push(inputs[0]);
  const Tensor first_output = pipeline.pull().value();
  g_object_set(pipeline.get_element("das"), "f-number", 2.0, nullptr);
  g_object_set(pipeline.get_element("wall"), "order", 1, nullptr);
  pipeline.push(inputs[1]);
  EXPECT_NE(pipeline.pull().value().stream.provenance, first_output.stream.provenance);
  for (const char* name : element_names) EXPECT_EQ(pools[name].at(0), pools[name].at(1)) << name;
}

TEST(Conventions, LiveSourceReportsLatencyBeforeFirstBuffer) {
  const Pipeline pipeline(
      "sonotestsrc name=source is-live=true preset=points ensemble-size=8 frame-rate=100 ensemble-period=1 ! "
      "fakesink");
  ASSERT_EQ(gst_element_set_state(pipeline.get(), GST_STATE_PAUSED), GST_STATE_CHANGE_NO_PREROLL);
  const GstPtr<GstQuery> query(gst_query_new_latency());
  ASSERT_TRUE(gst_element_query(pipeline.get_element("source"), query.get()));
  gboolean is_live = FALSE;
  GstClockTime min_latency = 0;
  gst_query_parse_latency(query.get(), &is_live, &min_latency, nullptr);
  EXPECT_TRUE(is_live);
  EXPECT_EQ(min_latency, 80 * GST_MSECOND);
}

TEST(Conventions, OrbitRestartsAtSeekPosition) {
  const auto inputs = make_sequence(make_slow_beamformed_stream(), 8);
  Pipeline pipeline(concat("sonofilesrc location=", record_tensors(inputs),
                           " ! sonopowerdoppler ! sonorender orbit-frames=2 ! video/x-raw,width=32,height=32"
                           " ! appsink name=out sync=false"));
  ASSERT_TRUE(pipeline.set_state_and_wait(GST_STATE_PAUSED));
  ASSERT_TRUE(
      gst_element_seek_simple(pipeline.get(), GST_FORMAT_TIME, GST_SEEK_FLAG_FLUSH, inputs[5].timing.time));
  pipeline.play();
  const PipelineResult result = pipeline.finish();
  EXPECT_THAT(result.errors, IsEmpty());
  ASSERT_EQ(result.outputs.size(), 6U);
  for (int index = 0; index < 6; ++index)
    EXPECT_EQ(result.outputs[index].timing.time, inputs[5].timing.time + index * 40 * GST_MSECOND);
}

}  // namespace
}  // namespace sono::test
