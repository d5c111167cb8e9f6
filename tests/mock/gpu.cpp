// Two mock GPUs that run the CPU kernels, so that device memory handling can be tested without CUDA.
//
// Work runs synchronously, but two races that are intermittent on a real GPU are deterministic here:
// - copies on different queues that access one allocation, with no event between them, abort the process;
// - a download into pinned memory completes only when the host synchronises with it.
// While SONO_MOCK_FAILS is set, every wait for queued work throws. Opening a third GPU throws.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <mutex>

#include "core/base/error.hpp"
#include "core/base/math.hpp"
#include "core/device/device.hpp"

namespace sono {
namespace {

// Maps each queue ID to the number of its operations that are known to be complete.
struct VectorClock {
  std::map<int, int64_t> steps;

  void merge(const VectorClock& other) {
    for (const auto& [queue, step] : other.steps) steps[queue] = std::max(steps[queue], step);
  }
  bool has_step(int queue, int64_t step) const {
    const auto it = steps.find(queue);
    return it != steps.end() && it->second >= step;
  }
  // Whether every step in `other` is included in this clock or in `host_clock`.
  bool includes_clock(const VectorClock& other, const VectorClock& host_clock) const {
    return std::ranges::all_of(other.steps, [&](const auto& entry) {
      return has_step(entry.first, entry.second) || host_clock.has_step(entry.first, entry.second);
    });
  }
};

struct PendingDownload {
  VectorClock completion;
  void* destination;
  std::vector<char> bytes;
};

struct Allocation {
  size_t bytes = 0;
  MemoryLocation location = MemoryLocation::device;
  VectorClock write_clock, read_clock;
  std::vector<PendingDownload> pending_downloads;

  void complete_downloads(const VectorClock& clock, const VectorClock& host_clock) {
    for (; !pending_downloads.empty() && clock.includes_clock(pending_downloads[0].completion, host_clock);
         pending_downloads.erase(pending_downloads.begin()))
      std::memcpy(pending_downloads[0].destination, pending_downloads[0].bytes.data(),
                  pending_downloads[0].bytes.size());
  }
};

struct MockState {
  std::mutex mutex;
  std::map<const char*, Allocation> allocations;
  VectorClock host_clock;
  int queue_count = 0;

  Allocation* find_allocation(const void* pointer) {
    const auto* byte = static_cast<const char*>(pointer);
    auto it = allocations.upper_bound(byte);
    if (it == allocations.begin()) return nullptr;
    auto& [base_address, allocation] = *--it;
    return byte < base_address + allocation.bytes ? &allocation : nullptr;
  }
  void wait_for(const VectorClock& clock) {
    const std::scoped_lock lock(mutex);
    host_clock.merge(clock);
    for (auto& [base_address, allocation] : allocations)
      allocation.complete_downloads(host_clock, host_clock);
  }
};

MockState& get_state() {
  static auto* const state = new MockState;  // outlives buffers that are freed at exit
  return *state;
}

void check_invariant(bool condition, const char* message) {
  if (condition) return;
  std::cerr << "mock GPU: " << message << '\n';
  std::abort();
}

void wait_and_check(const VectorClock& clock) {
  get_state().wait_for(clock);
  if (!clock.steps.empty() && std::getenv("SONO_MOCK_FAILS"))
    fail(Fault::device, "the GPU failed while running queued work");
}

struct MockEvent final : Event {
  void wait() override { wait_and_check(clock); }
  bool is_complete() override {
    wait();
    return true;
  }
  VectorClock clock;
};

class MockQueue final : public Queue {
 public:
  explicit MockQueue(MemoryCounters& counters) : counters_(counters) {
    const std::scoped_lock lock(get_state().mutex);
    id_ = get_state().queue_count++;
  }
  ~MockQueue() override { get_state().wait_for(clock_); }

  void upload(void* destination, const void* source, size_t bytes) override {
    counters_.uploaded_bytes += static_cast<int64_t>(bytes);
    const auto lock = begin_copy(destination, MemoryLocation::device, source, MemoryLocation::host);
    std::memcpy(destination, source, bytes);
  }
  void download(void* destination, const void* source, size_t bytes) override {
    counters_.downloaded_bytes += static_cast<int64_t>(bytes);
    const auto lock = begin_copy(destination, MemoryLocation::host, source, MemoryLocation::device);
    const auto* source_bytes = static_cast<const char*>(source);
    if (Allocation* pinned_allocation = get_state().find_allocation(destination))
      pinned_allocation->pending_downloads.push_back(
          {get_current_step(), destination, {source_bytes, source_bytes + bytes}});
    else
      std::memcpy(destination, source, bytes);
  }
  void copy(void* destination, const void* source, size_t bytes) override {
    copy_rows(destination, 0, source, 0, bytes, 1);
  }
  void copy_rows(void* destination, size_t destination_pitch, const void* source, size_t source_pitch,
                 size_t bytes, size_t row_count) override {
    const auto lock = begin_copy(destination, MemoryLocation::device, source, MemoryLocation::device);
    for (size_t row = 0; row < row_count; ++row)
      std::memcpy(static_cast<char*>(destination) + row * destination_pitch,
                  static_cast<const char*>(source) + row * source_pitch, bytes);
  }
  void fill_zero(void* destination, size_t bytes) override {
    const auto lock = begin_copy(destination, MemoryLocation::device, nullptr, MemoryLocation::host);
    std::memset(destination, 0, bytes);
  }
  void record(Event& event) override {
    auto* mock_event = dynamic_cast<MockEvent*>(&event);
    check_invariant(mock_event != nullptr, "an event of the CPU was recorded on a GPU's queue");
    const std::scoped_lock lock(get_state().mutex);
    mock_event->clock = clock_;
  }
  void await(Event& event) override {
    const std::scoped_lock lock(get_state().mutex);
    if (const auto* mock_event = dynamic_cast<MockEvent*>(&event)) clock_.merge(mock_event->clock);
  }
  void synchronize() override { wait_and_check(clock_); }
  void* get_native_handle() override { return nullptr; }

 private:
  VectorClock get_current_step() { return {{{id_, clock_.steps[id_]}}}; }

  std::unique_lock<std::mutex> begin_copy(void* destination, MemoryLocation destination_location,
                                          const void* source, MemoryLocation source_location) {
    std::unique_lock lock(get_state().mutex);
    ++clock_.steps[id_];
    if (Allocation* allocation = check_access(source, source_location)) {
      allocation->complete_downloads(clock_, get_state().host_clock);
      allocation->read_clock.merge(get_current_step());
    }
    if (Allocation* allocation = check_access(destination, destination_location)) {
      check_invariant(clock_.includes_clock(allocation->read_clock, get_state().host_clock),
                      "memory is written while another queue may be reading it");
      allocation->write_clock = get_current_step();
    }
    return lock;
  }

  Allocation* check_access(const void* pointer, MemoryLocation location) {
    Allocation* allocation = get_state().find_allocation(pointer);
    check_invariant((allocation ? allocation->location : MemoryLocation::host) == location,
                    "a pointer is in the wrong memory location (host or device)");
    check_invariant(!allocation || clock_.includes_clock(allocation->write_clock, get_state().host_clock),
                    "memory is used while another queue may be writing it");
    return allocation;
  }

  MemoryCounters& counters_;
  int id_;
  VectorClock clock_;
};

class MockGpu final : public Device {
 public:
  explicit MockGpu(int index) : index_(index) {}

  std::string get_name() const override { return concat("cuda:", index_); }
  std::string get_model() const override { return "mock GPU"; }
  int get_index() const override { return index_; }
  bool has_tensor_cores() const override { return false; }
  size_t get_free_bytes() override {
    return kMemoryBytes - std::min<size_t>(kMemoryBytes, counters.allocated_bytes);
  }
  std::unique_ptr<Queue> make_queue() override { return std::make_unique<MockQueue>(counters); }
  std::unique_ptr<Event> make_event() override { return std::make_unique<MockEvent>(); }

 private:
  static constexpr size_t kMemoryBytes = size_t{16} << 30;

  void* allocate_raw(size_t bytes, MemoryLocation location) override {
    if (location == MemoryLocation::device && bytes > get_free_bytes()) return nullptr;
    auto* data = static_cast<char*>(std::aligned_alloc(256, round_up(bytes, size_t{256})));
    const std::scoped_lock lock(get_state().mutex);
    if (data) get_state().allocations[data] = {bytes, location};
    return data;
  }
  void free_raw(void* data, MemoryLocation /*location*/) noexcept override {
    const std::scoped_lock lock(get_state().mutex);
    get_state().allocations.erase(static_cast<char*>(data));
    std::free(data);
  }
  const PlanRegistry& get_plan_registry() const override { return get_cpu_registry(); }

  int index_;
};

}  // namespace

Device* sono_cuda_device(int index) {
  static const std::array<Device*, 2> gpus{new MockGpu(0), new MockGpu(1)};
  if (index == std::ssize(gpus)) fail(Fault::device, "this build has no code for the third mock GPU");
  return index < std::ssize(gpus) ? gpus.at(index) : nullptr;
}

}  // namespace sono
