// Queries, seeks and sink messages, which tests/python/ cannot test through gst-launch.
#include <gmock/gmock.h>

#include <fstream>

#include "tests/support/devices.hpp"
#include "tests/support/pipeline.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

PipelineResult record_to_path(const std::vector<Tensor>& tensors, const std::string& path) {
  Pipeline pipeline("appsrc name=in format=time ! sonofilesink overwrite=true location=" + path);
  pipeline.play();
  for (const Tensor& tensor : tensors) pipeline.push(tensor);
  return pipeline.finish();
}

TEST(Recording, SeeksToBufferContainingTarget) {
  const std::string path = make_temp_directory() / "seek.sono";
  const auto tensors = make_sequence(make_small_beamformed(), 6);
  ASSERT_THAT(record_to_path(tensors, path).errors, testing::IsEmpty());

  Pipeline pipeline("sonofilesrc location=" + path + " ! appsink name=out sync=false");
  ASSERT_TRUE(pipeline.set_state_and_wait(GST_STATE_PAUSED));
  gint64 duration = 0;
  EXPECT_TRUE(gst_element_query_duration(pipeline.get(), GST_FORMAT_TIME, &duration));
  EXPECT_EQ(duration, tensors[5].timing.time + tensors[5].timing.duration);
  ASSERT_TRUE(gst_element_seek_simple(pipeline.get(), GST_FORMAT_TIME, GST_SEEK_FLAG_FLUSH,
                                      tensors[4].timing.time + 1));
  pipeline.play();
  const auto outputs = pipeline.finish().outputs;
  ASSERT_EQ(outputs.size(), 2U);
  EXPECT_EQ(outputs[0].bytes, tensors[4].bytes);
  EXPECT_EQ(outputs[0].timing.time, tensors[4].timing.time);
}

TEST(Recording, LoopsWithDecreasingSequenceNumbers) {
  const std::string path = make_temp_directory() / "back.sono";
  auto tensors = make_sequence(make_small_beamformed(), 2);
  tensors[0].timing.sequence = 9;
  ASSERT_THAT(record_to_path(tensors, path).errors, testing::IsEmpty());

  Pipeline pipeline("sonofilesrc loop=true num-buffers=4 location=" + path +
                    " ! appsink name=out sync=false");
  pipeline.play();
  std::vector<int64_t> sequence_numbers;
  for (const Tensor& output : pipeline.finish().outputs) sequence_numbers.push_back(output.timing.sequence);
  EXPECT_THAT(sequence_numbers, testing::ElementsAre(9, 1, 9, 1));
}

TEST(Recording, LivePlaybackDropsNothingAcrossPause) {
  const std::string path = make_temp_directory() / "pause.sono";
  auto tensors = make_sequence(make_small_beamformed(), 4);
  for (Tensor& tensor : tensors) {
    tensor.timing.duration = 100 * GST_MSECOND;
    tensor.timing.time = tensor.timing.sequence * tensor.timing.duration;
  }
  ASSERT_THAT(record_to_path(tensors, path).errors, testing::IsEmpty());

  Pipeline pipeline("sonofilesrc is-live=true num-buffers=4 location=" + path +
                    " ! appsink name=out sync=false async=false");
  pipeline.play();
  ASSERT_TRUE(pipeline.pull());
  for (const GstState state : {GST_STATE_PAUSED, GST_STATE_PLAYING}) {
    g_usleep(30'000);  // lets the source block on the next buffer's time
    gst_element_set_state(pipeline.get(), state);
  }
  const auto outputs = pipeline.finish().outputs;
  ASSERT_EQ(outputs.size(), 3U);
  EXPECT_EQ(outputs[0].bytes, tensors[1].bytes);
  EXPECT_LT(outputs[0].timing.time, outputs[1].timing.time);
}

TEST(Recording, ReportsFrameCounts) {
  const auto tensors = make_sequence(make_small_beamformed(), 3);
  const PipelineResult result = record_to_path(tensors, make_temp_directory() / "count.npy");
  ASSERT_EQ(result.messages.size(), 1U);
  gint64 input_count = -1, written_count = -1, dropped_count = -1;
  gst_structure_get(result.messages[0].get(), "frames-in", G_TYPE_INT64, &input_count, "frames-written",
                    G_TYPE_INT64, &written_count, "frames-dropped", G_TYPE_INT64, &dropped_count, nullptr);
  EXPECT_EQ(input_count, 3 * tensors[0].stream.size("frame"));
  EXPECT_EQ(written_count, input_count);
  EXPECT_EQ(dropped_count, 0);
}

// Counts the pipeline's own ASYNC_DONE messages.
TEST(Recording, PostsOneAsyncDonePerPrerollAndSeek) {
  const auto directory = make_temp_directory();
  const std::string input_path = directory / "async-input.sono";
  const auto tensors = make_sequence(make_small_beamformed(), 4);
  ASSERT_THAT(record_to_path(tensors, input_path).errors, testing::IsEmpty());
  const std::string sink_prefix =
      " t. ! sonofilesink overwrite=true location=" + (directory / "async").string();
  const std::string description = "sonofilesrc name=source location=" + input_path + " ! tee name=t" +
                                  sink_prefix + ".sono" + sink_prefix + ".npy";
  const GstPtr<GstElement> pipeline(
      GST_ELEMENT(gst_object_ref_sink(gst_parse_launch(description.c_str(), nullptr))));
  // A seek on the pipeline would reach the source once through each sink.
  const GstPtr<GstElement> source(gst_bin_get_by_name(GST_BIN(pipeline.get()), "source"));
  const GstPtr<GstBus> bus(gst_element_get_bus(pipeline.get()));
  const auto pop_message = [&](GstMessageType type, GstClockTime timeout) {
    return GstPtr<GstMessage>(gst_bus_timed_pop_filtered(bus.get(), timeout, type)) != nullptr;
  };
  constexpr GstClockTime kTimeout = 60 * GST_SECOND;

  EXPECT_EQ(gst_element_set_state(pipeline.get(), GST_STATE_PAUSED), GST_STATE_CHANGE_ASYNC);
  EXPECT_TRUE(pop_message(GST_MESSAGE_ASYNC_DONE, kTimeout));
  EXPECT_FALSE(pop_message(GST_MESSAGE_ASYNC_DONE, 0));
  EXPECT_TRUE(
      gst_element_seek_simple(source.get(), GST_FORMAT_TIME, GST_SEEK_FLAG_FLUSH, tensors[2].timing.time));
  EXPECT_TRUE(pop_message(GST_MESSAGE_ASYNC_DONE, kTimeout));
  EXPECT_FALSE(pop_message(GST_MESSAGE_ASYNC_DONE, 0));
  gst_element_set_state(pipeline.get(), GST_STATE_PLAYING);
  EXPECT_TRUE(pop_message(GST_MESSAGE_EOS, kTimeout));

  // A seek after EOS does not restart the recording. Timestamps decrease, so a second part begins.
  EXPECT_TRUE(gst_element_seek_simple(source.get(), GST_FORMAT_TIME, GST_SEEK_FLAG_FLUSH, 0));
  EXPECT_TRUE(pop_message(GST_MESSAGE_ASYNC_DONE, kTimeout));
  EXPECT_TRUE(pop_message(GST_MESSAGE_EOS, kTimeout));
  gst_element_set_state(pipeline.get(), GST_STATE_NULL);
  EXPECT_EQ(std::filesystem::file_size(directory / "async.npy"), 256 + 2 * tensors[0].bytes.size());
  EXPECT_EQ(std::filesystem::file_size(directory / "async_part2.npy"), 256 + 4 * tensors[0].bytes.size());
}

TEST(Recording, LiveChangeIsLoggedWithoutSplittingNifti) {
  const auto directory = make_temp_directory();
  Pipeline pipeline(
      "appsrc name=in format=time ! sonosvd name=svd tissue-rank=1 ! sonopowerdoppler ! sonoactivation ! tee "
      "name=t ! appsink name=out sync=false t. ! queue ! sonofilesink overwrite=true location=" +
      (directory / "change.nii").string());
  pipeline.play();
  for (const Tensor& tensor : make_sequence(make_small_beamformed(), 5)) {
    if (tensor.timing.sequence == 3) g_object_set(pipeline.get_element("svd"), "tissue-rank", 2, nullptr);
    pipeline.push(tensor);
    ASSERT_TRUE(pipeline.pull());
  }
  ASSERT_THAT(pipeline.finish().errors, testing::IsEmpty());
  EXPECT_EQ(std::filesystem::file_size(directory / "change.nii"),
            544 + 5 * make_map_stream(make_small_beamformed(), Kind::power).bytes());
  std::ifstream sidecar(directory / "change.json");
  EXPECT_THAT(std::string(std::istreambuf_iterator<char>(sidecar), {}),
              testing::AllOf(testing::HasSubstr(R"("SonoChangedSettings":"sonosvd tissue-rank=2")"),
                             testing::HasSubstr(R"("FirstVolume":3)")));
}

}  // namespace
}  // namespace sono::test
