// The CPU as a Device.
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "core/base/error.hpp"
#include "core/base/math.hpp"
#include "core/base/parallel.hpp"
#include "core/device/cpu_targets.hpp"
#include "core/device/device.hpp"
#include "core/device/host_resources.hpp"

// Must be included after cpu_targets.hpp.
#include <hwy/targets.h>

namespace sono {
namespace {

struct CpuEvent final : Event {
  void wait() override {}
  bool is_complete() override { return true; }
};

struct CpuQueue final : Queue {
  void upload(void* destination, const void* source, size_t bytes) override {
    copy(destination, source, bytes);
  }
  void download(void* destination, const void* source, size_t bytes) override {
    copy(destination, source, bytes);
  }
  void copy(void* destination, const void* source, size_t bytes) override {
    parallel_copy(destination, source, bytes);
  }
  void copy_rows(void* destination, size_t destination_pitch, const void* source, size_t source_pitch,
                 size_t row_bytes, size_t row_count) override {
    const int64_t grain = 1 + (1 << 18) / static_cast<int64_t>(row_bytes + 1);
    parallel_for(static_cast<int64_t>(row_count), grain, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row)
        std::memcpy(static_cast<char*>(destination) + row * destination_pitch,
                    static_cast<const char*>(source) + row * source_pitch, row_bytes);
    });
  }
  void fill_zero(void* destination, size_t bytes) override { std::memset(destination, 0, bytes); }
  void record(Event& /*event*/) override {}
  void await(Event& event) override { event.wait(); }
  void synchronize() override {}
  void* get_native_handle() override { return nullptr; }
};

class CpuDevice final : public Device {
 public:
  std::string get_name() const override { return "cpu"; }
  std::string get_model() const override {
    const auto targets = hwy::SupportedTargets() & HWY_TARGETS;
    return concat(get_thread_count(), " threads, ", hwy::TargetName(targets & -targets));
  }
  int get_index() const override { return -1; }
  bool has_tensor_cores() const override { return false; }
  size_t get_free_bytes() override { return get_host_free_bytes(); }
  std::unique_ptr<Queue> make_queue() override { return std::make_unique<CpuQueue>(); }
  std::unique_ptr<Event> make_event() override { return std::make_unique<CpuEvent>(); }

 private:
  void* allocate_raw(size_t bytes, MemoryLocation /*location*/) override {
    constexpr size_t kHugePageBytes = 2 << 20;
    const size_t alignment = bytes >= kHugePageBytes ? kHugePageBytes : 256;
    void* data = std::aligned_alloc(alignment, round_up(bytes, alignment));
    if (data && alignment == kHugePageBytes) madvise(data, bytes, MADV_HUGEPAGE);
    return data;
  }
  void free_raw(void* data, MemoryLocation /*location*/) noexcept override { std::free(data); }
  const PlanRegistry& get_plan_registry() const override { return get_cpu_registry(); }
};

}  // namespace

PlanRegistry& get_cpu_registry() {
  static PlanRegistry registry;
  return registry;
}

Device& get_cpu_device() {
  static auto* const device = new CpuDevice;  // outlives buffers that are freed at exit
  return *device;
}

}  // namespace sono
