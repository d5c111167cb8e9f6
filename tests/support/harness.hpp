// A GstHarness around one element, with a private bus. By default it copies outputs and releases the buffers.
#pragma once

#include <gst/check/gstharness.h>

#include <condition_variable>

#include "tests/support/pipeline.hpp"

namespace sono::test {

class Harness {
 public:
  explicit Harness(const std::string& description);
  ~Harness();

  GstElement* get_element() const { return harness_->element; }
  GstHarness* get() const { return harness_; }

  // Sends caps and segment events first, if they are pending.
  GstFlowReturn push(const Tensor& tensor);
  bool push_all(const std::vector<Tensor>& tensors);
  // Returns the first flow result other than GST_FLOW_OK, if any.
  GstFlowReturn push_until_failure(const std::vector<Tensor>& tensors);
  bool send_event(GstEvent* event) { return gst_harness_push_event(harness_, event); }
  void flush_start() { send_event(gst_event_new_flush_start()); }
  void flush_stop();
  void restart(GstState intermediate_state);

  // Sends EOS, or waits for a source's EOS. Returns the outputs since the last call.
  std::vector<Tensor> finish();
  std::vector<Tensor> take_outputs();
  std::vector<GstEventType> get_events();                       // output events, in order
  std::vector<std::string> take_messages(GstMessageType type);  // errors or warnings since the last call

  // Holds a reference to each output buffer, so that it cannot return to its pool until release_buffers().
  void retain_buffers() { is_retaining_ = true; }
  size_t get_retained_count();
  void release_buffers();

  // Counts the elements, pools, buffers, memories, caps and events tracked by any harness and not yet freed.
  static int get_live_object_count();

 private:
  static GstPadProbeReturn on_output(GstPad* pad, GstPadProbeInfo* info, gpointer self);

  GstPtr<GstBus> bus_;
  GstHarness* harness_ = nullptr;
  std::optional<Stream> stream_;
  bool needs_segment_ = true;
  std::atomic<bool> is_retaining_ = false;

  std::mutex mutex_;
  std::condition_variable output_condition_;
  std::vector<Tensor> outputs_;
  std::vector<GstEventType> events_;
  std::vector<GstPtr<GstBuffer>> retained_buffers_;
  std::vector<std::pair<GstMessageType, std::string>> messages_;
};

}  // namespace sono::test
