#include "tests/bench/timing.hpp"

#include <gst/app/app.h>

#include <algorithm>
#include <condition_variable>

#include "core/base/error.hpp"
#include "core/base/parallel.hpp"
#include "plugins/base/caps.hpp"
#include "plugins/base/memory.hpp"
#include "tests/support/pipeline.hpp"

namespace sono::bench {
namespace {

using namespace std::chrono_literals;

// `run(repeat_count)` executes the work `repeat_count` times and waits for completion.
double measure_mean_ms(const std::function<void(int)>& run, int repeat_count) {
  const auto start_time = std::chrono::steady_clock::now();
  run(repeat_count);
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start_time).count() /
         repeat_count;
}

double measure_steady_ms(const std::function<void(int)>& run) {
  const double single_run_ms = measure_mean_ms(run, 1);
  if (single_run_ms > 10 * run_ms) return single_run_ms;
  const int repeat_count =
      static_cast<int>(std::clamp(run_ms / single_run_ms, single_run_ms > run_ms ? 1.0 : 6.0, 2000.0));
  // Subtracting a single run from a run of repeat_count + 1 removes the pipeline's fill latency.
  double durations_ms[3];
  for (double& duration_ms : durations_ms) {
    const double total_ms = measure_mean_ms(run, repeat_count + 1) * (repeat_count + 1);
    duration_ms =
        (total_ms - std::min({measure_mean_ms(run, 1), single_run_ms, total_ms / 2})) / repeat_count;
  }
  std::ranges::sort(durations_ms);
  return durations_ms[1];
}

// A playing pipeline that receives the same buffer repeatedly.
class TimedChain {
 public:
  TimedChain(const std::string& chain, const Sample& input)
      : input_(input),
        pipeline_("appsrc name=in format=time ! " + chain +
                  " ! fakesink name=end sync=false async=false enable-last-sample=false"),
        source_(GST_APP_SRC(get_element("in"))) {
    gst_app_src_set_caps(source_, input.caps.get());
    gst_pad_add_probe(GstPtr<GstPad>(gst_element_get_static_pad(get_element("end"), "sink")).get(),
                      GST_PAD_PROBE_TYPE_BUFFER, on_buffer, this, nullptr);
    pipeline_.discard_messages();
    pipeline_.play();
  }

  GstElement* get_element(const char* name) const { return pipeline_.get_element(name); }
  Sample take_last_output() { return std::move(last_output_); }

  // Pushes `buffer_count` buffers, and waits until the last result is complete.
  void run(int buffer_count) {
    std::unique_lock lock(mutex_);
    last_output_ = {};
    expected_count_ += buffer_count;
    lock.unlock();
    for (int i = 0; i < buffer_count; ++i)
      gst_app_src_push_buffer(source_, gst_buffer_ref(input_.buffer.get()));
    lock.lock();
    while (!output_condition_.wait_for(lock, 50ms, [&] { return received_count_ == expected_count_; }))
      if (pipeline_.has_failed()) {
        lock.unlock();
        fail(Fault::settings, test::get_single_error(pipeline_.finish()));
      }
    const auto tensor_buffer = get_tensor_buffer(last_output_.buffer.get());
    if (!queue_) queue_ = tensor_buffer->get_device().make_queue();
    tensor_buffer->begin_read(*queue_);
    queue_->synchronize();
  }

 private:
  static GstPadProbeReturn on_buffer(GstPad* pad, GstPadProbeInfo* info, gpointer data) {
    auto& self = *static_cast<TimedChain*>(data);
    const std::scoped_lock lock(self.mutex_);
    if (++self.received_count_ < self.expected_count_) return GST_PAD_PROBE_OK;
    self.last_output_ = {GstPtr<GstBuffer>(gst_buffer_ref(GST_PAD_PROBE_INFO_BUFFER(info))),
                         GstPtr<GstCaps>(gst_pad_get_current_caps(pad))};
    self.output_condition_.notify_one();
    return GST_PAD_PROBE_OK;
  }

  const Sample& input_;
  std::mutex mutex_;
  std::condition_variable output_condition_;
  Sample last_output_;
  int received_count_ = 0, expected_count_ = 0;
  test::Pipeline pipeline_;  // destroyed before the members that its probe uses
  GstAppSrc* source_;
  std::unique_ptr<Queue> queue_;
};

}  // namespace

double run_ms = 200;

std::vector<test::ComplexDouble> Sample::read(const std::vector<int64_t>& offsets,
                                              int64_t value_count) const {
  const auto tensor_buffer = get_tensor_buffer(buffer.get());
  test::Tensor tensor{parse_caps(caps.get())};
  const size_t element_size = get_element_size(tensor.stream.type);
  tensor.bytes.resize(offsets.size() * value_count * element_size);
  const auto queue = tensor_buffer->get_device().make_queue();
  const auto* source = static_cast<const char*>(tensor_buffer->begin_read(*queue));
  for (size_t i = 0; i < offsets.size(); ++i)
    queue->download(&tensor.bytes[i * value_count * element_size], source + offsets[i] * element_size,
                    value_count * element_size);
  queue->synchronize();
  return tensor.get_values();
}

Sample make_sample(const test::Tensor& tensor, Device& device, MemoryKind memory_kind) {
  const bool is_on_gpu = memory_kind == MemoryKind::device && device.is_gpu();
  auto tensor_buffer = std::make_shared<TensorBuffer>(
      memory_kind == MemoryKind::pageable ? get_cpu_device() : device,
      is_on_gpu ? MemoryLocation::device : MemoryLocation::host, tensor.bytes.size());
  const auto queue = (is_on_gpu ? device : get_cpu_device()).make_queue();
  queue->upload(tensor_buffer->begin_write(*queue), tensor.bytes.data(), tensor.bytes.size());
  queue->synchronize();
  return {wrap_tensor_buffer(std::move(tensor_buffer)), to_caps(tensor.stream, device.get_name(), is_on_gpu)};
}

Timing measure_chain(const std::string& description, const Sample& input, bool measures_steady_state) {
  const MemoryCounters& counters = get_tensor_buffer(input.buffer.get())->get_device().counters;
  const int64_t initial_bytes = counters.allocated_bytes;
  TimedChain chain(description, input);
  const auto run = [&](int buffer_count) { chain.run(buffer_count); };
  Timing timing{.first_ms = measure_mean_ms(run, 1),
                .allocated_bytes = counters.allocated_bytes - initial_bytes};
  if (measures_steady_state) timing.ms = measure_steady_ms(run);
  timing.output = chain.take_last_output();
  return timing;
}

Timing measure_change(const std::string& description, const Sample& input, const PropertyChange& change) {
  TimedChain chain(description + " name=changed", input);
  const auto run_with_value = [&](const std::string& value) {
    return measure_mean_ms(
        [&](int buffer_count) {
          gst_util_set_object_arg(G_OBJECT(chain.get_element("changed")), change.property, value.c_str());
          chain.run(buffer_count);
        },
        1);
  };
  Timing timing{.first_ms = run_with_value(change.old_value)};
  for (int i = 0; i < 5; ++i)
    timing.ms = std::max(timing.ms, run_with_value(i % 2 ? change.old_value : change.new_value));
  timing.output = chain.take_last_output();
  return timing;
}

double measure_queue_ms(Device& device, const std::function<void(Queue&)>& work) {
  const auto queue = device.make_queue();
  return measure_steady_ms([&](int repeat_count) {
    for (int i = 0; i < repeat_count; ++i) work(*queue);
    queue->synchronize();
  });
}

}  // namespace sono::bench
