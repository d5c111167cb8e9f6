// A compute device: the CPU or one GPU. Work is submitted to a Queue; the CPU's queue runs it synchronously.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <typeindex>
#include <vector>

namespace sono {

class Device;

// A synchronisation point in a Queue. An event that was never recorded is complete.
class Event {
 public:
  virtual ~Event() = default;
  virtual void wait() = 0;  // blocks the host; throws if the work failed
  virtual bool is_complete() = 0;
};

// Runs work in submission order. It is not thread-safe. The destructor waits for all submitted work.
class Queue {
 public:
  virtual ~Queue() = default;
  // If `source` is pinned, it must not change until the upload completes. Pageable memory is read before
  // upload() returns.
  virtual void upload(void* destination, const void* source, size_t bytes) = 0;
  virtual void download(void* destination, const void* source, size_t bytes) = 0;
  virtual void copy(void* destination, const void* source, size_t bytes) = 0;
  // Copies `row_count` rows of `row_bytes` each within device memory. The pitches are in bytes.
  virtual void copy_rows(void* destination, size_t destination_pitch, const void* source, size_t source_pitch,
                         size_t row_bytes, size_t row_count) = 0;
  virtual void fill_zero(void* destination, size_t bytes) = 0;
  virtual void record(Event& event) = 0;
  virtual void await(Event& event) = 0;  // makes later work wait for `event`; does not block the host
  virtual void synchronize() = 0;
  virtual void* get_native_handle() = 0;  // the cudaStream_t, or null
};

enum class MemoryLocation { device, host };  // host memory allocated by a GPU device is pinned

// Owns one allocation, aligned to 256 bytes.
class Memory {
 public:
  Memory() = default;
  Memory(void* data, size_t bytes, std::function<void(void*)> deleter)
      : data_(data, std::move(deleter)), bytes_(bytes) {}

  template <class T = void>
  T* data() const {
    return static_cast<T*>(data_.get());
  }
  size_t bytes() const { return bytes_; }

 private:
  std::unique_ptr<void, std::function<void(void*)>> data_;
  size_t bytes_ = 0;
};

// A Job is a plain struct with the constant parameters of an operation; its nested `Args` has the parameters
// that change between runs. Device::make_plan() converts a Job to a Plan, which runs without allocating.
struct PlanBase {
  virtual ~PlanBase() = default;
};
template <class Job>
struct Plan : PlanBase {
  virtual void run(Queue& queue, const typename Job::Args& args) = 0;
};
template <class Job>
using PlanPtr = std::unique_ptr<Plan<Job>>;

// The plan factories of one device type, by job type. Each kernel's source file registers its factory:
//   const bool registered = get_cpu_registry().add<PowerJob, PowerPlan>();
class PlanRegistry {
 public:
  template <class Job, class Implementation>
  bool add() noexcept {
    return add<Job>(
        [](Device& device, const Job& job) { return std::make_unique<Implementation>(device, job); });
  }
  template <class Job, class Factory>
  bool add(Factory factory) noexcept {
    factories_[typeid(Job)] = [factory](Device& device, const void* job) -> std::unique_ptr<PlanBase> {
      return factory(device, *static_cast<const Job*>(job));
    };
    return true;
  }
  std::unique_ptr<PlanBase> make_plan(std::type_index type, Device& device, const void* job) const;
  std::vector<std::string> get_job_names() const;  // returns the mangled type names

 private:
  std::map<std::type_index, std::function<std::unique_ptr<PlanBase>(Device&, const void*)>> factories_;
};

// Totals since the process started. `allocated_bytes` decreases when memory is freed.
struct MemoryCounters {
  std::atomic<int64_t> allocation_count, allocated_bytes, uploaded_bytes, downloaded_bytes;
};

// A Device is thread-safe and is never destroyed.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string get_name() const = 0;  // "cpu" or "cuda:N"
  virtual std::string get_model() const = 0;
  virtual int get_index() const = 0;  // the CUDA ordinal of a GPU; -1 for the CPU
  bool is_gpu() const { return get_index() >= 0; }
  virtual bool has_tensor_cores() const = 0;
  virtual size_t get_free_bytes() = 0;
  virtual std::unique_ptr<Queue> make_queue() = 0;
  virtual std::unique_ptr<Event> make_event() = 0;

  // Throws Fault::memory if `bytes` exceeds get_free_bytes().
  void check_free_memory(size_t bytes);
  Memory allocate(size_t bytes, MemoryLocation location = MemoryLocation::device);
  // Pins caller-owned host memory for the lifetime of the result, so that uploads need no staging copy. The
  // result is empty on a device that does not benefit from pinning.
  virtual Memory pin(void* /*data*/, size_t /*bytes*/) { return {}; }

  // Allocates device memory and copies `data` to it synchronously. Call it when planning, not while
  // streaming.
  Memory upload_table(const void* data, size_t bytes);
  template <class T>
  Memory upload_table(const std::vector<T>& values) {
    return upload_table(values.data(), values.size() * sizeof(T));
  }

  template <class Job>
  PlanPtr<Job> make_plan(const Job& job) {
    return PlanPtr<Job>(
        static_cast<Plan<Job>*>(get_plan_registry().make_plan(typeid(Job), *this, &job).release()));
  }

  MemoryCounters counters;

 protected:
  virtual void* allocate_raw(size_t bytes, MemoryLocation location) = 0;  // returns null if out of memory
  virtual void free_raw(void* data, MemoryLocation location) noexcept = 0;
  virtual const PlanRegistry& get_plan_registry() const = 0;
};

Device& get_cpu_device();
PlanRegistry& get_cpu_registry();

// `name` is "cpu", "cuda" or "cuda:N". Throws an Error with the cause if the device is unusable.
Device& get_device(std::string_view name);

// Like get_device(), but returns null if the device is unusable.
Device* find_device(std::string_view name);

// Returns the first usable GPU, else the CPU. If a GPU is present but unusable, sets `warning` to the cause.
Device& get_default_device(std::string& warning);

// The only entry point of the module libsono-cuda.so. Returns null if `index` is at least the GPU count, and
// throws if the GPU is unusable.
extern "C" Device* sono_cuda_device(int index);

}  // namespace sono
