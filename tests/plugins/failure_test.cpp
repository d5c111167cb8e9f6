// The error policy: flow results, the first error on the bus, and the failure that a sink detects at EOS.
#include <gmock/gmock.h>

#include <future>

#include "core/base/error.hpp"
#include "plugins/base/failure_monitor.hpp"
#include "tests/support/pipeline.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Optional;

constexpr const char* kSource =
    "sonotestsrc preset=points ensemble-size=4 cache=1 device=cpu num-buffers=6 ! sonodas x=-4:4:4 z=2:10:4 "
    "! ";
constexpr const char* kObservedSink = "fakesink name=observed async=false";

struct Observation {
  int buffer_count = 0;
  std::optional<std::string> failure;  // what FailureMonitor returned at EOS
  std::vector<std::string> errors;
};

// Runs `description` until EOS reaches the sink named "observed". An element named "silent" returns
// GST_FLOW_ERROR for each buffer and posts no error.
Observation observe_sink(const std::string& description) {
  Observation observation;
  std::promise<void> eos_promise;
  Pipeline pipeline(description);
  FailureMonitor monitor(pipeline.get_element("observed"));
  monitor.start();
  pipeline.add_probe("observed", "sink", GST_PAD_PROBE_TYPE_DATA_DOWNSTREAM, [&](GstPadProbeInfo* info) {
    observation.buffer_count += GST_IS_BUFFER(info->data) ? 1 : 0;
    if (GST_IS_EVENT(info->data) && GST_EVENT_TYPE(info->data) == GST_EVENT_EOS) {
      observation.failure = monitor.find_upstream_failure();
      eos_promise.set_value();
    }
    return GST_PAD_PROBE_OK;
  });
  if (pipeline.get_element("silent")) pipeline.return_flow_error("silent", 0);
  pipeline.play();
  EXPECT_EQ(eos_promise.get_future().wait_for(std::chrono::minutes(2)), std::future_status::ready)
      << description;
  observation.errors = pipeline.finish().errors;
  gst_element_set_state(pipeline.get(), GST_STATE_NULL);
  return observation;
}

TEST(Failure, IsAbsentFromCompleteStream) {
  const Observation observation = observe_sink(concat(kSource, "queue ! ", kObservedSink));
  EXPECT_EQ(observation.buffer_count, 6);
  EXPECT_EQ(observation.failure, std::nullopt);
}

TEST(Failure, FilterErrorReachesAllBranches) {
  for (const std::string& topology :
       {concat("sonosvd name=cause tissue-rank=99 ! ", kObservedSink),
        concat("tee name=t ! queue ! ", kObservedSink,
               " t. ! sonosvd name=cause tissue-rank=99 ! fakesink async=false")}) {
    const Observation observation = observe_sink(kSource + topology);
    EXPECT_THAT(observation.errors, ElementsAre(HasSubstr("tissue-rank=99")));
    EXPECT_THAT(observation.failure, Optional(HasSubstr("cause: tissue-rank=99")));
  }
}

TEST(Failure, StockElementErrorIsFoundThroughQueuesAndBins) {
  // A queue forwards EOS after a flow error only if it received EOS before the error. The threshold makes it
  // wait for EOS.
  const Observation observation =
      observe_sink(concat("fakesrc num-buffers=6 ! queue min-threshold-buffers=7 ! ( identity name=cause "
                          "error-after=3 ) ! queue ! ",
                          kObservedSink));
  EXPECT_EQ(observation.buffer_count, 2);
  EXPECT_THAT(observation.failure, Optional(HasSubstr("cause: ")));
}

TEST(Failure, ErrorignoreIsolatesOtherBranches) {
  const Observation observation =
      observe_sink(concat(kSource, "tee name=t ! queue ! ", kObservedSink,
                          " t. ! errorignore convert-to=ok ! sonosvd tissue-rank=99 ! fakesink async=false"));
  EXPECT_THAT(observation.errors, ElementsAre(HasSubstr("tissue-rank=99")));
  EXPECT_EQ(observation.buffer_count, 6);
  EXPECT_EQ(observation.failure, std::nullopt);
}

TEST(Failure, ErrorignoreDoesNotIsolateDownstreamSinks) {
  const Observation observation =
      observe_sink(concat(kSource, "errorignore convert-to=ok ! tee name=t ! queue ! ", kObservedSink,
                          " t. ! sonosvd tissue-rank=99 ! fakesink async=false"));
  EXPECT_LT(observation.buffer_count, 6);
  EXPECT_THAT(observation.failure, Optional(HasSubstr("tissue-rank=99")));
}

TEST(Failure, SilentFlowErrorIsPosted) {
  for (const char* filter :
       {"sonopowerdoppler", "sonopowerdoppler ensembles=0", "errorignore convert-to=ok ! sonopowerdoppler"}) {
    const Observation observation =
        observe_sink(concat(kSource, filter, " ! identity name=silent ! ", kObservedSink));
    EXPECT_EQ(observation.errors.size(), 1U) << filter;
    EXPECT_TRUE(observation.failure.has_value()) << filter;
  }
}

TEST(Failure, UnlinkedOutputPostsError) {
  for (const char* filter : {"sonopowerdoppler", "sonopowerdoppler ensembles=0"}) {
    Pipeline pipeline(concat(kSource, filter));
    pipeline.play();
    EXPECT_EQ(pipeline.finish().errors.size(), 1U) << filter;
  }
}

}  // namespace
}  // namespace sono::test
