// The error policy of filters, sources, sinks, the player and the run API.
//
// 1. Code reports a failure by throwing: fail() for an error, FlowException for a flow result.
// 2. No exception enters C. A GStreamer callback runs its body in catch_and_post() or try_run(), which post
//    the exception as an error on the element's bus. The Fault selects the error's domain and code. Callers
//    without a bus get a GError (run_api_call(), URI handlers) or a log message (GstMemory functions).
// 3. One failure is one error. After its first error, a filter or sink (FlowState) or a source (PushSource)
//    posts no other until it is restarted. A failure during the cleanup that follows is a warning.
// 4. A flow result from downstream is returned upstream without a message. It becomes an error only if it is
//    fatal and no element has posted its cause (FailureMonitor::report_flow_error()).
// 5. EOS after an error does not complete a stream. Sinks query FailureMonitor and mark their output as
//    incomplete; filters do not report the missing result as a second error.
// 6. Messages are never posted under an object lock, since a synchronous bus handler may call the element.
#pragma once

#include "core/base/error.hpp"
#include "plugins/base/glib.hpp"

namespace sono {

// Thrown to return `result` from a streaming function without posting an error.
struct FlowException {
  GstFlowReturn result;
};

// Throws FlowException unless `result` is GST_FLOW_OK.
inline void check_flow(GstFlowReturn result) {
  if (result != GST_FLOW_OK) throw FlowException{result};
}

// Runs `body`. Returns the result of a FlowException; posts any other exception and returns GST_FLOW_ERROR.
GstFlowReturn catch_and_post(GstElement* element, const std::function<void()>& body) noexcept;

// catch_and_post() for callbacks that return a boolean. Returns false if `body` throws.
inline bool try_run(GstElement* element, const std::function<void()>& body) {
  return catch_and_post(element, body) == GST_FLOW_OK;
}

// Both do nothing if `element` is null.
void post_error(GstElement* element, Fault fault, const char* text);
void post_warning(GstElement* element, const std::string& message);

// `message` must be of type GST_MESSAGE_ERROR.
GstPtr<GError> parse_error(GstMessage* message);

}  // namespace sono
