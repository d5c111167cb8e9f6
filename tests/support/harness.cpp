#include "tests/support/harness.hpp"

#include <algorithm>
#include <utility>

#include "plugins/base/caps.hpp"

namespace sono::test {
namespace {

std::atomic<int> live_object_count = 0;

void track_object(gpointer object) {
  ++live_object_count;
  g_object_weak_ref(G_OBJECT(object), [](gpointer, GObject*) { --live_object_count; }, nullptr);
}

template <class T>
T* track_mini_object(T* mini_object) {
  ++live_object_count;
  gst_mini_object_weak_ref(
      GST_MINI_OBJECT(mini_object), [](gpointer, GstMiniObject*) { --live_object_count; }, nullptr);
  return mini_object;
}

GstPtr<GstPad> get_static_pad(GstElement* element, const char* name) {
  return GstPtr<GstPad>(gst_element_get_static_pad(element, name));
}

}  // namespace

Harness::Harness(const std::string& description) : bus_(gst_bus_new()) {
  GError* error = nullptr;
  GstElement* parsed_element =
      gst_parse_launch_full(description.c_str(), nullptr, GST_PARSE_FLAG_FATAL_ERRORS, &error);
  if (error) throw std::runtime_error(description + ": " + GstPtr<GError>(error)->message);
  const GstPtr<GstElement> element(GST_ELEMENT(gst_object_ref_sink(parsed_element)));
  track_object(element.get());
  gst_element_set_bus(element.get(), bus_.get());
  const auto sink_pad = get_static_pad(element.get(), "sink"), src_pad = get_static_pad(element.get(), "src");
  if (src_pad) gst_pad_add_probe(src_pad.get(), GST_PAD_PROBE_TYPE_DATA_DOWNSTREAM, on_output, this, nullptr);
  harness_ =
      gst_harness_new_with_element(element.get(), sink_pad ? "sink" : nullptr, src_pad ? "src" : nullptr);
  gst_harness_set_drop_buffers(harness_, TRUE);
  if (!sink_pad) gst_element_set_state(element.get(), GST_STATE_PLAYING);
}

Harness::~Harness() {
  release_buffers();
  gst_harness_teardown(harness_);
  gst_bus_set_flushing(bus_.get(), TRUE);
}

GstPadProbeReturn Harness::on_output(GstPad* pad, GstPadProbeInfo* info, gpointer data) {
  auto& self = *static_cast<Harness*>(data);
  const std::scoped_lock lock(self.mutex_);
  if (GST_IS_EVENT(track_mini_object(info->data))) {
    self.events_.push_back(GST_EVENT_TYPE(info->data));
  } else {
    GstBuffer* buffer = GST_BUFFER(info->data);
    if (buffer->pool) track_object(buffer->pool);
    track_mini_object(gst_buffer_peek_memory(buffer, 0));
    self.outputs_.push_back(
        to_tensor(buffer, GstPtr<GstCaps>(track_mini_object(gst_pad_get_current_caps(pad))).get()));
    if (self.is_retaining_) self.retained_buffers_.emplace_back(gst_buffer_ref(buffer));
  }
  self.output_condition_.notify_all();
  return GST_PAD_PROBE_OK;
}

GstFlowReturn Harness::push(const Tensor& tensor) {
  if (stream_ != tensor.stream)
    send_event(track_mini_object(gst_event_new_caps(track_mini_object(to_caps(tensor.stream).get()))));
  stream_ = tensor.stream;
  if (std::exchange(needs_segment_, false)) {
    GstSegment segment;
    gst_segment_init(&segment, GST_FORMAT_TIME);
    send_event(track_mini_object(gst_event_new_segment(&segment)));
  }
  return gst_harness_push(harness_, track_mini_object(to_buffer(tensor).release()));
}

bool Harness::push_all(const std::vector<Tensor>& tensors) {
  return push_until_failure(tensors) == GST_FLOW_OK;
}

GstFlowReturn Harness::push_until_failure(const std::vector<Tensor>& tensors) {
  for (const Tensor& tensor : tensors)
    if (const GstFlowReturn flow_result = push(tensor); flow_result != GST_FLOW_OK) return flow_result;
  return GST_FLOW_OK;
}

void Harness::flush_stop() {
  send_event(gst_event_new_flush_stop(TRUE));
  needs_segment_ = true;
}

void Harness::restart(GstState intermediate_state) {
  gst_element_set_state(get_element(), intermediate_state);
  events_.clear();
  gst_element_set_state(get_element(), GST_STATE_PLAYING);
  if (harness_->srcpad) send_event(gst_event_new_stream_start("restarted"));
  stream_.reset();
  needs_segment_ = true;
}

std::vector<Tensor> Harness::finish() {
  if (harness_->srcpad) {
    send_event(gst_event_new_eos());
  } else {
    std::unique_lock lock(mutex_);
    if (!output_condition_.wait_for(lock, std::chrono::minutes(1),
                                    [&] { return std::ranges::contains(events_, GST_EVENT_EOS); }))
      throw std::runtime_error("timed out waiting for EOS from the source");
  }
  return take_outputs();
}

std::vector<Tensor> Harness::take_outputs() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(outputs_, {});
}

std::vector<GstEventType> Harness::get_events() {
  const std::scoped_lock lock(mutex_);
  return events_;
}

std::vector<std::string> Harness::take_messages(GstMessageType type) {
  const auto type_mask = static_cast<GstMessageType>(GST_MESSAGE_ERROR | GST_MESSAGE_WARNING);
  while (const GstPtr<GstMessage> message{gst_bus_pop_filtered(bus_.get(), type_mask)}) {
    GError* error = nullptr;
    const GstMessageType message_type = GST_MESSAGE_TYPE(message.get());
    (message_type == GST_MESSAGE_ERROR ? gst_message_parse_error : gst_message_parse_warning)(
        message.get(), &error, nullptr);
    messages_.emplace_back(message_type, GstPtr<GError>(error)->message);
  }
  std::vector<std::string> texts;
  for (const auto& [message_type, text] : messages_)
    if (message_type == type) texts.push_back(text);
  std::erase_if(messages_, [&](const auto& message) { return message.first == type; });
  return texts;
}

size_t Harness::get_retained_count() {
  const std::scoped_lock lock(mutex_);
  return retained_buffers_.size();
}

void Harness::release_buffers() {
  const std::scoped_lock lock(mutex_);
  is_retaining_ = false;
  retained_buffers_.clear();
}

int Harness::get_live_object_count() { return live_object_count; }

}  // namespace sono::test
