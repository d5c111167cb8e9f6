// sonovideosrc and sono:// URIs, alone and in playbin.
#include <gmock/gmock.h>
#include <gst/app/gstappsink.h>

#include "core/base/error.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/pipeline.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

std::string make_uri(const std::string& path, const std::string& parameters) {
  const GstPtr<gchar> escaped_path(g_uri_escape_string(path.c_str(), "/ '\"!#&", TRUE));
  return concat("sono://", escaped_path.get(), "?", parameters);
}

PipelineResult play_uri(const std::string& uri, const std::string& caps = "video/x-raw") {
  Pipeline pipeline("sonovideosrc name=video ! " + caps + " ! appsink name=out sync=false");
  g_object_set(pipeline.get_element("video"), "uri", uri.c_str(), nullptr);
  pipeline.play();
  return pipeline.finish();
}

TEST(Uri, MatchesEquivalentPipelineForEachMode) {
  const auto channel_data = make_sequence(make_small_iq(), 3),
             images = make_sequence(make_small_beamformed(), 3);
  const auto maps = make_sequence(make_small_power(), 3);
  const std::string render_element = "sonorender scale=true colorbar=true";
  const auto expect_same_pictures = [](const std::vector<Tensor>& input, const std::string& parameters,
                                       const std::string& chain) {
    const PipelineResult result = play_uri(make_uri(record_tensors(input), parameters));
    EXPECT_THAT(result.errors, IsEmpty());
    EXPECT_FALSE(result.outputs.empty());
    EXPECT_TRUE(are_identical(result.outputs, run_chain(chain, input).outputs)) << parameters;
  };
  expect_same_pictures(channel_data, "", "sonodas ! sonobmode ! " + render_element);
  expect_same_pictures(channel_data, "mode=power&f-number=2&x=-1:1:9&tissue-rank=2&sonorender.gain=3",
                       "sonodas f-number=2 x=-1:1:9 ! sonosvd tissue-rank=2 ! sonopowerdoppler ! " +
                           render_element + " gain=3");
  expect_same_pictures(images, "filter=mean&mode=power",
                       "sonowallfilter mode=mean ! sonopowerdoppler ! " + render_element);
  expect_same_pictures(maps, "colormap=gray", render_element + " colormap=gray");
}

TEST(Uri, OverlaysFlowOnBmodeAtRequestedSize) {
  const std::string disk_path = find_sample_file("disk/PWI_disk.mat");
  if (disk_path.empty()) GTEST_SKIP() << "no sample data";
  const PipelineResult result = play_uri(
      make_uri(disk_path, "mode=color&scale=0&colorbar=0&x=-16:16:81&z=10:42:81"), "video/x-raw,width=64");
  ASSERT_EQ(result.outputs.size(), 1U);
  const Tensor& picture = result.outputs[0];
  ASSERT_EQ(picture.bytes.size(), 64U * 64 * 4);
  const auto get_pixel = [&](int x, int z) {
    return picture.as<uint8_t>().subspan(4 * (128 * (z - 10) + 2 * (x + 16)), 4);
  };
  EXPECT_GT(get_pixel(-6, 22)[0], get_pixel(-6, 22)[2] + 100);  // the left side approaches
  EXPECT_GT(get_pixel(5, 22)[2], get_pixel(5, 22)[0] + 100);
  const auto background_pixel = get_pixel(-15, 22);
  EXPECT_GT(background_pixel[0], 0);
  EXPECT_THAT(background_pixel,
              testing::ElementsAre(background_pixel[0], background_pixel[0], background_pixel[0], 255));
}

TEST(Uri, AcceptsSpecialCharactersInFileNames) {
  const auto maps = make_sequence(make_small_power(), 2);
  for (const char* name : {"a b ! 'c' \"d\".sono", "100% & #1?x=y.sono", "d\\é 脑 %d.sono"}) {
    const PipelineResult result = play_uri(make_uri(record_tensors(maps, name), ""));
    EXPECT_THAT(result.errors, IsEmpty());
    EXPECT_EQ(result.outputs.size(), 2U) << name;
  }
}

TEST(Uri, InvalidParametersGiveSpecificErrors) {
  const std::string uri = make_uri(record_tensors(make_sequence(make_small_beamformed(), 1)), "");
  for (const auto& [parameters, expected_error] :
       std::vector<std::pair<std::string, std::string>>{{"rank=2", "\"rank\" is unknown"},
                                                        {"tissue-rank=2", "unknown with mode=bmode"},
                                                        {"location=other.mat", "\"location\" is unknown"},
                                                        {"name=other", "\"name\" is unknown"},
                                                        {"mode=doppler", "use bmode, power or color"},
                                                        {"mode=power&filter=fir", "use svd, mean"},
                                                        {"mode=power&tissue-rank=1.5", "use an integer"},
                                                        {"mode=power&tissue-rank=8", "remove all"},
                                                        {"gain=3 ! fakesink", "use a number"},
                                                        {"view=top", "one of projection, slice"},
                                                        {"speed=0", "real time"},
                                                        {"power", "has no value"},
                                                        {"variable=100%", "write % as %25"},
                                                        {"f-number=2", "holds beamformed data"}})
    EXPECT_THAT(get_single_error(play_uri(uri + parameters)), HasSubstr(expected_error)) << parameters;
  EXPECT_THAT(get_single_error(play_uri("sono:///IQ_%03d.mat")), HasSubstr("write % as %25"));
  EXPECT_THAT(get_single_error(play_uri("scan.mat")), HasSubstr("does not start with sono://"));
  EXPECT_THAT(get_single_error(
                  play_uri(make_uri(record_tensors(make_sequence(make_small_power(), 1)), "mode=color"))),
              HasSubstr("holds power"));
}

TEST(Uri, PlayersSeekInRecordingTime) {
  const auto tensors = make_sequence(make_small_iq(), 6);
  const std::string path = record_tensors(tensors);
  const BufferTiming expected_timing = tensors[4].timing;
  for (const char* player : {"playbin", "playbin3"}) {
    Pipeline pipeline(player);
    GstElement* sink = gst_element_factory_make("appsink", nullptr);
    g_object_set(pipeline.get(), "video-sink", sink, nullptr);
    for (const char* mode : {"mode=bmode", "mode=power&speed=0.5", "mode=color"}) {
      SCOPED_TRACE(concat(player, " ", mode));
      g_object_set(pipeline.get(), "uri", make_uri(path, mode).c_str(), nullptr);
      ASSERT_TRUE(pipeline.set_state_and_wait(GST_STATE_PAUSED));
      gint64 duration = 0, position = 0;
      EXPECT_TRUE(gst_element_query_duration(pipeline.get(), GST_FORMAT_TIME, &duration));
      EXPECT_EQ(duration, tensors[5].timing.time + tensors[5].timing.duration);
      ASSERT_TRUE(gst_element_seek_simple(pipeline.get(), GST_FORMAT_TIME, GST_SEEK_FLAG_FLUSH,
                                          expected_timing.time + 1));
      ASSERT_TRUE(pipeline.wait_for_state());
      EXPECT_TRUE(gst_element_query_position(pipeline.get(), GST_FORMAT_TIME, &position));
      EXPECT_EQ(position, expected_timing.time);
      const GstPtr<GstSample> sample(gst_app_sink_try_pull_preroll(GST_APP_SINK(sink), 30 * GST_SECOND));
      ASSERT_TRUE(sample);
      const GstBuffer* picture = gst_sample_get_buffer(sample.get());
      EXPECT_EQ(GST_BUFFER_PTS(picture), expected_timing.time);
      const double duration_seconds = static_cast<double>(GST_BUFFER_DURATION(picture)) * 1e-9;
      EXPECT_NEAR(gst_sample_get_segment(sample.get())->rate,
                  std::string_view(mode).ends_with("0.5") ? 0.5 : 25 * duration_seconds, 1e-4);
      gst_element_set_state(pipeline.get(), GST_STATE_READY);
    }
    EXPECT_FALSE(pipeline.has_failed());
  }
}

TEST(Uri, TypefindDetectsSonoFiles) {
  Pipeline pipeline(concat("filesrc location=", record_tensors(make_sequence(make_small_beamformed(), 2)),
                           " ! typefind name=find ! fakesink"));
  ASSERT_TRUE(pipeline.set_state_and_wait(GST_STATE_PAUSED));
  GstCaps* caps = nullptr;
  g_object_get(pipeline.get_element("find"), "caps", &caps, nullptr);
  EXPECT_STREQ(gst_structure_get_name(gst_caps_get_structure(GstPtr<GstCaps>(caps).get(), 0)),
               "application/x-sono");
}

TEST(Uri, PlayersOpenAndSeekFileUri) {
  const auto maps = make_sequence(make_slow_beamformed_stream(), 4);
  const std::string path = record_tensors(maps, "a b?%d.sono");
  const std::vector<Tensor> pictures = play_uri(make_uri(path, "")).outputs;
  const GstPtr<gchar> uri(gst_filename_to_uri(path.c_str(), nullptr));
  for (const char* player : {"playbin", "playbin3"}) {
    Pipeline pipeline(concat(player, " flags=video+native-video video-sink=\"appsink name=out sync=false\""));
    g_object_set(pipeline.get(), "uri", uri.get(), nullptr);
    ASSERT_TRUE(pipeline.set_state_and_wait(GST_STATE_PAUSED)) << player;
    gint64 duration = 0;
    EXPECT_TRUE(gst_element_query_duration(pipeline.get(), GST_FORMAT_TIME, &duration));
    EXPECT_EQ(duration, 2 * GST_SECOND);
    ASSERT_TRUE(gst_element_seek_simple(pipeline.get(), GST_FORMAT_TIME, GST_SEEK_FLAG_FLUSH, 0));
    pipeline.play();
    const PipelineResult result = pipeline.finish();
    EXPECT_THAT(result.errors, IsEmpty());
    EXPECT_EQ(result.outputs.size(), 32U);
    EXPECT_TRUE(are_identical(result.outputs, pictures)) << player;
  }
}

// decodebin3 of GStreamer 1.28 needs a stream collection for a gapless change of URI.
TEST(Uri, SourceSendsStreamCollection) {
  const Pipeline pipeline("sonovideosrc name=video ! fakesink name=sink");
  g_object_set(pipeline.get_element("video"), "uri",
               make_uri(record_tensors(make_sequence(make_small_power(), 1)), "").c_str(), nullptr);
  ASSERT_TRUE(pipeline.set_state_and_wait(GST_STATE_PAUSED));
  const GstPtr<GstPad> pad(gst_element_get_static_pad(pipeline.get_element("sink"), "sink"));
  const GstPtr<GstEvent> event(gst_pad_get_sticky_event(pad.get(), GST_EVENT_STREAM_COLLECTION, 0));
  ASSERT_TRUE(event);
  GstStreamCollection* raw_collection = nullptr;
  gst_event_parse_stream_collection(event.get(), &raw_collection);
  const GstPtr<GstStreamCollection> collection(raw_collection);
  ASSERT_EQ(gst_stream_collection_get_size(collection.get()), 1U);
  EXPECT_EQ(gst_stream_collection_get_stream(collection.get(), 0),
            GstPtr<GstStream>(gst_pad_get_stream(pad.get())).get());
}

}  // namespace
}  // namespace sono::test
