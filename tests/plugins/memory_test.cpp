// The allocator and the pools.
#include "plugins/base/memory.hpp"

#include <gmock/gmock.h>

#include <future>

#include "plugins/base/caps.hpp"
#include "plugins/base/pool.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/harness.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

class BaseMemory : public OnEachDevice {
 protected:
  static GstPtr<GstBuffer> make_buffer(const std::string& text) {
    auto buffer =
        wrap_tensor_buffer(std::make_shared<TensorBuffer>(get_device(), MemoryLocation::device, text.size()));
    gst_buffer_fill(buffer.get(), 0, text.data(), text.size());
    return buffer;
  }
  static std::string read_text(const GstPtr<GstBuffer>& buffer) {
    const MappedBuffer mapped_buffer(buffer.get(), GST_MAP_READ);
    return {static_cast<const char*>(mapped_buffer.data()), mapped_buffer.bytes()};
  }
  // Acquires every buffer that `pool` can provide without blocking.
  static std::vector<GstPtr<GstBuffer>> acquire_all_buffers(GstBufferPool* pool) {
    std::vector<GstPtr<GstBuffer>> buffers;
    GstBufferPoolAcquireParams params{.flags = GST_BUFFER_POOL_ACQUIRE_FLAG_DONTWAIT};
    for (GstBuffer* buffer = nullptr; gst_buffer_pool_acquire_buffer(pool, &buffer, &params) == GST_FLOW_OK;)
      buffers.emplace_back(buffer);
    return buffers;
  }

  Harness owner_{"identity"};
};
SONO_ON_EACH_DEVICE(BaseMemory);

TEST_P(BaseMemory, SharesRegionWithoutAllocating) {
  const auto full_buffer = make_buffer("ultrasound");
  const int64_t initial_allocation_count = get_device().counters.allocation_count;
  const GstPtr<GstBuffer> region(gst_buffer_copy_region(full_buffer.get(), GST_BUFFER_COPY_MEMORY, 3, 6));
  const GstPtr<GstBuffer> nested_region(gst_buffer_copy_region(region.get(), GST_BUFFER_COPY_MEMORY, 2, 3));
  EXPECT_EQ(read_text(region), "rasoun");
  EXPECT_EQ(read_text(nested_region), "sou");
  EXPECT_EQ(get_tensor_buffer(region.get()), nullptr);
  EXPECT_EQ(get_device().counters.allocation_count, initial_allocation_count);
}

TEST_P(BaseMemory, CopiesWithoutDownload) {
  const auto full_buffer = make_buffer("ultrasound");
  const int64_t initial_bytes = get_device().counters.downloaded_bytes;
  const auto deep_copy_flags = static_cast<GstBufferCopyFlags>(GST_BUFFER_COPY_MEMORY | GST_BUFFER_COPY_DEEP);
  const GstPtr<GstBuffer> copied_buffer(gst_buffer_copy_region(full_buffer.get(), deep_copy_flags, 5, 4));
  EXPECT_EQ(get_device().counters.downloaded_bytes, initial_bytes);
  EXPECT_EQ(gst_memory_is_type(gst_buffer_peek_memory(copied_buffer.get(), 0), kDeviceMemoryType),
            get_device().is_gpu());
  EXPECT_EQ(read_text(copied_buffer), "soun");
}

TEST_P(BaseMemory, FillsNewBufferWithoutDownload) {
  const int64_t initial_bytes = get_device().counters.downloaded_bytes;
  const auto buffer = make_buffer("ultrasound");
  EXPECT_EQ(get_device().counters.downloaded_bytes, initial_bytes);
  EXPECT_EQ(read_text(GstPtr<GstBuffer>(gst_buffer_copy_deep(buffer.get()))), "ultrasound");
}

TEST_P(BaseMemory, CopiesOnWrite) {
  const auto original_buffer = make_buffer("ultrasound");
  const GstPtr<GstBuffer> modified_buffer(gst_buffer_copy(original_buffer.get()));
  std::memcpy(MappedBuffer(modified_buffer.get(), GST_MAP_READWRITE).data(), "infra", 5);
  EXPECT_EQ(read_text(GstPtr<GstBuffer>(gst_buffer_copy_deep(modified_buffer.get()))), "infrasound");
  EXPECT_EQ(read_text(GstPtr<GstBuffer>(gst_buffer_copy_deep(original_buffer.get()))), "ultrasound");
}

TEST_P(BaseMemory, PoolPreallocatesAndGrowsToBudget) {
  const int64_t initial_bytes = get_device().counters.allocated_bytes;
  const auto pool =
      make_active_pool(owner_.get_element(), {&get_device(), MemoryLocation::device, 1000, 2, 7999});
  EXPECT_EQ(get_device().counters.allocated_bytes - initial_bytes, 5000);
  EXPECT_EQ(acquire_all_buffers(pool.get()).size(), 7U);
  EXPECT_EQ(acquire_all_buffers(pool.get()).size(), 7U);
  EXPECT_EQ(get_device().counters.allocated_bytes - initial_bytes, 7000);
}

TEST_P(BaseMemory, ReleasedPoolRetainsOnlyOutstandingBuffers) {
  const int64_t initial_bytes = get_device().counters.allocated_bytes;
  auto pool = make_active_pool(owner_.get_element(), {&get_device(), MemoryLocation::device, 1000});
  auto buffer = acquire_buffer(pool.get());
  release_pool(std::move(pool));
  EXPECT_EQ(get_device().counters.allocated_bytes - initial_bytes, 1000);
  buffer.reset();
  EXPECT_EQ(get_device().counters.allocated_bytes, initial_bytes);
}

TEST_P(BaseMemory, RecyclesBuffersLargerThan4GiB) {
  constexpr size_t kBufferBytes = (size_t{4} << 30) + 4096;
  if (get_device().get_free_bytes() < kBufferBytes) GTEST_SKIP() << "not enough memory";
  const auto pool =
      make_active_pool(owner_.get_element(), {&get_device(), MemoryLocation::device, kBufferBytes});
  for (int iteration = 0; iteration < 5; ++iteration) {
    const auto buffer = acquire_buffer(pool.get());
    EXPECT_EQ(gst_buffer_get_size(buffer.get()), kBufferBytes);
    gst_buffer_set_size(buffer.get(), 10);
  }
}

TEST_P(BaseMemory, ProposesLazilyAllocatedHostPool) {
  Harness harness(with_device("sonodemod"));
  const Tensor input = make_sequence(make_small_iq(), 1)[0];
  ASSERT_EQ(harness.push(input), GST_FLOW_OK);
  const GstPtr<GstQuery> query(gst_query_new_allocation(to_caps(input.stream).get(), TRUE));
  ASSERT_TRUE(gst_pad_peer_query(harness.get()->srcpad, query.get()));
  GstBufferPool* proposed_pool = nullptr;
  gst_query_parse_nth_allocation_pool(query.get(), 0, &proposed_pool, nullptr, nullptr, nullptr);
  const GstPtr<GstBufferPool> pool(proposed_pool);
  const int64_t initial_allocation_count = get_device().counters.allocation_count;
  ASSERT_TRUE(gst_buffer_pool_set_active(proposed_pool, TRUE));
  EXPECT_EQ(get_device().counters.allocation_count, initial_allocation_count);

  auto buffer = acquire_buffer(proposed_pool);
  EXPECT_TRUE(get_tensor_buffer(buffer.get())->is_on_host());
  EXPECT_EQ(&get_tensor_buffer(buffer.get())->get_device(),
            &get_device());  // GPU-owned host memory is pinned
  EXPECT_EQ(gst_buffer_fill(buffer.get(), 0, input.bytes.data(), input.bytes.size()), input.bytes.size());
  ASSERT_EQ(gst_harness_push(harness.get(), buffer.release()), GST_FLOW_OK);
  EXPECT_EQ(harness.finish().at(1).bytes, input.bytes);
}

TEST(Pool, WarnsAfterTwoSecondsExhaustedWithoutDropping) {
  const auto inputs = make_sequence(make_small_iq(), 5);
  Harness harness("sonodemod device=cpu pool-budget=0");
  harness.retain_buffers();
  const auto start_time = std::chrono::steady_clock::now();
  auto push_future = std::async(std::launch::async, [&] { return harness.push_all(inputs); });
  std::vector<std::string> warnings;
  while (warnings.empty() && std::chrono::steady_clock::now() - start_time < 30s &&
         push_future.wait_for(10ms) == std::future_status::timeout)
    warnings = harness.take_messages(GST_MESSAGE_WARNING);
  EXPECT_GE(std::chrono::steady_clock::now() - start_time, 2s);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("pool-budget")));
  EXPECT_EQ(harness.get_retained_count(), 3U);
  harness.release_buffers();
  EXPECT_TRUE(push_future.get());
  EXPECT_TRUE(are_identical(harness.finish(), inputs));
}

}  // namespace
}  // namespace sono::test
