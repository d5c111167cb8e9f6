// Tees into encoders, muxers and mixers, and elements that are replaced while playing.
#include <gmock/gmock.h>

#include <future>
#include <ranges>
#include <thread>

#include "core/base/error.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/harness.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int kInputCount = 24;
constexpr const char* kRenderer = " ! sonorender ! video/x-raw,width=64,height=64 ! videoconvert ! ";

std::string make_file_source() {
  return concat("sonofilesrc name=source location=",
                record_tensors(make_sequence(make_slow_beamformed_stream(), kInputCount)));
}

// Runs two branches behind default queues named first_queue and second_queue.
std::string make_tee(const std::string& first_branch, const std::string& second_branch,
                     const std::string& filter = "identity") {
  return concat(make_file_source(), " ! ", filter, " ! tee name=t t. ! queue name=first_queue ! ",
                first_branch, " t. ! queue name=second_queue ! ", second_branch);
}

void expect_success(const std::string& description) {
  Pipeline pipeline(description);
  pipeline.play();
  EXPECT_THAT(pipeline.finish().errors, IsEmpty()) << description;
}

size_t count_buffers(const std::string& description) {
  size_t buffer_count = 0;
  Pipeline pipeline(description + " ! fakesink name=counter async=false");
  pipeline.add_probe("counter", "sink", GST_PAD_PROBE_TYPE_BUFFER, [&](GstPadProbeInfo*) {
    ++buffer_count;
    return GST_PAD_PROBE_OK;
  });
  pipeline.play();
  EXPECT_THAT(pipeline.finish().errors, IsEmpty()) << description;
  return buffer_count;
}

guint64 get_time_limit(const Pipeline& pipeline, const char* queue_name) {
  guint64 time_limit = 0;
  g_object_get(pipeline.get_element(queue_name), "max-size-time", &time_limit, nullptr);
  return time_limit;
}

TEST(Composition, RecordingAndEncodedBranchesComplete) {
  struct Encoding {
    std::string filter, encoder, decoder;
    size_t picture_count;
  };
  for (const auto& [filter, encoder, decoder, picture_count] : std::vector<Encoding>{
           {"sonopowerdoppler ensembles=0", "pngenc", "pngdec", 1},
           {"sonopowerdoppler ensembles=8", "vp8enc deadline=1 ! webmmux", "matroskademux", 3},
           {"sonopowerdoppler", "vp8enc deadline=1 lag-in-frames=16 ! webmmux", "matroskademux", kInputCount},
           {"sonopowerdoppler ensembles=8", "jpegenc ! qtmux", "qtdemux", 3}}) {
    const auto directory = make_temp_directory();
    expect_success(
        make_tee(concat("sonofilesink location=", directory / "raw.sono"),
                 concat(filter, kRenderer, encoder, " ! filesink location=", directory / "video")));
    EXPECT_EQ(count_buffers(concat("sonofilesrc location=", directory / "raw.sono")), kInputCount);
    EXPECT_EQ(count_buffers(concat("filesrc location=", directory / "video", " ! ", decoder)), picture_count);
  }
}

TEST(Composition, MuxerReceivesAllFramesAtDifferentRates) {
  for (const auto& [muxer, demuxer] : {std::pair("matroskamux", "matroskademux"), {"qtmux", "qtdemux"}}) {
    const auto video_path = make_temp_directory() / "video";
    expect_success(make_tee(concat("sonobmode per=ensemble", kRenderer, "jpegenc ! mux.video_0"),
                            concat("sonopowerdoppler ensembles=8", kRenderer, "jpegenc ! mux.video_1 ", muxer,
                                   " name=mux ! filesink location=", video_path)));
    const std::string demuxer_prefix =
        concat("filesrc location=", video_path, " ! ", demuxer, " name=demux demux.");
    EXPECT_EQ(count_buffers(demuxer_prefix + "video_0"), kInputCount) << muxer;
    EXPECT_EQ(count_buffers(demuxer_prefix + "video_1"), 3U) << muxer;
  }
}

TEST(Composition, MixerOutputIsCompleteAndQueueLimitsAreRestored) {
  // With pool-budget=0, the pool is exhausted before the queue is full.
  for (const char* filter : {"sonowallfilter", "sonowallfilter pool-budget=0"}) {
    const auto make_description = [](const char* shared_filter) {
      return make_tee(concat("sonobmode per=ensemble", kRenderer, "mix."),
                      concat("sonopowerdoppler ensembles=12", kRenderer,
                             "mix. compositor name=mix sink_1::alpha=0.5 ! video/x-raw,format=RGBA"
                             " ! appsink name=out sync=false"),
                      shared_filter);
    };
    Pipeline unlimited_pipeline(make_description("sonowallfilter"));
    g_object_set(unlimited_pipeline.get_element("first_queue"), "max-size-time", guint64{0}, nullptr);
    unlimited_pipeline.play();
    Pipeline pipeline(make_description(filter));
    pipeline.play();
    const PipelineResult result = pipeline.finish();
    EXPECT_THAT(result.errors, IsEmpty());
    EXPECT_EQ(result.outputs.size(), kInputCount);
    EXPECT_TRUE(are_identical(result.outputs, unlimited_pipeline.finish().outputs));
    EXPECT_GT(get_time_limit(pipeline, "first_queue"), GST_SECOND);
    pipeline.stop();
    EXPECT_EQ(get_time_limit(pipeline, "first_queue"), GST_SECOND);
  }
}

TEST(Composition, SlowBranchDoesNotChangeQueueLimits) {
  Pipeline pipeline(make_tee(concat("sonobmode name=slow per=ensemble", kRenderer, "mix."),
                             concat("sonopowerdoppler", kRenderer, "mix. compositor name=mix ! fakesink")));
  pipeline.add_probe("slow", "sink", GST_PAD_PROBE_TYPE_BUFFER, [](GstPadProbeInfo* info) {
    if (GST_BUFFER_OFFSET(GST_PAD_PROBE_INFO_BUFFER(info)) == 4) std::this_thread::sleep_for(500ms);
    return GST_PAD_PROBE_OK;
  });
  pipeline.play();
  EXPECT_THAT(pipeline.finish().errors, IsEmpty());
  EXPECT_EQ(get_time_limit(pipeline, "first_queue"), GST_SECOND);
  EXPECT_EQ(get_time_limit(pipeline, "second_queue"), GST_SECOND);
}

TEST(Composition, DeadlockWithoutQueuePostsError) {
  Pipeline pipeline(concat(make_file_source(), " ! tee name=t t. ! sonobmode per=ensemble", kRenderer,
                           "mix. t. ! sonopowerdoppler ensembles=8", kRenderer,
                           "mix. compositor name=mix ! fakesink"));
  pipeline.play();
  EXPECT_THAT(pipeline.finish().errors, ElementsAre(HasSubstr("put a queue on each branch")));
}

TEST(Composition, FlowErrorInStarvedBranchIsPosted) {
  Pipeline pipeline(make_tee(
      concat("sonobmode per=ensemble", kRenderer, "mix."),
      concat("identity name=silent ! sonopowerdoppler", kRenderer, "mix. compositor name=mix ! fakesink")));
  // The error comes after the tee has blocked in the first queue, with buffers left in the second.
  g_object_set(pipeline.get_element("second_queue"), "max-size-time", guint64{0}, nullptr);
  pipeline.add_probe("second_queue", "src", GST_PAD_PROBE_TYPE_BUFFER, [](GstPadProbeInfo*) {
    std::this_thread::sleep_for(300ms);
    return GST_PAD_PROBE_REMOVE;
  });
  pipeline.return_flow_error("silent", 0);
  pipeline.play();
  EXPECT_EQ(pipeline.finish().errors.size(), 1U);
}

TEST(Composition, RendererForwardsGapsOnlyBeforeFirstPicture) {
  Harness harness("sonorender");
  const auto count_gaps_after_sending_one = [&] {
    harness.send_event(gst_event_new_gap(GST_SECOND, GST_SECOND));
    return std::ranges::count(harness.get_events(), GST_EVENT_GAP);
  };
  ASSERT_TRUE(harness.push_all(make_sequence(make_small_power(), 1)));
  EXPECT_EQ(count_gaps_after_sending_one(), 0);
  harness.flush_start();
  harness.flush_stop();
  GstSegment segment;
  gst_segment_init(&segment, GST_FORMAT_TIME);
  harness.send_event(gst_event_new_segment(&segment));
  EXPECT_EQ(count_gaps_after_sending_one(), 1);
}

// Replaces the element named "old" by `replacement` while the queue before it is blocked at the 6th buffer.
PipelineResult replace_while_playing(const std::string& description, const std::string& replacement) {
  Pipeline pipeline(description + " ! appsink name=out sync=false");
  std::promise<void> blocked_promise;
  const GstPtr<GstPad> queue_pad(gst_element_get_static_pad(pipeline.get_element("block"), "src"));
  const gulong probe_id = pipeline.add_probe(
      "block", "src", static_cast<GstPadProbeType>(GST_PAD_PROBE_TYPE_BLOCK | GST_PAD_PROBE_TYPE_BUFFER),
      [&, buffer_count = 0](GstPadProbeInfo*) mutable {
        if (++buffer_count != 6) return GST_PAD_PROBE_PASS;
        blocked_promise.set_value();
        return GST_PAD_PROBE_OK;
      });
  pipeline.play();
  EXPECT_EQ(blocked_promise.get_future().wait_for(2min), std::future_status::ready);
  GstElement* old_element = pipeline.get_element("old");
  const GstPtr<GstPad> old_pad(gst_element_get_static_pad(old_element, "src"));
  const GstPtr<GstElement> downstream_element(
      gst_pad_get_parent_element(GstPtr<GstPad>(gst_pad_get_peer(old_pad.get())).get()));
  gst_element_set_state(old_element, GST_STATE_NULL);
  gst_bin_remove(GST_BIN(pipeline.get()), old_element);
  GstElement* new_element = gst_parse_launch(replacement.c_str(), nullptr);
  gst_bin_add(GST_BIN(pipeline.get()), new_element);
  EXPECT_TRUE(
      gst_element_link_many(pipeline.get_element("block"), new_element, downstream_element.get(), nullptr));
  gst_element_sync_state_with_parent(new_element);
  gst_pad_remove_probe(queue_pad.get(), probe_id);
  return pipeline.finish();
}

TEST(Composition, FiltersAreReplaceableWhilePlaying) {
  const std::vector<std::pair<std::string, std::string>> filters{
      {"sonosvd tissue-rank=2", "sonowallfilter"},
      {"sonopowerdoppler", "sonobmode per=ensemble"},
      {"sonorender gain-time=0", "sonorender gain-time=0 colormap=viridis"}};
  const std::string source = make_file_source();
  for (size_t replaced_index = 0; replaced_index < filters.size(); ++replaced_index) {
    std::string original_chain = source, replaced_chain = source;
    for (size_t index = 0; index < filters.size(); ++index) {
      const auto& [original_filter, replacement] = filters[index];
      original_chain += index == replaced_index
                            ? concat(" ! queue name=block ! ", original_filter, " name=old")
                            : " ! " + original_filter;
      replaced_chain += " ! " + (index == replaced_index ? replacement : original_filter);
    }
    std::vector<Tensor> expected = run_source(replaced_chain).outputs;
    std::ranges::copy(run_source(original_chain).outputs | std::views::take(5), expected.begin());
    const PipelineResult result = replace_while_playing(original_chain, filters[replaced_index].second);
    EXPECT_THAT(result.errors, IsEmpty());
    EXPECT_EQ(result.outputs.size(), kInputCount);
    EXPECT_TRUE(are_identical(result.outputs, expected)) << original_chain;
  }
}

}  // namespace
}  // namespace sono::test
