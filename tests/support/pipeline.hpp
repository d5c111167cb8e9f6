// Runs gst-launch descriptions as an application would, and collects outputs and bus messages.
#pragma once

#include <atomic>
#include <chrono>
#include <filesystem>
#include <mutex>
#include <optional>

#include "plugins/base/glib.hpp"
#include "tests/support/tensor.hpp"

namespace sono::test {

// Video frames are returned as Kind::picture, with axes row, column, colour.
Tensor to_tensor(GstBuffer* buffer, const GstCaps* caps);
GstPtr<GstBuffer> to_buffer(const Tensor& tensor);

struct PipelineResult {
  std::vector<Tensor> outputs;
  std::vector<std::string> errors;  // excludes a source's follow-up "Internal data stream error"
  std::vector<std::string> warnings;
  std::vector<GstPtr<GstStructure>> messages;  // element messages
};

// The description may contain `appsrc name=in format=time` and appsinks. The default appsink is `out`.
class Pipeline {
 public:
  explicit Pipeline(const std::string& description);
  ~Pipeline();

  GstElement* get() const { return pipeline_.get(); }
  GstElement* get_element(const char* name) const;  // borrowed
  bool has_failed() const { return has_failed_; }
  bool has_ended() const { return has_ended_; }
  void discard_messages() { collects_messages_ = false; }  // for long runs; call before play()
  void play();
  // Waits until a state change or a flushing seek is complete.
  bool wait_for_state() const;
  bool set_state_and_wait(GstState state) const;
  // Pushes to `in`, with the tensor's caps and timing.
  void push(const Tensor& tensor);
  // Returns nullopt at EOS, after an error or on timeout.
  std::optional<Tensor> pull(const char* sink_name = "out");
  // Sends EOS to `in`, and waits for EOS or an error. Throws after SONO_TEST_TIMEOUT seconds.
  PipelineResult finish();
  void end_input() const;
  // Sets the state to NULL without draining, and returns the messages collected so far.
  PipelineResult stop();

  using Probe = std::function<GstPadProbeReturn(GstPadProbeInfo*)>;
  gulong add_probe(const char* element_name, const char* pad_name, GstPadProbeType type, Probe probe) const;
  // Appends a copy of each buffer that leaves the element to `tensors`, on the streaming thread.
  void capture_buffers(const char* element_name, std::vector<Tensor>& tensors) const;
  // After `buffer_count` buffers, the element's sink pad returns GST_FLOW_ERROR and posts no error.
  void return_flow_error(const char* element_name, int buffer_count) const;

 private:
  static GstBusSyncReply on_message(GstBus* bus, GstMessage* message, gpointer self);

  GstPtr<GstElement> pipeline_;
  std::mutex mutex_;
  PipelineResult result_;
  bool collects_messages_ = true;
  std::atomic<bool> has_failed_ = false, has_ended_ = false;
};

// Polls `condition` until it is true. Returns false after `timeout`, which defaults to SONO_TEST_TIMEOUT.
bool wait_until(const std::function<bool()>& condition,
                std::optional<std::chrono::milliseconds> timeout = {});
// Writes `tensors` to a .sono file in a new temporary directory, and returns its path.
std::filesystem::path record_tensors(const std::vector<Tensor>& tensors,
                                     const std::string& name = "scan.sono");

// Runs appsrc ! `chain` ! appsink.
PipelineResult run_chain(const std::string& chain, const std::vector<Tensor>& inputs);
// Runs `chain` on `input`. Throws on an error, or unless there is exactly one output.
Tensor run_single_buffer(const std::string& chain, const Tensor& input);
// Runs `description` ! appsink.
PipelineResult run_source(const std::string& description);
// Returns the error in `result`. Throws unless there is exactly one.
std::string get_single_error(const PipelineResult& result);
// Returns the array of doubles in `field` of an element message.
std::vector<double> get_array_field(const GstPtr<GstStructure>& message, const char* field);

}  // namespace sono::test
