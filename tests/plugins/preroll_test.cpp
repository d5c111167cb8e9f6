// Preroll of tee branches that need different numbers of input buffers.
#include <gmock/gmock.h>

#include "core/base/error.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/pipeline.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

using testing::IsEmpty;

class Preroll : public OnEachDevice {
 protected:
  // The first queue is full after one buffer, as a default queue is with full-size ensembles.
  static std::string make_tee(const std::string& sink, const std::string& chain) {
    return concat("tee name=t t. ! queue max-size-buffers=1 ! ", sink, " t. ! queue ! ", chain);
  }
};
SONO_ON_EACH_DEVICE(Preroll);

TEST_P(Preroll, AveragingBranchIsUnaffectedByOtherSink) {
  const auto inputs = make_sequence(make_small_beamformed(), 16);
  const std::string recorder = concat("sonofilesink location=", make_temp_directory() / "beside.sono");
  const std::pair<std::string, std::string> cases[] = {
      {"fakesink", with_device("sonopowerdoppler ensembles=8")},
      {recorder, with_device("sonopowerdoppler ensembles=0")},
      {"fakesink", with_device(concat("sonoensemble size=", 3 * get_frame_count(inputs[0].stream))) + " ! " +
                       with_device("sonopowerdoppler ensembles=3")}};
  for (const auto& [sink, chain] : cases) {
    Pipeline pipeline("appsrc name=in format=time ! " + make_tee(sink, chain) +
                      " ! appsink name=out sync=false");
    gst_element_set_state(pipeline.get(), GST_STATE_PAUSED);
    for (const Tensor& input : inputs) pipeline.push(input);
    ASSERT_TRUE(pipeline.wait_for_state()) << chain;
    pipeline.play();
    const PipelineResult result = pipeline.finish();
    EXPECT_THAT(result.errors, IsEmpty());
    EXPECT_FALSE(result.outputs.empty());
    EXPECT_TRUE(are_identical(result.outputs, run_chain(chain, inputs).outputs)) << chain;
  }
}

TEST_P(Preroll, PausesSeeksAndStopsMidWindow) {
  const auto path = make_temp_directory() / "long.sono";
  const auto inputs = make_sequence(make_small_beamformed(), 4000);
  Pipeline recording_pipeline(concat("appsrc name=in format=time ! sonofilesink location=", path));
  recording_pipeline.play();
  for (const Tensor& input : inputs) recording_pipeline.push(input);
  ASSERT_THAT(recording_pipeline.finish().errors, IsEmpty());

  const Pipeline pipeline(concat("sonofilesrc location=", path, " ! ",
                                 make_tee("fakesink sync=true", with_device("sonopowerdoppler ensembles=0")),
                                 " ! fakesink"));
  ASSERT_TRUE(pipeline.set_state_and_wait(GST_STATE_PLAYING));
  ASSERT_TRUE(pipeline.set_state_and_wait(GST_STATE_PAUSED));
  ASSERT_TRUE(gst_element_seek_simple(pipeline.get(), GST_FORMAT_TIME, GST_SEEK_FLAG_FLUSH,
                                      inputs[7].timing.time + inputs[7].timing.duration / 2));
  ASSERT_TRUE(pipeline.wait_for_state());
  ASSERT_TRUE(pipeline.set_state_and_wait(GST_STATE_READY));
  EXPECT_TRUE(pipeline.set_state_and_wait(GST_STATE_PAUSED));
  EXPECT_FALSE(pipeline.has_failed());
}

TEST_P(Preroll, SingleSinkWaitsForFirstMap) {
  Pipeline pipeline(concat("appsrc name=in format=time ! ", with_device("sonopowerdoppler ensembles=2"),
                           " ! appsink name=out sync=false"));
  gst_element_set_state(pipeline.get(), GST_STATE_PAUSED);
  const auto inputs = make_sequence(make_small_beamformed(), 2);
  pipeline.push(inputs[0]);
  EXPECT_EQ(gst_element_get_state(pipeline.get(), nullptr, nullptr, 2 * GST_SECOND), GST_STATE_CHANGE_ASYNC);
  pipeline.push(inputs[1]);
  EXPECT_TRUE(pipeline.wait_for_state());
}

}  // namespace
}  // namespace sono::test
