// Processing slower than real time: which buffers are skipped, and which are displayed.
#include <gmock/gmock.h>

#include <thread>

#include "core/base/error.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/pipeline.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

using namespace std::chrono_literals;
using testing::IsEmpty;

constexpr size_t kInputCount = 32;  // 8 ms each
constexpr const char* kRenderer = " ! sonorender name=render gain-time=0 ! video/x-raw,width=32,height=32";
// videoconvert and the sink both drop late pictures, as in a display pipeline.
constexpr const char* kDisplay =
    " ! videoconvert ! video/x-raw,format=BGRx ! fakesink name=display sync=true qos=true "
    "max-lateness=5000000 "
    "signal-handoffs=true";

struct DisplayResult {
  std::vector<Tensor> inputs;    // of the element named "observed"
  std::vector<Tensor> pictures;  // from the renderer
  std::atomic<size_t> displayed_count = 0;
};

class Qos : public testing::Test {
 protected:
  // Each picture takes at least 30 ms.
  void run_slowly(const std::string& chain, DisplayResult& result) const {
    Pipeline pipeline(source_description_ + chain);
    pipeline.capture_buffers("observed", result.inputs);
    pipeline.capture_buffers("render", result.pictures);
    pipeline.add_probe("render", "src", GST_PAD_PROBE_TYPE_BUFFER, [](GstPadProbeInfo*) {
      std::this_thread::sleep_for(30ms);
      return GST_PAD_PROBE_OK;
    });
    void (*count_picture)(GstElement*, GstBuffer*, GstPad*, DisplayResult*) =
        [](GstElement*, GstBuffer*, GstPad*, DisplayResult* display_result) {
          ++display_result->displayed_count;
        };
    g_signal_connect(pipeline.get_element("display"), "handoff", G_CALLBACK(count_picture), &result);
    pipeline.play();
    EXPECT_THAT(pipeline.finish().errors, IsEmpty());
    pipeline.stop();
    gint64 max_lateness = 0;
    g_object_get(pipeline.get_element("display"), "max-lateness", &max_lateness, nullptr);
    EXPECT_EQ(max_lateness, 5 * GST_MSECOND);
  }

  // Each picture must equal the picture with the same timestamp from a run without QoS.
  void expect_unchanged_pictures(const std::string& filters, const DisplayResult& result) const {
    const std::vector<Tensor> expected = run_source(source_description_ + filters + kRenderer).outputs;
    EXPECT_FALSE(result.pictures.empty());
    for (const Tensor& picture : result.pictures)
      EXPECT_TRUE(std::ranges::any_of(
          expected, [&](const Tensor& candidate) { return are_identical({candidate}, {picture}); }))
          << filters << " at " << picture.timing.time;
  }

 private:
  std::string source_description_ = concat(
      "sonofilesrc location=", record_tensors(make_sequence(make_small_beamformed(), kInputCount)), " ! ");
};

TEST_F(Qos, FirstFilterSkipsAndAllOutputsAreDisplayed) {
  const std::string filters = "sonowallfilter name=observed ! sonopowerdoppler";
  DisplayResult result;
  run_slowly(filters + kRenderer + kDisplay, result);
  EXPECT_LT(result.inputs.size(), kInputCount);
  EXPECT_EQ(result.pictures.size(), result.inputs.size());
  EXPECT_EQ(result.displayed_count, result.pictures.size());
  expect_unchanged_pictures(filters, result);
}

TEST_F(Qos, SkipsNothingBeforeStatefulFilter) {
  for (const char* stateful_chain :
       {"sonowallfilter mode=butterworth ! sonopowerdoppler", "sonopowerdoppler ensembles=2",
        "sonoensemble size=16 hop=8 ! sonopowerdoppler", "sonopowerdoppler ! sonoactivation baseline=0.04",
        "sonosvd warm-up=32 ! sonopowerdoppler"}) {
    const std::string filters = concat("sonowallfilter mode=mean name=observed ! ", stateful_chain);
    DisplayResult result;
    run_slowly(filters + kRenderer + kDisplay, result);
    EXPECT_EQ(result.inputs.size(), kInputCount) << stateful_chain;
    EXPECT_EQ(result.displayed_count, result.pictures.size()) << stateful_chain;
    expect_unchanged_pictures(filters, result);
  }
}

TEST_F(Qos, SkippingPreservesHeldRank) {
  const std::string filters = "sonosvd name=observed warm-up=6 ! sonopowerdoppler";
  DisplayResult result;
  run_slowly(filters + kRenderer + kDisplay, result);
  EXPECT_LT(result.inputs.size(), kInputCount);
  expect_unchanged_pictures(filters, result);
}

TEST_F(Qos, RecordingBranchDropsNothing) {
  const auto recording_path = make_temp_directory() / "filtered.sono";
  DisplayResult result;
  run_slowly(concat("sonowallfilter name=observed ! tee name=t t. ! queue ! sonofilesink location=",
                    recording_path, " t. ! queue ! sonopowerdoppler", kRenderer, kDisplay),
             result);
  EXPECT_EQ(run_source(concat("sonofilesrc location=", recording_path)).outputs.size(), kInputCount);
  EXPECT_LT(result.pictures.size(), kInputCount);
  EXPECT_EQ(result.displayed_count, result.pictures.size());
}

TEST_F(Qos, VideoFileBranchDropsNothing) {
  DisplayResult result;
  run_slowly(concat("sonopowerdoppler name=observed", kRenderer,
                    " ! tee name=t t. ! queue ! pngenc ! filesink location=",
                    make_temp_directory() / "pictures", " t. ! queue", kDisplay),
             result);
  EXPECT_EQ(result.pictures.size(), kInputCount);
  EXPECT_EQ(result.displayed_count, kInputCount);
}

}  // namespace
}  // namespace sono::test
