// The C API in gstsono.h. The Python tests cover gstsono-run.h and external CUDA streams.
#include <gmock/gmock.h>
#include <gst/app/app.h>
#include <gstsono.h>

#include "core/device/tensor_pool.hpp"
#include "plugins/base/caps.hpp"
#include "plugins/base/memory.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/pipeline.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using DlpackPtr = std::unique_ptr<DLManagedTensor, void (*)(DLManagedTensor*)>;

DlpackPtr export_sample(GstSample* sample, GstSonoPlace location) {
  return {gst_sono_to_dlpack(sample, location, nullptr, nullptr),
          [](auto* tensor) { tensor->deleter(tensor); }};
}

std::vector<char> read_bytes(GstSample* sample) {
  const DlpackPtr host_tensor = export_sample(sample, GST_SONO_ON_HOST);
  const auto* data = static_cast<const char*>(host_tensor->dl_tensor.data);
  return {data, data + gst_buffer_get_size(gst_sample_get_buffer(sample))};
}

void* get_data_pointer(GstSample* sample) { return export_sample(sample, GST_SONO_IN_PLACE)->dl_tensor.data; }

// An application-owned DLPack tensor on `device`, at `offset` bytes into its allocation.
struct ExternalTensor {
  ExternalTensor(Device& device, const Tensor& tensor, size_t offset = 0) : caps(to_caps(tensor.stream)) {
    std::vector<char> padded_bytes(offset);
    padded_bytes.insert(padded_bytes.end(), tensor.bytes.begin(), tensor.bytes.end());
    memory = device.upload_table(padded_bytes);
    for (const Axis& axis : tensor.stream.axes) shape.push_back(axis.size);
    const DLDevice dl_device{device.is_gpu() ? kDLCUDA : kDLCPU, 0};
    managed_tensor = {
        {memory.data(), dl_device, 4, {kDLComplex, 64, 1}, shape.data(), nullptr, offset},
        this,
        [](DLManagedTensor* self) { ++static_cast<ExternalTensor*>(self->manager_ctx)->release_count; }};
  }

  GstPtr<GstSample> wrap() {
    return GstPtr<GstSample>(gst_sono_from_dlpack(&managed_tensor, caps.get(), nullptr, nullptr));
  }
  std::string wrap_expecting_error() {
    GError* error = nullptr;
    EXPECT_EQ(gst_sono_from_dlpack(&managed_tensor, caps.get(), nullptr, &error), nullptr);
    return error ? GstPtr<GError>(error)->message : "";
  }

  GstPtr<GstCaps> caps;
  Memory memory;
  std::vector<int64_t> shape;
  DLManagedTensor managed_tensor{};
  std::atomic<int> release_count = 0;
};

class BaseApi : public OnEachDevice {
 protected:
  const Tensor input_ = make_random_tensor(make_small_beamformed(), 1);
};
SONO_ON_EACH_DEVICE(BaseApi);

TEST_P(BaseApi, ProcessesWrappedTensorWithoutTransfer) {
  const Tensor expected = run_single_buffer(with_device("sonopowerdoppler"), input_);
  ExternalTensor external_tensor(get_device(), input_);
  const MemoryCounters& counters = get_device().counters;
  const int64_t transferred_bytes = counters.uploaded_bytes + counters.downloaded_bytes;
  {
    Pipeline pipeline("appsrc name=in format=time ! " + with_device("sonopowerdoppler") +
                      " ! appsink name=out");
    pipeline.play();
    gst_app_src_push_sample(GST_APP_SRC(pipeline.get_element("in")), external_tensor.wrap().get());
    const GstPtr<GstSample> output(
        gst_app_sink_try_pull_sample(GST_APP_SINK(pipeline.get_element("out")), 30 * GST_SECOND));
    ASSERT_TRUE(output);
    const DlpackPtr map = export_sample(output.get(), GST_SONO_IN_PLACE);
    EXPECT_EQ(map->dl_tensor.device.device_type, get_device().is_gpu() ? kDLCUDA : kDLCPU);
    EXPECT_THAT(std::span(map->dl_tensor.shape, map->dl_tensor.ndim), ElementsAre(12, 1, 9));
    EXPECT_EQ(counters.uploaded_bytes + counters.downloaded_bytes, transferred_bytes);
    EXPECT_EQ(read_bytes(output.get()), expected.bytes);
  }
  EXPECT_EQ(external_tensor.release_count, 1);
}

TEST_P(BaseApi, CopiesOnlyUnalignedDeviceMemory) {
  for (const size_t offset : {256, 8}) {
    ExternalTensor external_tensor(get_device(), input_, offset);
    const auto sample = external_tensor.wrap();
    EXPECT_EQ(get_data_pointer(sample.get()) == external_tensor.memory.data<char>() + offset,
              offset == 256 || !get_device().is_gpu());
    EXPECT_EQ(read_bytes(sample.get()), input_.bytes);
  }
}

TEST_P(BaseApi, RejectsAndReleasesMismatchedTensor) {
  ExternalTensor external_tensor(get_device(), input_);
  DLTensor& tensor = external_tensor.managed_tensor.dl_tensor;
  int64_t strides[] = {1, 12, 12, 108};
  tensor.strides = strides;
  EXPECT_THAT(external_tensor.wrap_expecting_error(), HasSubstr("not contiguous"));
  tensor.strides = nullptr;
  tensor.device.device_type = kDLMetal;
  EXPECT_THAT(external_tensor.wrap_expecting_error(), HasSubstr("move it to the CPU or a CUDA GPU"));
  tensor.dtype = {kDLFloat, 64, 1};
  EXPECT_THAT(external_tensor.wrap_expecting_error(),
              HasSubstr("float64 (12, 1, 9, 8), but its stream is described as complex64"));
  external_tensor.caps.reset();
  EXPECT_THAT(external_tensor.wrap_expecting_error(), HasSubstr("caps are missing"));
  EXPECT_EQ(external_tensor.release_count, 4);
}

TEST_P(BaseApi, KeepCopiesOnlySharedBuffers) {
  const auto pool =
      std::make_shared<TensorPool>(get_device(), MemoryLocation::device, input_.bytes.size(), 0, 0);
  const auto acquire_sample = [&] {
    const auto buffer = wrap_tensor_buffer(pool->acquire({}));
    gst_buffer_fill(buffer.get(), 0, input_.bytes.data(), input_.bytes.size());
    return gst_sample_new(buffer.get(), to_caps(input_.stream).get(), nullptr, nullptr);
  };
  std::vector<GstPtr<GstSample>> retained_samples;
  while (retained_samples.size() < 3 * pool->get_capacity()) {
    GstSample* sample = acquire_sample();
    const GstPtr<GstSample> other_owner(retained_samples.size() % 2 ? gst_sample_ref(sample) : nullptr);
    void* original_pointer = get_data_pointer(sample);
    retained_samples.emplace_back(gst_sono_keep(sample, nullptr));
    EXPECT_EQ(get_data_pointer(retained_samples.back().get()) == original_pointer, !other_owner);
    EXPECT_EQ(read_bytes(retained_samples.back().get()), input_.bytes);
  }
  const int64_t allocated_bytes = get_device().counters.allocated_bytes;
  retained_samples.clear();
  EXPECT_LE(get_device().counters.allocated_bytes, allocated_bytes - 6 * std::ssize(input_.bytes))
      << "the pool exceeded its budget";
}

TEST(Api, ConvertsBetweenCapsAndDescriptions) {
  const GstPtr<gchar> text(gst_sono_caps_to_json(to_caps(make_small_rf()).get(), nullptr));
  EXPECT_EQ(parse_caps(GstPtr<GstCaps>(gst_sono_caps_from_json(text.get(), nullptr)).get()), make_small_rf());
  GError* error = nullptr;
  EXPECT_EQ(gst_sono_caps_from_json(R"({"knd": "power"})", &error), nullptr);
  ASSERT_TRUE(error);
  EXPECT_THAT(GstPtr<GError>(error)->message, HasSubstr("knd"));
}

}  // namespace
}  // namespace sono::test
