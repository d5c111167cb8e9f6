// The link elements, with an in-process producer. Tests that kill a producer are in
// tests/python/test_link.py.
#include <gmock/gmock.h>

#include <fstream>
#include <future>

#include "core/base/error.hpp"
#include "core/link/socket.hpp"
#include "core/link/sono-link.h"
#include "tests/support/devices.hpp"
#include "tests/support/pipeline.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int kTimeoutMs = 30'000;
constexpr int64_t kMillisecond = 1'000'000;

std::string make_unique_shm_uri() {
  static int uri_count = 0;
  return concat("shm://test-", getpid(), "-", uri_count++);
}

// A pipeline that starts with sonoscannersrc. It is constructed in READY, so it is already listening.
struct ReceiverPipeline : Pipeline {
  ReceiverPipeline(std::string listen_uri, const std::string& chain)
      : Pipeline(concat("sonoscannersrc name=link uri=", listen_uri, " ", chain)),
        uri(std::move(listen_uri)) {
    gst_element_set_state(get(), GST_STATE_READY);
    int port = 0;
    g_object_get(get_element("link"), "port", &port, nullptr);
    if (port) uri = concat("tcp://127.0.0.1:", port);
  }
  int64_t get_statistic(const char* name) const {
    GstStructure* stats = nullptr;
    g_object_get(get_element("link"), "stats", &stats, nullptr);
    gint64 value = -1;
    gst_structure_get_int64(GstPtr<GstStructure>(stats).get(), name, &value);
    return value;
  }

  std::string uri;
};

struct TestProducer {
  TestProducer(const std::string& uri, const Stream& stream)
      : open_status(sono_link_open(&link, uri.c_str(), to_json(stream).c_str(), kTimeoutMs)) {}
  ~TestProducer() { sono_link_close(link, kTimeoutMs); }

  int push(const Tensor& tensor, int timeout_ms = kTimeoutMs) const {
    const SonoLinkStamp stamp{tensor.timing.sequence, tensor.timing.time, -1, -1, 0};
    return sono_link_push(link, tensor.bytes.data(), tensor.bytes.size(), &stamp, timeout_ms);
  }
  void push_all(const std::vector<Tensor>& tensors) const {
    for (const Tensor& tensor : tensors) ASSERT_EQ(push(tensor), SONO_LINK_OK) << sono_link_message(link);
  }
  int end_stream() const { return sono_link_end(link, kTimeoutMs); }

  SonoLink* link = nullptr;
  int open_status;
};

// Lists the sequence numbers, with "|" before each discontinuity.
std::string format_sequence_numbers(const std::vector<Tensor>& tensors) {
  std::string text;
  for (const Tensor& tensor : tensors)
    text += concat(tensor.timing.is_discontinuous ? " |" : " ", tensor.timing.sequence);
  return text;
}

bool have_equal_data(const std::vector<Tensor>& a, const std::vector<Tensor>& b) {
  return std::ranges::equal(
      a, b, [](const Tensor& x, const Tensor& y) { return x.bytes == y.bytes && x.stream == y.stream; });
}

int64_t count_reported_losses(const PipelineResult& result) {
  int64_t total_lost_count = 0;
  for (const auto& message : result.messages)
    if (gint64 lost_count = 0; gst_structure_get_int64(message.get(), "count", &lost_count))
      total_lost_count += lost_count;
  return total_lost_count;
}

constexpr const char* kAppSink = " ! appsink name=out sync=false enable-last-sample=false";

class Link : public testing::TestWithParam<std::string> {
 protected:
  static std::string make_uri() { return GetParam() == "shm" ? make_unique_shm_uri() : "tcp://:0"; }
  void TearDown() override { EXPECT_EQ(get_cpu_device().counters.allocated_bytes, initial_bytes_); }

 private:
  int64_t initial_bytes_ = get_cpu_device().counters.allocated_bytes;
};
INSTANTIATE_TEST_SUITE_P(, Link, testing::Values<std::string>("shm", "tcp"),
                         [](const auto& info) { return info.param; });

TEST_P(Link, TransfersAcrossRingWrapAndStreamChanges) {
  std::vector<Tensor> inputs;
  for (const Stream& stream :
       {make_small_rf(), make_small_rf(1), make_small_beamformed(), make_small_power()})
    inputs.append_range(make_sequence(stream, 12, static_cast<int>(inputs.size())));
  ReceiverPipeline receiver(make_uri(), concat("slots=3 ! identity sleep-time=500", kAppSink));
  receiver.play();
  Pipeline sender("appsrc name=in format=time ! sonoscannersink uri=" + receiver.uri);
  sender.play();
  for (const Tensor& tensor : inputs) sender.push(tensor);
  auto sender_future = std::async(std::launch::async, [&] { return sender.finish(); });
  const PipelineResult receiver_result = receiver.finish(), sender_result = sender_future.get();
  for (const PipelineResult* result : {&receiver_result, &sender_result}) {
    EXPECT_THAT(result->errors, IsEmpty());
    EXPECT_THAT(result->warnings, IsEmpty());
  }
  ASSERT_TRUE(have_equal_data(receiver_result.outputs, inputs));
  EXPECT_EQ(format_sequence_numbers(receiver_result.outputs), format_sequence_numbers(inputs));
  for (size_t i = 1; i < inputs.size(); ++i) {
    EXPECT_EQ(receiver_result.outputs[i].timing.scanner_time, inputs[i].timing.time);
    EXPECT_GT(receiver_result.outputs[i].timing.time, receiver_result.outputs[i - 1].timing.time);
  }
}

TEST_P(Link, DrainsRingOnApplicationEos) {
  const auto inputs = make_sequence(make_small_power(), 6);
  ReceiverPipeline receiver(make_uri(), concat("slots=8 ! identity sleep-time=50000", kAppSink));
  receiver.play();
  const TestProducer producer(receiver.uri, make_small_power());
  producer.push_all(inputs);
  ASSERT_TRUE(wait_until(
      [&] { return receiver.get_statistic("received") + receiver.get_statistic("waiting") == 6; }));
  gst_element_send_event(receiver.get(), gst_event_new_eos());
  EXPECT_TRUE(have_equal_data(receiver.finish().outputs, inputs));
}

TEST_P(Link, BlocksProducerAndReportsLosses) {
  const auto tensors = make_sequence(make_small_rf(), 12);
  ReceiverPipeline receiver(make_uri(), concat("slots=3", kAppSink));
  const TestProducer producer(receiver.uri, make_small_rf());
  producer.push_all({tensors[0], tensors[1], tensors[2]});
  EXPECT_EQ(sono_link_wait(producer.link, 5), SONO_LINK_TIMEOUT);
  for (const int i : {3, 4, 4}) EXPECT_EQ(producer.push(tensors[i], 5), SONO_LINK_TIMEOUT);
  receiver.play();
  auto result_future = std::async(std::launch::async, [&] { return receiver.finish(); });
  producer.push_all({tensors[4], tensors[5], tensors[9]});
  EXPECT_EQ(sono_link_push(producer.link, "short", 5, nullptr, kTimeoutMs), SONO_LINK_INVALID);
  EXPECT_EQ(producer.end_stream(), SONO_LINK_OK);
  const PipelineResult result = result_future.get();
  EXPECT_EQ(format_sequence_numbers(result.outputs), " |0 1 2 |4 5 |9");
  EXPECT_EQ(count_reported_losses(result), 5);
  EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("from sequence number 3"), HasSubstr("5 lost")));
  EXPECT_THAT(std::vector({receiver.get_statistic("received"), receiver.get_statistic("lost")}),
              ElementsAre(6, 5));
  const SonoLinkCounts counts = sono_link_counts(producer.link);
  EXPECT_THAT(std::vector({counts.sent, counts.taken, counts.waiting, counts.lost}),
              ElementsAre(11, 6, 0, 5));
}

TEST_P(Link, OverflowDropDiscardsOldestBuffers) {
  const auto tensors = make_sequence(make_small_rf(), 10);
  ReceiverPipeline receiver(make_uri(), concat("slots=4 overflow=drop", kAppSink));
  TestProducer(receiver.uri, make_small_rf()).push_all(tensors);
  receiver.play();
  const PipelineResult result = receiver.finish();
  EXPECT_EQ(format_sequence_numbers(result.outputs), " |7 8 9");
  EXPECT_TRUE(have_equal_data(result.outputs, {tensors.begin() + 7, tensors.end()}));
  EXPECT_EQ(receiver.get_statistic("dropped"), 7);
  EXPECT_EQ(count_reported_losses(result), 7);
}

TEST_P(Link, OverflowErrorFailsBothEnds) {
  ReceiverPipeline receiver(make_uri(), concat("slots=2 overflow=error", kAppSink));
  const TestProducer producer(receiver.uri, make_small_rf());
  producer.push_all(make_sequence(make_small_rf(), 2));
  EXPECT_EQ(sono_link_wait(producer.link, kTimeoutMs), SONO_LINK_REFUSED);
  EXPECT_THAT(sono_link_message(producer.link), HasSubstr("overflowed"));
  EXPECT_THAT(get_single_error(receiver.finish()), HasSubstr("overflowed"));
}

TEST_P(Link, SinkAppliesOverflowPolicy) {
  for (const std::string overflow : {"drop", "error"}) {
    ReceiverPipeline receiver(make_uri(), concat("slots=3", kAppSink));
    Pipeline sender(concat("appsrc name=in ! sonoscannersink overflow=", overflow, " uri=", receiver.uri));
    sender.play();
    for (const Tensor& tensor : make_sequence(make_small_rf(), 8)) sender.push(tensor);
    const PipelineResult sender_result = sender.finish();
    EXPECT_THAT(overflow == "drop" ? sender_result.warnings : sender_result.errors,
                ElementsAre(HasSubstr("ring is full")));
    gst_element_set_state(sender.get(), GST_STATE_NULL);
    receiver.play();
    const PipelineResult receiver_result = receiver.finish();
    EXPECT_EQ(format_sequence_numbers(receiver_result.outputs), " |0 1 2");
    if (overflow == "drop") {
      EXPECT_EQ(receiver.get_statistic("lost"), 5);
    } else {
      EXPECT_THAT(get_single_error(receiver_result), HasSubstr("the producer failed"));
    }
  }
}

TEST_P(Link, SinkStopsWhileBlocked) {
  const ReceiverPipeline receiver(make_uri(), concat("slots=2", kAppSink));
  Pipeline sender("appsrc name=in ! sonoscannersink uri=" + receiver.uri);
  sender.play();
  for (const Tensor& tensor : make_sequence(make_small_rf(), 4)) sender.push(tensor);
  ASSERT_TRUE(wait_until([&] { return receiver.get_statistic("waiting") == 2; }));
  EXPECT_EQ(gst_element_set_state(sender.get(), GST_STATE_NULL), GST_STATE_CHANGE_SUCCESS);
  EXPECT_FALSE(sender.has_failed());
}

TEST_P(Link, RejectsSecondProducerAndUnsupportedStream) {
  ReceiverPipeline receiver(make_uri(), concat("keep-listening=true ! sonodemod device=cpu", kAppSink));
  receiver.play();
  const auto expect_rejected = [&](const Stream& stream, const char* expected_error) {
    SonoLink* link = nullptr;
    EXPECT_EQ(sono_link_open(&link, receiver.uri.c_str(), to_json(stream).c_str(), kTimeoutMs),
              SONO_LINK_REFUSED);
    EXPECT_THAT(sono_link_message(link), HasSubstr(expected_error));
    sono_link_close(link, kTimeoutMs);
  };
  expect_rejected(make_small_power(), "does not accept power");
  expect_rejected(make_channel_stream(make_small_rf().acquisition, DataType::int16, 1 << 20, 1 << 20),
                  "at most 64 GiB");
  for (int iteration = 0; iteration < 2; ++iteration) {
    const TestProducer producer(receiver.uri, make_small_rf());
    expect_rejected(make_small_rf(), "another producer");
    producer.push_all(make_sequence(make_small_rf(), 2));
    const auto first_output = receiver.pull(), second_output = receiver.pull();
    EXPECT_EQ(format_sequence_numbers({first_output.value(), second_output.value()}), " |0 1");
  }
  EXPECT_FALSE(receiver.has_failed());
}

TEST_P(Link, RestartsWithIdenticalOutput) {
  const auto tensors = make_sequence(make_small_rf(), 3);
  ReceiverPipeline receiver(make_uri(), concat("slots=4", kAppSink));
  for (int iteration = 0; iteration < 100; ++iteration) {
    TestProducer(receiver.uri, make_small_rf()).push_all(tensors);
    EXPECT_EQ(TestProducer(receiver.uri, make_small_rf()).open_status, SONO_LINK_REFUSED)
        << "a producer must be rejected after the stream has ended";
    receiver.play();
    ASSERT_TRUE(wait_until(
        [&] { return receiver.get_statistic("waiting") == 0; }));  // appsink has cleared the previous EOS
    ASSERT_TRUE(have_equal_data(receiver.finish().outputs, tensors));
    gst_element_set_state(receiver.get(), GST_STATE_READY);
  }
}

TEST(LinkSettings, InvalidValuesGiveSpecificErrors) {
  const ReceiverPipeline existing_receiver(make_unique_shm_uri(), kAppSink);
  const std::map<std::string, const char*> expected_errors = {
      {"sonoscannersrc uri=udp://x", "must be shm://NAME"},
      {"sonoscannersrc uri=tcp://localhost", "needs a port"},
      {"sonoscannersrc uri=" + existing_receiver.uri, "already in use"}};
  for (const auto& [source, expected_error] : expected_errors)
    EXPECT_THAT(get_single_error(run_source(source)), HasSubstr(expected_error));
  Pipeline sender("appsrc name=in ! sonoscannersink timeout=0.05 uri=" + make_unique_shm_uri());
  sender.play();
  sender.push(make_sequence(make_small_rf(), 1)[0]);
  EXPECT_THAT(get_single_error(sender.finish()), HasSubstr("no pipeline is listening"));
}

using LinkOnDevice = OnEachDevice;
SONO_ON_EACH_DEVICE(LinkOnDevice);

TEST_P(LinkOnDevice, MatchesOfflineProcessing) {
  const auto tensors = make_sequence(make_small_rf(), 20);
  const std::string chain = with_device("sonodas") + " ! sonopowerdoppler";
  ReceiverPipeline receiver(make_unique_shm_uri(), concat(with_device("slots=2"), " ! ", chain, kAppSink));
  receiver.play();
  auto result_future = std::async(std::launch::async, [&] { return receiver.finish(); });
  TestProducer(receiver.uri, make_small_rf()).push_all(tensors);
  const PipelineResult live_result = result_future.get();
  EXPECT_THAT(live_result.warnings, IsEmpty());
  EXPECT_TRUE(have_equal_data(live_result.outputs, run_chain(chain, tensors).outputs));
}

using LinkMuxed = testing::TestWithParam<bool>;
INSTANTIATE_TEST_SUITE_P(, LinkMuxed, testing::Bool());

// With `description` set, the source sends GAP events until its first picture. After that, or without
// `description`, the compositor proceeds when its latency expires.
TEST_P(LinkMuxed, ProducerStallsDoNotBlockCamera) {
  const bool has_description = GetParam();
  const auto description_path = make_temp_directory() / "maps.json";
  std::ofstream(description_path) << to_json(make_small_power());
  ReceiverPipeline receiver(
      make_unique_shm_uri(),
      concat("keep-listening=true latency=0.02",
             has_description ? " description=" + description_path.string() : "",
             " ! sonorender device=cpu ! video/x-raw,width=64,height=64 ! queue ! compositor name=mix",
             " ! video/x-raw,framerate=100/1 ! fakesink sync=false videotestsrc is-live=true",
             " ! video/x-raw,width=16,height=16,framerate=100/1 ! queue ! identity name=camera ! mix."));
  std::atomic<int> frame_count = 0;
  gst_pad_add_probe(
      GstPtr<GstPad>(gst_element_get_static_pad(receiver.get_element("camera"), "src")).get(),
      GST_PAD_PROBE_TYPE_BUFFER,
      [](GstPad*, GstPadProbeInfo* info, gpointer user_data) {
        EXPECT_EQ(GST_BUFFER_OFFSET(info->data), (*static_cast<std::atomic<int>*>(user_data))++);
        return GST_PAD_PROBE_OK;
      },
      &frame_count, nullptr);
  const auto wait_for_camera_frames = [&] {
    return wait_until([&, target_count = frame_count + 15] { return frame_count >= target_count; });
  };
  receiver.play();
  for (int iteration = 0; iteration < 2; ++iteration) {
    ASSERT_TRUE(wait_for_camera_frames()) << "with no producer";
    const TestProducer producer(receiver.uri, make_small_power());
    producer.push_all(make_sequence(make_small_power(), 3));
    ASSERT_TRUE(wait_for_camera_frames()) << "with a paused producer";
    producer.push_all(make_sequence(make_small_power(), 3, 3));
  }
  EXPECT_TRUE(wait_until([&] { return receiver.get_statistic("received") == 12; }));
  const GstPtr<GstQuery> query(gst_query_new_latency());
  gboolean is_live = FALSE;
  GstClockTime latency = 0;
  ASSERT_TRUE(gst_element_query(receiver.get_element("link"), query.get()));
  gst_query_parse_latency(query.get(), &is_live, &latency, nullptr);
  EXPECT_TRUE(is_live);
  EXPECT_EQ(latency, (20 + 8) * kMillisecond);
  EXPECT_FALSE(receiver.has_failed());
  gst_element_set_state(receiver.get(), GST_STATE_NULL);
}

}  // namespace
}  // namespace sono::test
