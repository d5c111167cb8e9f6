#include "plugins/base/push_source.hpp"

#include "plugins/base/sink.hpp"

namespace sono {
namespace {

// Returns whether GstBaseSrc posts `message` because downstream returned a fatal flow result.
bool is_downstream_flow_error(GstMessage* message) {
  const GstStructure* details = nullptr;
  gst_message_parse_error_details(message, &details);
  int flow = GST_FLOW_OK;
  return details && gst_structure_get_int(details, "flow-return", &flow) && flow < GST_FLOW_EOS;
}

// GstBaseSrc flushes before it validates a seek, and continues without a segment if the seek fails. Such
// seeks must be rejected before they reach it.
bool is_unsupported_seek(GstBaseSrc* source, GstEvent* event) {
  if (GST_EVENT_TYPE(event) != GST_EVENT_SEEK) return false;
  double seek_rate = 0;
  GstFormat format = GST_FORMAT_UNDEFINED;
  GstSeekFlags flags{};
  gst_event_parse_seek(event, &seek_rate, &format, &flags, nullptr, nullptr, nullptr, nullptr);
  const auto is_seekable = GST_BASE_SRC_GET_CLASS(source)->is_seekable;
  return seek_rate < 0 || format != GST_FORMAT_TIME || (flags & GST_SEEK_FLAG_INSTANT_RATE_CHANGE) ||
         !is_seekable || (GST_BASE_SRC_IS_STARTED(source) && !is_seekable(source));
}

}  // namespace

// GstBaseSrc posts a generic error after every failure. It is dropped only if the cause has been posted.
bool PushSource::post_message(GstPtr<GstMessage> message) {
  if (GST_MESSAGE_TYPE(message.get()) == GST_MESSAGE_ERROR &&
      (has_failed_.exchange(true) ||
       (is_downstream_flow_error(message.get()) && failure_monitor_.find_downstream_failure())))
    return true;
  return GST_ELEMENT_CLASS(get_parent_class())->post_message(get_element(), message.release());
}

void PushSource::init_class(gpointer klass) {
  GST_ELEMENT_CLASS(klass)->change_state = [](GstElement* element, GstStateChange transition) {
    auto& self = get_instance<PushSource>(element);
    if (transition == GST_STATE_CHANGE_READY_TO_PAUSED) self.failure_monitor_.start();
    const GstStateChangeReturn result = self.change_state(transition);
    if (transition == GST_STATE_CHANGE_READY_TO_PAUSED && result != GST_STATE_CHANGE_FAILURE)
      self.watchdog_ = acquire_watchdog(element);
    if (transition == GST_STATE_CHANGE_PAUSED_TO_READY) self.watchdog_.reset();
    return result;
  };
  GST_ELEMENT_CLASS(klass)->post_message = [](GstElement* element, GstMessage* message) -> gboolean {
    return get_instance<PushSource>(element).post_message(GstPtr<GstMessage>(message));
  };
  GST_ELEMENT_CLASS(klass)->send_event = [](GstElement* element, GstEvent* raw_event) -> gboolean {
    GstPtr<GstEvent> event(raw_event);
    if (GST_EVENT_TYPE(raw_event) == GST_EVENT_EOS) {
      GstStructure* request = gst_structure_new_empty(kEosRequestEvent);
      gst_pad_push_event(GST_BASE_SRC_PAD(element),
                         gst_event_new_custom(GST_EVENT_CUSTOM_DOWNSTREAM_OOB, request));
      if (get_instance<PushSource>(element).defer_eos()) return TRUE;
    }
    return !is_unsupported_seek(GST_BASE_SRC(element), raw_event) &&
           GST_ELEMENT_CLASS(get_parent_class())->send_event(element, event.release());
  };
  GST_BASE_SRC_CLASS(klass)->event = [](GstBaseSrc* source, GstEvent* event) -> gboolean {
    return !is_unsupported_seek(source, event) && get_parent_class()->event(source, event);
  };
  GST_BASE_SRC_CLASS(klass)->query = [](GstBaseSrc* source, GstQuery* query) -> gboolean {
    return get_instance<PushSource>(source).handle_query(query);
  };
  GST_PUSH_SRC_CLASS(klass)->create = [](GstPushSrc* source, GstBuffer** buffer) {
    return catch_and_post(GST_ELEMENT(source),
                          [&] { *buffer = get_instance<PushSource>(source).create().release(); });
  };
}

}  // namespace sono
