// The filter base class with stock elements: exact output bytes, live property changes and errors.
#include <gmock/gmock.h>

#include <fstream>
#include <future>

#include "core/base/error.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/harness.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// The first error names the cause. Stock sources and queues may add generic flow errors after it.
std::string run_expecting_error(const std::string& chain, const Stream& input) {
  const PipelineResult result = run_chain("queue ! " + chain, make_sequence(input, 4));
  EXPECT_THAT(result.outputs, IsEmpty()) << chain;
  return get_single_error(result);
}

void set_property(const Harness& harness, const char* property, const char* value) {
  gst_util_set_object_arg(G_OBJECT(harness.get_element()), property, value);
}

using BaseFilter = OnEachDevice;
SONO_ON_EACH_DEVICE(BaseFilter);

TEST_P(BaseFilter, FilesinkReceivesExactBytes) {
  const auto path = make_temp_directory() / "iq.bin";
  std::vector<char> expected;
  {
    Pipeline pipeline(
        concat("appsrc name=in format=time ! ", with_device("sonodemod"), " ! filesink location=", path));
    pipeline.play();
    for (const Tensor& input : make_sequence(make_small_iq(), 40)) {
      pipeline.push(input);
      expected.insert(expected.end(), input.bytes.begin(), input.bytes.end());
    }
    const PipelineResult result = pipeline.finish();
    EXPECT_THAT(result.errors, IsEmpty());
    EXPECT_THAT(result.warnings, IsEmpty());
  }
  std::ifstream file(path, std::ios::binary);
  EXPECT_TRUE(std::vector<char>(std::istreambuf_iterator<char>(file), {}) == expected);
}

TEST_P(BaseFilter, GdpPreservesBytesGeometryAndTimestamps) {
  if (!GstPtr<GstElementFactory>(gst_element_factory_find("gdppay")))
    GTEST_SKIP() << "no gstreamer1.0-plugins-bad";
  auto inputs = make_sequence(make_small_iq(0), 3);
  inputs.append_range(make_sequence(make_small_iq(1), 3, 3));
  EXPECT_TRUE(are_identical(
      run_chain(with_device("sonodemod") + " ! gdppay ! gdpdepay ! sonodemod", inputs).outputs, inputs));
}

TEST_P(BaseFilter, TeeBranchesMatchSeparateRuns) {
  const auto inputs = make_sequence(make_small_iq(), 8);
  const auto format_svd = [](int rank) { return concat("sonosvd tissue-rank=", rank); };
  std::string description = "appsrc name=in format=time ! " + with_device("sonodas") + " ! tee name=t";
  for (const int rank : {1, 2, 3})
    description += concat(" t. ! queue ! ", format_svd(rank), " ! appsink sync=false name=rank", rank);
  Pipeline pipeline(description);
  pipeline.play();
  for (const Tensor& input : inputs) pipeline.push(input);
  for (const int rank : {1, 2, 3}) {
    std::vector<Tensor> branch_outputs;
    while (branch_outputs.size() < inputs.size())
      branch_outputs.push_back(pipeline.pull(concat("rank", rank).c_str()).value());
    EXPECT_TRUE(are_identical(branch_outputs,
                              run_chain(with_device("sonodas") + " ! " + format_svd(rank), inputs).outputs))
        << rank;
  }
}

TEST_P(BaseFilter, PipelinesWithDifferentProbesRunConcurrently) {
  const std::string chain = with_device("sonoreorder") + " ! queue ! sonodas ! sonosvd";
  const auto run_with_probe = [&](int probe_variant) {
    return run_chain(chain, make_sequence(make_small_rf(probe_variant), 16)).outputs;
  };
  auto first_future = std::async(std::launch::async, run_with_probe, 0);
  const auto second_outputs = run_with_probe(1);
  EXPECT_EQ(second_outputs.size(), 16U);
  EXPECT_TRUE(are_identical(first_future.get(), run_with_probe(0)));
  EXPECT_TRUE(are_identical(second_outputs, run_with_probe(1)));
}

TEST_P(BaseFilter, LiveChangeAppliesFromNextEnsemble) {
  const auto inputs = make_sequence(make_small_iq(), 2);
  Harness harness(with_device("sonodas x=-1:1:5"));
  harness.push(inputs[0]);
  set_property(harness, "x", "-1:1:7");
  harness.push(inputs[1]);
  EXPECT_TRUE(
      are_identical(harness.finish(), {run_single_buffer(with_device("sonodas x=-1:1:5"), inputs[0]),
                                       run_single_buffer(with_device("sonodas x=-1:1:7"), inputs[1])}));
}

TEST_P(BaseFilter, InvalidLiveChangeWarnsAndReverts) {
  auto inputs = make_sequence(make_small_beamformed(0), 3);
  inputs.push_back(make_sequence(make_small_beamformed(1), 1, 3)[0]);  // the last change comes with new caps
  Harness harness(with_device("sonosvd tissue-rank=2"));
  harness.push(inputs[0]);
  auto input_iterator = inputs.begin();
  for (const char* rank : {"8", "-7", "10"}) {
    set_property(harness, "tissue-rank", rank);
    EXPECT_EQ(harness.push(*++input_iterator), GST_FLOW_OK);
    EXPECT_THAT(harness.take_messages(GST_MESSAGE_WARNING),
                ElementsAre(HasSubstr(concat("tissue-rank=", rank))));
    int retained_rank = 0;
    g_object_get(harness.get_element(), "tissue-rank", &retained_rank, nullptr);
    EXPECT_EQ(retained_rank, 2);
  }
  EXPECT_TRUE(
      are_identical(harness.finish(), run_chain(with_device("sonosvd tissue-rank=2"), inputs).outputs));
}

TEST_P(BaseFilter, LiveChangeRejectedDownstreamReverts) {
  const auto inputs = make_sequence(make_small_iq(), 2);
  Harness harness(with_device("sonodas x=-1:1:5 z=1:3:4"));
  gst_harness_set_sink_caps_str(harness.get(), "application/x-ultrasound, dims=<4,1,5,8>");
  harness.push(inputs[0]);
  set_property(harness, "x", "-1:1:7");
  EXPECT_EQ(harness.push(inputs[1]), GST_FLOW_OK);
  EXPECT_THAT(harness.take_messages(GST_MESSAGE_WARNING),
              ElementsAre(HasSubstr("kept the previous settings")));
  EXPECT_EQ(harness.finish().size(), 2U);
}

// A seek flushes from another thread. Here the flush starts immediately before the filter sends caps.
TEST_P(BaseFilter, ResendsCapsInterruptedByFlush) {
  const auto inputs = make_sequence(make_small_iq(), 2);
  for (const bool is_streaming : {true, false}) {
    Harness harness(with_device("sonodas x=-1:1:5"));
    if (is_streaming) harness.push(inputs[0]);
    set_property(harness, "x", "-2:2:5");
    const auto start_flush = [](GstPad*, GstPadProbeInfo* info, gpointer data) {
      if (GST_QUERY_TYPE(GST_PAD_PROBE_INFO_QUERY(info)) != GST_QUERY_ACCEPT_CAPS) return GST_PAD_PROBE_OK;
      static_cast<Harness*>(data)->flush_start();
      return GST_PAD_PROBE_REMOVE;
    };
    gst_pad_add_probe(harness.get()->sinkpad, GST_PAD_PROBE_TYPE_QUERY_DOWNSTREAM, start_flush, &harness,
                      nullptr);
    EXPECT_EQ(harness.push(inputs[0]), GST_FLOW_FLUSHING);
    harness.flush_stop();
    harness.take_outputs();
    EXPECT_EQ(harness.push(inputs[1]), GST_FLOW_OK);
    EXPECT_TRUE(
        are_identical(harness.finish(), {run_single_buffer(with_device("sonodas x=-2:2:5"), inputs[1])}));
  }
}

TEST_P(BaseFilter, SkipsPartialEnsembleWithWarning) {
  Stream partial_stream = make_small_beamformed();
  partial_stream.axes.back().size = 3;
  partial_stream.nominal_frame_count = 8;
  const auto full_ensembles = make_sequence(make_small_beamformed(), 3);
  const std::vector<Tensor> inputs{full_ensembles[0], make_sequence(partial_stream, 1, 1)[0],
                                   full_ensembles[2]};  // as when looping
  const PipelineResult result = run_chain(with_device("sonosvd"), inputs);
  EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("skip-partial=false")));
  ASSERT_TRUE(are_identical(
      result.outputs, run_chain(with_device("sonosvd"), {full_ensembles[0], full_ensembles[2]}).outputs));
  EXPECT_TRUE(result.outputs.at(1).timing.is_discontinuous);
  EXPECT_EQ(run_chain(with_device("sonosvd skip-partial=false"), inputs).outputs.size(), 3U);
}

TEST_P(BaseFilter, RejectsInvalidGrid) {
  EXPECT_THAT(run_expecting_error(with_device("sonodas x=-5:5:0.1") + " ! sonosvd", make_small_iq()),
              AllOf(HasSubstr("x=-5:5:0.1"), HasSubstr("FIRST:LAST:COUNT")));
  EXPECT_THAT(run_expecting_error(with_device("sonodas z=900:990:10"), make_small_iq()),
              AllOf(HasSubstr("outside the recorded depths"), HasSubstr("millimetres")));
}

TEST_P(BaseFilter, RejectsInvalidRank) {
  EXPECT_THAT(
      run_expecting_error(with_device("sonodas") + " ! queue ! sonosvd tissue-rank=8", make_small_iq()),
      AllOf(HasSubstr("tissue-rank=8"), HasSubstr("at or below 7")));
}

TEST_P(BaseFilter, OutOfMemoryErrorReportsRequiredBytes) {
  Stream input = make_small_iq();
  input.axes[0].size = 200;
  EXPECT_THAT(
      run_expecting_error(with_device("sonodas x=-5:5:1000 y=-5:5:1000 z=1:4:1000") + " ! sonosvd", input),
      AllOf(HasSubstr("1600000000000 bytes"), HasSubstr("smaller grid")));
}

TEST(Filter, RejectsUnavailableGpu) {
  const std::string device_name = has_gpu() ? "cuda:99" : "cuda";
  EXPECT_THAT(
      run_expecting_error(concat("sonoreorder device=", device_name, " ! sonodas device=", device_name),
                          make_small_iq()),
      AllOf(HasSubstr("device=" + device_name + " cannot be used"), HasSubstr("device=cpu")));
  EXPECT_THAT(run_expecting_error("sonodas device=gpu", make_small_iq()),
              HasSubstr("use auto, cpu, cuda or cuda:N"));
}

TEST(Filter, RejectsIncompleteCaps) {
  EXPECT_THAT(run_expecting_error(
                  "capssetter replace=true caps=\"application/x-ultrasound,kind=channel\" ! sonodemod",
                  make_small_iq()),
              HasSubstr("no string field \"type\""));
}

}  // namespace
}  // namespace sono::test
