// Duration and position queries, and seeking. File formats are tested in tests/python/.
#include <fstream>

#include "core/base/error.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/pipeline.hpp"

namespace sono::test {
namespace {

constexpr auto kMillisecond = static_cast<int64_t>(GST_MSECOND);

// The pipeline reads 20 single-voxel frames, whose values are their frame indices.
std::string make_counting_pipeline(const std::string& properties) {
  const auto directory = make_temp_directory();
  std::ofstream file(directory / "frames.bin", std::ios::binary);
  for (int frame = 0; frame < 20; ++frame) {
    const Complex value{static_cast<float>(frame), 0};
    file.write(reinterpret_cast<const char*>(&value), sizeof value);
  }
  std::ofstream(directory / "frames.json")
      << R"({"data": {"type": "complex64", "shape": [-1, 1], "axes": "frame,z"}})";
  return concat("sonofilesrc location=", directory / "frames.bin", " acquisition=", directory / "frames.json",
                " spacing=1 frame-rate=1000 ensemble-size=4 ", properties,
                " ! appsink name=out sync=false max-buffers=1");
}

void expect_next_buffer(Pipeline& pipeline, double frame, int64_t time_ms, int64_t sequence) {
  const Tensor tensor = pipeline.pull().value_or(Tensor{});
  ASSERT_FALSE(tensor.bytes.empty());
  EXPECT_EQ(tensor.at(0).real(), frame);
  EXPECT_EQ(tensor.timing.time, time_ms * kMillisecond);
  EXPECT_EQ(tensor.timing.sequence, sequence);
}

bool seek_to_ms(Pipeline& pipeline, int64_t time_ms) {
  return gst_element_seek_simple(pipeline.get(), GST_FORMAT_TIME, GST_SEEK_FLAG_FLUSH,
                                 time_ms * kMillisecond);
}

TEST(FileSource, SeeksToEnsembleContainingTarget) {
  Pipeline pipeline(make_counting_pipeline(""));
  pipeline.play();
  expect_next_buffer(pipeline, 0, 0, 0);
  gint64 duration = 0;
  ASSERT_TRUE(gst_element_query_duration(pipeline.get(), GST_FORMAT_TIME, &duration));
  EXPECT_EQ(duration, 20 * kMillisecond);
  for (const int64_t target_ms : {13, 2, 19, 8}) {
    ASSERT_TRUE(seek_to_ms(pipeline, target_ms));
    expect_next_buffer(pipeline, static_cast<double>(target_ms - target_ms % 4), target_ms - target_ms % 4,
                       target_ms / 4);
  }
  expect_next_buffer(pipeline, 12, 12, 3);
  ASSERT_TRUE(seek_to_ms(pipeline, 500));
  EXPECT_FALSE(pipeline.pull());
  EXPECT_FALSE(pipeline.has_failed());
}

TEST(FileSource, ReportsPositionAfterSeek) {
  Pipeline pipeline(make_counting_pipeline("first-frame=4"));
  ASSERT_TRUE(pipeline.set_state_and_wait(GST_STATE_PAUSED));
  for (const auto& [target_ms, expected_ms] : {std::pair{13, 12}, {0, 4}}) {
    ASSERT_TRUE(seek_to_ms(pipeline, target_ms));
    ASSERT_TRUE(pipeline.wait_for_state());
    gint64 position = -1;
    ASSERT_TRUE(gst_element_query_position(pipeline.get(), GST_FORMAT_TIME, &position));
    EXPECT_EQ(position, expected_ms * kMillisecond);
  }
}

TEST(FileSource, ReportsSeekRangeAndSeeksFromEnd) {
  Pipeline pipeline(make_counting_pipeline(""));
  pipeline.play();
  expect_next_buffer(pipeline, 0, 0, 0);
  const GstPtr<GstQuery> query(gst_query_new_seeking(GST_FORMAT_TIME));
  ASSERT_TRUE(gst_element_query(pipeline.get(), query.get()));
  gboolean is_seekable = FALSE;
  gint64 end_time = 0;
  gst_query_parse_seeking(query.get(), nullptr, &is_seekable, nullptr, &end_time);
  EXPECT_TRUE(is_seekable);
  EXPECT_EQ(end_time, 20 * kMillisecond);  // gst-play's arrow keys seek by a fraction of `end_time`
  ASSERT_TRUE(gst_element_seek(pipeline.get(), 1, GST_FORMAT_TIME, GST_SEEK_FLAG_FLUSH, GST_SEEK_TYPE_END,
                               -7 * kMillisecond, GST_SEEK_TYPE_NONE, 0));
  expect_next_buffer(pipeline, 12, 12, 3);
}

TEST(FileSource, RejectedSeekDropsNoBuffers) {
  Pipeline pipeline(make_counting_pipeline("name=file"));
  pipeline.play();
  expect_next_buffer(pipeline, 0, 0, 0);
  for (GstElement* seek_target : {pipeline.get(), pipeline.get_element("file")}) {
    EXPECT_FALSE(gst_element_seek(seek_target, -1, GST_FORMAT_TIME, GST_SEEK_FLAG_FLUSH, GST_SEEK_TYPE_SET, 0,
                                  GST_SEEK_TYPE_SET, 12 * kMillisecond));
    EXPECT_FALSE(gst_element_seek_simple(seek_target, GST_FORMAT_BYTES, GST_SEEK_FLAG_FLUSH, 0));
    EXPECT_FALSE(gst_element_seek(seek_target, 2, GST_FORMAT_TIME, GST_SEEK_FLAG_INSTANT_RATE_CHANGE,
                                  GST_SEEK_TYPE_NONE, 0, GST_SEEK_TYPE_NONE, 0));
  }
  for (int64_t sequence = 1; sequence < 5; ++sequence)
    expect_next_buffer(pipeline, 4.0 * static_cast<double>(sequence), 4 * sequence, sequence);
}

TEST(FileSource, SeeksAcrossPausesAndLoops) {
  Pipeline pipeline(make_counting_pipeline("ensemble-period=0.1 loop=true"));
  pipeline.play();
  expect_next_buffer(pipeline, 0, 0, 0);
  ASSERT_TRUE(seek_to_ms(pipeline, 202));
  expect_next_buffer(pipeline, 8, 200, 2);
  ASSERT_TRUE(seek_to_ms(pipeline, 150));
  expect_next_buffer(pipeline, 8, 200, 2);
  ASSERT_TRUE(seek_to_ms(pipeline, 450));
  expect_next_buffer(pipeline, 0, 500, 5);
  ASSERT_TRUE(seek_to_ms(pipeline, 1101));
  expect_next_buffer(pipeline, 4, 1100, 11);
}

}  // namespace
}  // namespace sono::test
