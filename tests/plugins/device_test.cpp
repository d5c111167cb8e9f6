// Device selection, and transfers between devices.
#include <gmock/gmock.h>

#include "core/base/error.hpp"
#include "plugins/base/caps.hpp"
#include "plugins/base/element.hpp"
#include "plugins/base/memory.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/pipeline.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

class GpuBase : public testing::Test {
 protected:
  void SetUp() override {
    if (!has_gpu()) GTEST_SKIP() << "no GPU";
  }
};

struct DeviceCounters {
  int64_t allocation_count, uploaded_bytes, downloaded_bytes;

  static DeviceCounters read() {
    const MemoryCounters& gpu_counters = get_device("cuda").counters;
    return {gpu_counters.allocation_count + get_cpu_device().counters.allocation_count,
            gpu_counters.uploaded_bytes, gpu_counters.downloaded_bytes};
  }
  DeviceCounters operator-(const DeviceCounters& baseline) const {
    return {allocation_count - baseline.allocation_count, uploaded_bytes - baseline.uploaded_bytes,
            downloaded_bytes - baseline.downloaded_bytes};
  }
};

std::string get_output_device(const Pipeline& pipeline, const char* element_name) {
  const GstPtr<GstPad> pad(gst_element_get_static_pad(pipeline.get_element(element_name), "src"));
  return get_device_name(GstPtr<GstCaps>(gst_pad_get_current_caps(pad.get())).get());
}

// All pools and tables are allocated during the first ensemble, provided that downstream holds no more
// buffers than the initial pool size: here one in each queue, and one in the element after it.
void expect_steady_transfers(const std::string& separator) {
  constexpr int kEnsembleCount = 24;
  const auto inputs = make_sequence(make_small_rf(), 1 + kEnsembleCount);
  const std::string stages = concat("sonoreorder", separator, "sonodas", separator, "sonosvd warm-up=1",
                                    separator, "sonopowerdoppler", separator, "sonorender");
  Pipeline pipeline("appsrc name=in format=time ! " + stages +
                    " ! appsink name=out sync=false max-buffers=1 enable-last-sample=false wait-on-eos=true");
  pipeline.play();
  pipeline.push(inputs[0]);
  const size_t picture_bytes = pipeline.pull().value().bytes.size();
  const DeviceCounters initial_counters = DeviceCounters::read();
  for (const Tensor& input : std::span(inputs).subspan(1)) pipeline.push(input);
  for (int i = 0; i < kEnsembleCount; ++i) ASSERT_TRUE(pipeline.pull());
  const DeviceCounters delta = DeviceCounters::read() - initial_counters;
  EXPECT_EQ(delta.allocation_count, 0);
  EXPECT_EQ(delta.uploaded_bytes, kEnsembleCount * inputs[0].bytes.size());
  // The SVD's singular values are downloaded in addition to the picture.
  EXPECT_EQ(delta.downloaded_bytes,
            kEnsembleCount * (picture_bytes + make_small_rf().size("frame") * sizeof(double)));
  EXPECT_THAT(pipeline.finish().errors, testing::IsEmpty());
}

TEST_F(GpuBase, UploadsEachEnsembleOnceAndDownloadsOnlyPictures) { expect_steady_transfers(" ! "); }

TEST_F(GpuBase, QueuesAndTeesAddNoTransfersOrAllocations) {
  expect_steady_transfers(" ! queue max-size-buffers=1 ! ");
  expect_steady_transfers(" ! tee ! queue max-size-buffers=1 ! ");
}

TEST_F(GpuBase, BranchesShareUploadAndRespectPoolBudget) {
  const auto inputs = make_sequence(make_small_iq(), 50);
  Pipeline pipeline(
      "appsrc name=in format=time ! sonoupload pool-budget=0 ! tee name=t "
      "t. ! queue ! sonodemod pool-budget=0 ! queue ! fakesink sync=false "
      "t. ! queue ! sonodemod pool-budget=0 ! queue ! sonodownload pool-budget=0 ! appsink name=out "
      "sync=false");
  const DeviceCounters initial_counters = DeviceCounters::read();
  pipeline.play();
  for (const Tensor& input : inputs) pipeline.push(input);
  EXPECT_TRUE(are_identical(pipeline.finish().outputs, inputs));
  const DeviceCounters delta = DeviceCounters::read() - initial_counters;
  EXPECT_EQ(delta.uploaded_bytes, inputs.size() * inputs[0].bytes.size());
  EXPECT_EQ(delta.downloaded_bytes, delta.uploaded_bytes);
  EXPECT_LE(delta.allocation_count, 4 * 4);  // four pools of three buffers, plus a sink's last sample
}

TEST_F(GpuBase, SourceWritesDirectlyToPinnedMemory) {
  Pipeline pipeline(
      "sonotestsrc preset=points ensemble-size=2 num-buffers=4 ! queue ! sonodemod name=first ! fakesink");
  const GstPtr<GstPad> pad(gst_element_get_static_pad(pipeline.get_element("first"), "sink"));
  int pinned_count = 0;
  const auto count_pinned_buffer = [](GstPad*, GstPadProbeInfo* info, gpointer user_data) {
    const auto tensor_buffer = get_tensor_buffer(GST_BUFFER(info->data));
    *static_cast<int*>(user_data) +=
        tensor_buffer && tensor_buffer->is_on_host() && tensor_buffer->get_device().is_gpu();
    return GST_PAD_PROBE_OK;
  };
  gst_pad_add_probe(pad.get(), GST_PAD_PROBE_TYPE_BUFFER, count_pinned_buffer, &pinned_count, nullptr);
  pipeline.play();
  EXPECT_THAT(pipeline.finish().errors, testing::IsEmpty());
  EXPECT_EQ(pinned_count, 4);
}

TEST_F(GpuBase, PreservesDataAcrossDevices) {
  const auto inputs = make_sequence(make_small_iq(), 12);
  const std::string second_device = find_device("cuda:1") ? "cuda:1" : "cuda:0";
  for (const std::string& chain : std::vector<std::string>{
           "sonodemod device=cuda ! sonodemod device=cpu ! queue ! sonodemod device=cuda",
           "sonoupload ! queue ! sonodownload ! queue ! sonoupload ! sonoupload ! sonodownload ! "
           "sonodownload",
           "sonodemod device=cuda ! application/x-ultrasound ! queue ! sonodemod ! sonoupload device=cpu",
           concat("sonoupload ! sonodemod device=", second_device,
                  " ! sonoupload device=cuda:0 ! sonodownload")})
    EXPECT_TRUE(are_identical(run_chain(chain, inputs).outputs, inputs)) << chain;
}

TEST_F(GpuBase, AutoUsesInputDeviceOrGpu) {
  Pipeline pipeline(
      "appsrc name=in format=time ! sonodemod name=a ! sonodemod device=cpu ! sonodemod name=b ! "
      "sonoupload ! sonodemod name=c ! appsink name=out sync=false");
  pipeline.play();
  pipeline.push(make_sequence(make_small_iq(), 1)[0]);
  ASSERT_TRUE(pipeline.pull());
  EXPECT_EQ(get_output_device(pipeline, "a"), "cuda:0");
  EXPECT_EQ(get_output_device(pipeline, "b"), "cpu");
  EXPECT_EQ(get_output_device(pipeline, "c"), "cuda:0");
  const GstPtr<GstContext> context(gst_element_get_context(pipeline.get(), kDeviceContext));
  ASSERT_TRUE(context);
  EXPECT_STREQ(gst_structure_get_string(gst_context_get_structure(context.get()), "device"), "cuda:0");
}

TEST_F(GpuBase, ContextSelectsPipelineDevice) {
  Pipeline pipeline("appsrc name=in format=time ! sonodemod name=a ! appsink name=out sync=false");
  const GstPtr<GstContext> context(gst_context_new(kDeviceContext, TRUE));
  gst_structure_set(gst_context_writable_structure(context.get()), "device", G_TYPE_STRING, "cpu", nullptr);
  gst_element_set_context(pipeline.get(), context.get());
  pipeline.play();
  pipeline.push(make_sequence(make_small_iq(), 1)[0]);
  ASSERT_TRUE(pipeline.pull());
  EXPECT_EQ(get_output_device(pipeline, "a"), "cpu");
}

TEST(Device, AcceptsCapsNamingUnavailableGpu) {
  const auto inputs = make_sequence(make_small_iq(), 2);
  for (const char* element_name : {"sonodemod", "sonodownload"})
    EXPECT_TRUE(are_identical(
        run_chain(
            concat("capssetter caps=\"application/x-ultrasound,device=(string)cuda:99\" ! ", element_name),
            inputs)
            .outputs,
        inputs));
}

}  // namespace
}  // namespace sono::test
