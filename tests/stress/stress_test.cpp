// Large buffers, memory exhaustion and long runs: full size on a real GPU, reduced on the CPU and the mock
// GPU.
#include <gmock/gmock.h>
#include <gst/app/app.h>
#include <malloc.h>

#include <array>
#include <fstream>
#include <future>

#include "core/base/error.hpp"
#include "plugins/base/caps.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/pipeline.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr size_t kMiB = 1 << 20, kGiB = 1 << 30;
constexpr const char *kAppSource = "appsrc name=in format=time ! ",
                     *kAppSink = " ! appsink name=out sync=false";

class GpuStress : public OnEachDevice {
 protected:
  static bool is_mock_gpu() { return get_device().get_model() == "mock GPU"; }
  static bool is_real_gpu() { return get_device().is_gpu() && !is_mock_gpu(); }
  static int select_size(int full_size, int reduced_size) { return is_real_gpu() ? full_size : reduced_size; }
};
SONO_ON_EACH_DEVICE(GpuStress);

// Allocates all free memory of a GPU, and releases it in chunks of `chunk_bytes`.
class MemoryReservation {
 public:
  MemoryReservation(Device& device, bool is_mock, size_t chunk_bytes)
      : device_(device), chunk_bytes_(chunk_bytes) {
    if (is_mock) {  // the mock derives its free memory from this counter
      device.counters.allocated_bytes += simulated_bytes_ = static_cast<int64_t>(device.get_free_bytes());
      return;
    }
    while (device.get_free_bytes() > 5 * kGiB) allocations_.push_back(device.allocate(kGiB));
    try {
      for (;;) allocations_.push_back(device.allocate(chunk_bytes));
    } catch (const Error& error) {
      EXPECT_EQ(error.get_fault(), Fault::memory) << error.what();
    }
  }
  ~MemoryReservation() { device_.counters.allocated_bytes -= simulated_bytes_; }

  void release_chunk() {
    if (simulated_bytes_ == 0) return allocations_.pop_back();
    simulated_bytes_ -= static_cast<int64_t>(chunk_bytes_);
    device_.counters.allocated_bytes -= static_cast<int64_t>(chunk_bytes_);
  }

 private:
  Device& device_;
  size_t chunk_bytes_;
  std::vector<Memory> allocations_;
  int64_t simulated_bytes_ = 0;
};

PipelineResult play_inputs(Pipeline& pipeline, const std::vector<Tensor>& inputs) {
  pipeline.play();
  for (const Tensor& input : inputs) pipeline.push(input);
  return pipeline.finish();
}

std::vector<ComplexDouble> get_last_values(const Tensor& tensor, int64_t value_count) {
  std::vector<ComplexDouble> values;
  for (int64_t i = tensor.stream.values() - value_count; i < tensor.stream.values(); ++i)
    values.push_back(tensor.at(i));
  return values;
}

// 16 GiB and 2^31 values between stages. The last two frames are amplified so that they dominate the output.
TEST_P(GpuStress, ProcessesImagesLargerThan4GiB) {
  if (is_real_gpu() && get_device().get_free_bytes() < 56 * kGiB) GTEST_SKIP() << "no GPU with 56 GiB free";
  Acquisition acquisition = make_small_iq().acquisition;
  acquisition.elements = make_matrix_probe(4, 4, 3e-4, 3e-4);
  const Stream stream = make_channel_stream(acquisition, DataType::complex64, 200, 64);
  auto values = make_random_values(stream.values(), 1);
  for (ComplexDouble& value : std::span(values).last(2 * stream.get_stride("frame"))) value *= 100;
  const Tensor input = make_tensor(stream, values);

  const int axis_size = select_size(256, 6);
  const std::string das_element = concat("sonodas f-number=0 tx-window=none x=-2:2:", axis_size);
  for (const auto& [kernel, downstream_chain] :
       {std::pair{"auto", "sonopowerdoppler frames=200"},
        {"auto", "sonowallfilter ! sonopowerdoppler direction=towards"},
        {"mma", "sonopowerdoppler"},
        {"frame-inner", "sonobmode per=ensemble"},
        {"direct", "sonocolordoppler"}}) {
    const Tensor full_image =
        run_single_buffer(concat(with_device(das_element), " y=-2:2:", axis_size,
                                 " z=4:7:", select_size(165, 3), " kernel=", kernel, " ! ", downstream_chain),
                          input);
    const Tensor last_row =
        run_single_buffer(concat(das_element, " device=cpu y=2:2:1 z=7:7:1 ! ", downstream_chain), input);
    EXPECT_LT(compute_relative_error(get_last_values(full_image, axis_size), last_row.get_values()), 1e-2)
        << kernel << " ! " << downstream_chain;
  }
}

// 2^31 samples in 4 GiB. Only the last record is nonzero.
TEST_P(GpuStress, ProcessesInputLargerThan4GiB) {
  if (is_real_gpu() && get_device().get_free_bytes() < 56 * kGiB) GTEST_SKIP() << "no GPU with 56 GiB free";
  const int frame_count = select_size(130, 3), channel_count = select_size(256, 8), sample_count = 4096;
  Acquisition acquisition = make_small_rf().acquisition;
  acquisition.elements = make_linear_probe(channel_count, 1e-4);
  acquisition.transmits.assign(select_size(16, 2), {});
  const Stream stream = make_channel_stream(acquisition, DataType::int16, frame_count, sample_count);
  acquisition.transmits.resize(1);
  acquisition.channel_map = {channel_count - 1};
  const Tensor record =
      make_random_tensor(make_channel_stream(acquisition, DataType::int16, 1, sample_count), 1, 1000);
  auto* bytes = static_cast<char*>(g_malloc0(stream.bytes()));
  const GstPtr<GstBuffer> buffer(gst_buffer_new_wrapped(bytes, stream.bytes()));
  std::ranges::copy(record.bytes, bytes + stream.bytes() - record.bytes.size());

  const std::string das_element = "sonodas f-number=0 tx-window=none x=-0.3:0.3:4 z=150:151:16";
  const auto last_frame = run_single_buffer(das_element + " device=cpu", record).get_values();
  std::vector<ComplexDouble> expected(last_frame.size() * frame_count);
  for (size_t voxel = 0; voxel < last_frame.size(); ++voxel)
    expected[(voxel + 1) * frame_count - 1] = last_frame[voxel];
  for (const char* first_element : {"sonodemod", "sonoreorder precision=fp32"}) {
    Pipeline pipeline(concat(kAppSource, with_device(first_element), " ! ", das_element, kAppSink));
    pipeline.play();
    const GstPtr<GstSample> sample(gst_sample_new(buffer.get(), to_caps(stream).get(), nullptr, nullptr));
    gst_app_src_push_sample(GST_APP_SRC(pipeline.get_element("in")), sample.get());
    const PipelineResult result = pipeline.finish();
    ASSERT_THAT(result.errors, IsEmpty());
    EXPECT_LT(compute_relative_error(result.outputs.at(0).get_values(), expected), 2e-3) << first_element;
  }
}

// Memory is released in small chunks, so that each allocation in turn fails.
TEST_P(GpuStress, ReportsOutOfMemoryAndRecovers) {
  if (!get_device().is_gpu()) GTEST_SKIP() << "only GPU memory can be exhausted safely";
  const auto inputs = make_sequence(make_small_rf(), 3);
  const int axis_size = select_size(1024, 32);
  const std::string chain = concat(with_device("sonodas"), " x=-1:1:", axis_size, " z=1:4:", axis_size,
                                   " ! queue ! sonosvd tissue-rank=2 ! sonopowerdoppler");
  const auto expected = run_chain(chain, inputs).outputs;
  ASSERT_EQ(expected.size(), inputs.size());
  const int64_t initial_bytes = get_device().counters.allocated_bytes;
  {
    Pipeline pipeline(kAppSource + chain + kAppSink);
    MemoryReservation reservation(get_device(), is_mock_gpu(), is_real_gpu() ? 24 * kMiB : 6000);
    for (int failure_count = 0;; ++failure_count, reservation.release_chunk()) {
      ASSERT_LT(failure_count, 100);
      const PipelineResult result = play_inputs(pipeline, inputs);
      EXPECT_THAT(result.errors, Each(AllOf(HasSubstr("memory"), HasSubstr("smaller grid"))))
          << failure_count;
      if (!result.errors.empty()) continue;
      EXPECT_GT(failure_count, 3);
      EXPECT_TRUE(are_identical(result.outputs, expected));
      break;
    }
  }
  EXPECT_EQ(get_device().counters.allocated_bytes, initial_bytes);
}

TEST_P(GpuStress, LiveChangeExceedingMemoryReverts) {
  const auto inputs = make_sequence(make_small_iq(), 3);
  const std::string das_element = with_device("sonodas name=das x=-1:1:1000 z=1:4:2");
  if (get_device().get_free_bytes() > 119 * kGiB) GTEST_SKIP() << "the change would fit";
  Pipeline pipeline(kAppSource + das_element + kAppSink);
  pipeline.play();
  pipeline.push(inputs[0]);
  std::vector outputs{pipeline.pull().value()};
  g_object_set(pipeline.get_element("das"), "y", "-1:1:1000000", nullptr);
  const PipelineResult result = play_inputs(pipeline, {inputs[1], inputs[2]});
  EXPECT_THAT(result.warnings, ElementsAre(AllOf(HasSubstr("kept"), HasSubstr("128000000000 bytes"))));
  outputs.insert(outputs.end(), result.outputs.begin(), result.outputs.end());
  EXPECT_TRUE(are_identical(outputs, run_chain(das_element, inputs).outputs));
}

// A real GPU cannot be used again after a kernel has failed.
TEST_P(GpuStress, KernelFailureAndUnsupportedGpuPostErrors) {
  if (!is_mock_gpu()) GTEST_SKIP() << "needs the mock GPU";
  const auto inputs = make_sequence(make_small_iq(), 3);
  const std::string chain = " ! sonosvd ! sonopowerdoppler ! sonorender";
  EXPECT_THAT(get_single_error(run_chain("sonodas device=cuda:2" + chain, inputs)),
              HasSubstr("has no code for"));
  Pipeline pipeline(concat(kAppSource, with_device("sonodas"), chain, " ! appsink name=pictures sync=false"));
  pipeline.play();
  pipeline.push(inputs[0]);
  ASSERT_TRUE(pipeline.pull("pictures"));
  g_setenv("SONO_MOCK_FAILS", "1", TRUE);
  pipeline.push(inputs[1]);
  pipeline.push(inputs[2]);
  try {
    EXPECT_FALSE(pipeline.pull("pictures"));
  } catch (const Error& error) {  // a buffer may be pushed before its kernel fails
    EXPECT_THAT(error.what(), HasSubstr("could not be mapped"));
  }
  const PipelineResult result = pipeline.finish();
  g_unsetenv("SONO_MOCK_FAILS");
  EXPECT_THAT(result.errors, AllOf(testing::Not(IsEmpty()), Each(HasSubstr("the GPU failed"))));
}

TEST_P(GpuStress, ConcurrentPipelinesMatchSeparateRuns) {
  const char* const downstream_chains[] = {
      "sonosvd ! queue ! sonopowerdoppler", "sonosvd gram=fp32-deflated ! sonobmode per=ensemble",
      "sonowallfilter mode=butterworth ! queue ! sonocolordoppler",
      "sonoensemble size=12 hop=12 ! sonosvd blocks-z=2 ! sonopowerdoppler ! sonorender"};
  const auto run_pipeline = [&](int pipeline_index) {
    Stream stream = pipeline_index % 2 == 0 ? make_small_rf(pipeline_index) : make_small_iq(pipeline_index);
    stream = make_channel_stream(stream.acquisition, stream.type, select_size(24 + 40 * pipeline_index, 8),
                                 stream.size("sample"));
    const int axis_size = select_size(160, 8) + pipeline_index;
    const PipelineResult result =
        run_chain(concat(with_device("sonoreorder"), " ! queue ! sonodas x=-1:1:", axis_size,
                         " z=1:4:", axis_size, " ! ", downstream_chains[pipeline_index]),
                  make_sequence(stream, select_size(40, 6)));
    EXPECT_THAT(result.errors, IsEmpty());
    return result.outputs;
  };
  std::vector<std::future<std::vector<Tensor>>> futures;
  futures.reserve(4);
  for (int pipeline_index = 0; pipeline_index < 4; ++pipeline_index)
    futures.push_back(std::async(std::launch::async, run_pipeline, pipeline_index));
  for (const auto& future : futures) future.wait();
  for (int pipeline_index = 0; pipeline_index < 4; ++pipeline_index) {
    const auto concurrent_outputs = futures[pipeline_index].get();
    EXPECT_GE(concurrent_outputs.size(), 4U);
    EXPECT_TRUE(are_identical(concurrent_outputs, run_pipeline(pipeline_index)))
        << downstream_chains[pipeline_index];
  }
}

TEST_P(GpuStress, LongRunHasConstantMemoryUse) {
  const int ensemble_count = select_size(100'000, 1000);
  const auto acquisition_path = make_temp_directory() / "scanner.json";
  std::ofstream(acquisition_path) << to_json(make_small_iq().acquisition);
  const char* const queue_link = " ! queue max-size-buffers=1 ! ";
  Pipeline pipeline(concat("sonotestsrc device=cpu cache=2 ensemble-size=6 samples=32 targets=0,0,2 noise=1",
                           " acquisition=", acquisition_path, " num-buffers=", ensemble_count + 20, " ! ",
                           with_device("sonodas x=-1:1:8 z=1:3:8"), queue_link, "sonosvd tissue-rank=1",
                           queue_link,
                           "sonopowerdoppler ! sonorender gain-time=0 ! video/x-raw,width=16,height=16",
                           kAppSink, " max-buffers=1 enable-last-sample=false"));
  pipeline.discard_messages();
  pipeline.play();
  const std::array expected{pipeline.pull().value().bytes, pipeline.pull().value().bytes};
  struct MemoryUsage {
    int64_t allocation_count = get_device().counters.allocation_count;
    size_t free_bytes = get_device().get_free_bytes(), heap_bytes = mallinfo2().uordblks + mallinfo2().hblkhd;
  };
  MemoryUsage baseline_usage;
  for (int i = 2; i < ensemble_count; ++i) {
    ASSERT_TRUE(pipeline.pull().value().bytes == expected.at(i % 2)) << i;
    if (i == ensemble_count / 10) baseline_usage = {};
  }
  const MemoryUsage final_usage;
  EXPECT_EQ(final_usage.allocation_count, baseline_usage.allocation_count);
  EXPECT_GE(final_usage.free_bytes, baseline_usage.free_bytes);
  // At full size, 24 bytes per ensemble is less than the smallest heap allocation.
  EXPECT_LT(final_usage.heap_bytes, baseline_usage.heap_bytes + 24 * std::max(ensemble_count, 10'000));
  EXPECT_THAT(pipeline.finish().errors, IsEmpty());
}

}  // namespace
}  // namespace sono::test
