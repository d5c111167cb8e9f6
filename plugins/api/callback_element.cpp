#include "plugins/api/callback_element.hpp"

#include <utility>

#include "core/model/continuity.hpp"
#include "core/model/duration.hpp"
#include "plugins/base/graph.hpp"

namespace sono {
namespace {

// Returns whether the elements downstream of `pad` release each buffer without needing the next one.
// GStreamer's sinks, encoders and mixers may retain a buffer, as may a tee branch that waits for another.
bool releases_buffers(GstPad* pad) {
  const GstPtr<GstPad> peer(gst_pad_get_peer(pad));
  const GstPtr<GstElement> peer_element(peer ? gst_pad_get_parent_element(peer.get()) : nullptr);
  const std::string_view factory_name = peer_element ? get_factory_name(peer_element.get()) : "";
  if (factory_name.empty()) return false;
  for (const char* passthrough_name : {"sonoupload", "sonodownload", "queue", "capsfilter", "identity"})
    if (factory_name == passthrough_name)
      return releases_buffers(GstPtr<GstPad>(gst_element_get_static_pad(peer_element.get(), "src")).get());
  const std::string_view klass = gst_element_get_metadata(peer_element.get(), GST_ELEMENT_METADATA_KLASS);
  return factory_name == CallbackElement::kName || klass.ends_with("/Ultrasound");
}

}  // namespace

void StepQueue::update(const std::function<void()>& mutate) {
  const std::scoped_lock lock(mutex);
  mutate();
  condition.notify_all();
}

bool StepQueue::wait_until(const std::function<bool()>& predicate) {
  std::unique_lock lock(mutex);
  condition.wait(lock, [&] { return is_closed || predicate(); });
  return !is_closed;
}

void CallbackElement::register_once() {
  const auto init_class = [](gpointer klass) {
    add_pad_template(klass, GST_PAD_SINK, GstPtr<GstCaps>(gst_caps_new_any()));
    add_pad_template(klass, GST_PAD_SRC, GstPtr<GstCaps>(gst_caps_new_any()));
  };
  const auto create = [](GstElement* element, const ElementType& type) {
    return std::make_unique<CallbackElement>(element, type);
  };
  const ElementInfo info{kName, "Call", "Passes each buffer to the caller of the run API"};
  [[maybe_unused]] static const bool is_registered =
      register_element(nullptr, {info, "Generic", GST_TYPE_ELEMENT, {}, init_class, create});
}

CallbackElement::CallbackElement(GstElement* element, const ElementType& type)
    : ElementBase(element, type),
      sink_(add_pad("sink")),
      src_(add_pad("src")),
      output_(element, sink_, src_) {
  gst_pad_set_chain_function(sink_, [](GstPad*, GstObject* parent, GstBuffer* buffer) {
    return catch_and_post(GST_ELEMENT(parent),
                          [&] { get_instance<CallbackElement>(parent).chain(GstPtr<GstBuffer>(buffer)); });
  });
  gst_pad_set_event_function(sink_, [](GstPad* pad, GstObject* parent, GstEvent* raw_event) -> gboolean {
    GstPtr<GstEvent> event(raw_event);
    return GST_EVENT_TYPE(raw_event) == GST_EVENT_CAPS ||
           get_instance<CallbackElement>(parent).output_.should_defer_event(raw_event) ||
           gst_pad_event_default(pad, parent, event.release());
  });
}

void CallbackElement::attach(std::shared_ptr<StepQueue> queue, GstSonoStepType role) {
  queue_ = std::move(queue);
  role_ = role;
  is_after_gap_ = role == GST_SONO_INPUT;
  if (role == GST_SONO_RESULT) reply_.emplace();
}

// ---- The streaming thread ----

void CallbackElement::chain(GstPtr<GstBuffer> buffer) {
  if (!queue_) fail(Fault::settings, kName, " works only in gst_sono_run_new(); use appsink and appsrc");
  if (role_ != GST_SONO_INPUT && gst_buffer_get_size(buffer.get()) == 0) return;
  last_buffer_.reset();
  wait_until([&] { return *is_released_; });  // the caller may reuse the same array
  Step step = make_step(std::move(buffer));
  // One result may be pending, so that the GPU computes the next while the caller reads the previous one.
  if (role_ == GST_SONO_RESULT) take_reply();
  queue_->update([&] { queue_->steps.push_back(std::move(step)); });
  if (role_ == GST_SONO_RESULT) return;
  if (WrappedTensor reply = take_reply(); reply.buffer) return push_reply(std::move(reply));
  if (role_ == GST_SONO_INPUT) throw FlowException{GST_FLOW_EOS};
}

void CallbackElement::wait_until(const std::function<bool()>& predicate) {
  if (!queue_->wait_until(predicate))
    throw FlowException{queue_->is_draining && role_ != GST_SONO_INPUT ? GST_FLOW_OK : GST_FLOW_EOS};
}

WrappedTensor CallbackElement::take_reply() {
  std::optional<WrappedTensor> reply;
  wait_until([&] { return (reply = std::exchange(reply_, std::nullopt)).has_value(); });
  return std::move(reply).value_or(WrappedTensor{});
}

Step CallbackElement::make_step(GstPtr<GstBuffer> buffer) {
  Step step{role_, GST_OBJECT_NAME(get_element()), {}, this};
  if (role_ == GST_SONO_INPUT) return step;
  GstPtr<GstCaps> caps(gst_pad_get_current_caps(sink_));
  if (!caps) caps.reset(gst_caps_new_empty_simple("application/octet-stream"));
  step.sample = detach_sample(std::move(buffer), caps.get());
  step.layout = get_layout(step.sample.get());
  if (caps != reported_caps_) step.text = is_ultrasound(caps.get()) ? to_json(parse_caps(caps.get())) : "{}";
  reported_caps_ = std::move(caps);
  return step;
}

void CallbackElement::push_reply(WrappedTensor reply) {
  GstCaps* caps = reply.caps.get();
  // Caps from a new description have no device field. Copy it, so that downstream uses the same device.
  const std::string device_name =
      reported_caps_ && is_ultrasound(caps) ? get_device_name(reported_caps_.get()) : "";
  if (!device_name.empty() && get_device_name(caps).empty())
    gst_caps_set_simple(caps, "device", G_TYPE_STRING, device_name.c_str(), nullptr);
  if (!gst_pad_peer_query_accept_caps(src_, caps)) {
    gst_caps_set_features(caps, 0, nullptr);  // the host can map device memory
    const char* kind = gst_structure_get_string(gst_caps_get_structure(caps, 0), "kind");
    if (!gst_pad_peer_query_accept_caps(src_, caps))
      fail(Fault::format, "the downstream element does not accept ", kind ? kind : "this",
           " data; check the order of the elements, and the kind in the array's description");
  }
  output_.push_caps({std::move(reply.caps), {.location = MemoryLocation::host}});
  last_buffer_.reset(gst_buffer_ref(reply.buffer.get()));
  if (!releases_buffers(src_)) {
    const GstPtr<GstSample> sample_copy = detach_sample(std::move(reply.buffer), nullptr);
    reply.buffer.reset(gst_buffer_ref(gst_sample_get_buffer(sample_copy.get())));
  }
  output_.push(std::move(reply.buffer));
}

// ---- The caller's thread ----

void CallbackElement::submit_answer(const GstSonoAnswer* answer, unsigned flags, GstSample* sample) {
  WrappedTensor reply;
  if (answer) {
    queue_->update([&] { *is_released_ = answer->tensor == nullptr; });
    const auto tensor = adopt_tensor(answer->tensor, [queue = queue_, is_released = is_released_] {
      queue->update([&] { *is_released = true; });
    });
    reply = wrap_tensor(tensor, get_reply_caps(answer->description, sample), answer->stream);
    BufferTiming timing = compute_timing(*answer, sample);
    timing.is_outlier |= (flags & GST_SONO_OUTLIER) != 0;
    timing.rank_changed |= (flags & GST_SONO_RANK_CHANGED) != 0;
    timing.follows_outlier |= (flags & GST_SONO_FOLLOWS_OUTLIER) != 0;
    set_timing(reply.buffer.get(), timing);
  }
  is_after_gap_ = !answer;
  queue_->update([&] { reply_ = std::move(reply); });
}

const GstCaps* CallbackElement::get_reply_caps(const char* description, GstSample* sample) {
  if (!description && !sample) fail(Fault::format, "answer->description is NULL, but an input requires it");
  if (!description) return gst_sample_get_caps(sample);
  if (!caps_ || description_ != description) {
    stream_ = stream_from_json(description);
    caps_ = to_caps(stream_);
    description_ = description;
  }
  return caps_.get();
}

BufferTiming CallbackElement::compute_timing(const GstSonoAnswer& answer, GstSample* sample) {
  const auto to_nanoseconds = [](double seconds) -> int64_t { return std::llround(seconds * 1e9); };
  const double period = stream_.rate > 0 ? 1 / stream_.rate : 0;
  BufferTiming timing{.sequence = next_sequence_};
  if (sample) {
    timing = get_timing(gst_sample_get_buffer(sample));
  } else if (period > 0) {
    timing.time = to_nanoseconds(next_time_seconds_);
    timing.duration = get_buffer_duration(stream_);
  }
  if (answer.time >= 0) {
    if (answer.time != timing.time) timing.scanner_time = -1;  // writers would prefer it to `time`
    timing.time = answer.time;
    next_time_seconds_ = static_cast<double>(answer.time) * 1e-9;
  }
  if (answer.sequence >= 0) timing.sequence = answer.sequence;
  timing.is_discontinuous |= answer.discontinuity || is_after_gap_;
  next_time_seconds_ += period;
  next_sequence_ = timing.sequence + 1;
  return timing;
}

}  // namespace sono
