#include "plugins/base/error_policy.hpp"

#include <unistd.h>

#include <thread>

namespace sono {
namespace {

std::pair<GQuark, int> get_error_code(Fault fault) {
  switch (fault) {
    case Fault::settings: return {GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_SETTINGS};
    case Fault::format: return {GST_STREAM_ERROR, GST_STREAM_ERROR_FORMAT};
    case Fault::not_found: return {GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_NOT_FOUND};
    case Fault::read: return {GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_READ};
    case Fault::write: return {GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_WRITE};
    case Fault::memory: return {GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_NO_SPACE_LEFT};
    case Fault::device: break;
  }
  return {GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_FAILED};
}

// gst-launch-1.0 quits its main loop on an error, and hangs if that loop is not yet running. A streaming
// thread therefore waits up to 1 s for the loop to start.
void wait_for_launcher() {
  constexpr std::chrono::milliseconds kPollInterval{5};
  if (g_strcmp0(g_get_prgname(), "gst-launch-1.0") != 0 || gettid() == getpid()) return;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  for (bool is_running = false; !is_running && std::chrono::steady_clock::now() < deadline;) {
    is_running = !g_main_context_acquire(nullptr);
    if (!is_running) g_main_context_release(nullptr);
    std::this_thread::sleep_for(kPollInterval);
  }
}

void post_message(GstElement* element, GstMessageType type, Fault fault, const char* text) {
  if (!element) return;  // a pool without an owner only returns the flow error
  if (type == GST_MESSAGE_ERROR) wait_for_launcher();
  const auto [domain, code] = get_error_code(fault);
  gst_element_message_full(element, type, domain, code, g_utf8_make_valid(text, -1), nullptr, "gst-sono",
                           G_OBJECT_TYPE_NAME(element), 0);
}

}  // namespace

GstPtr<GError> parse_error(GstMessage* message) {
  GError* error = nullptr;
  gst_message_parse_error(message, &error, nullptr);
  return GstPtr<GError>(error);
}

void post_error(GstElement* element, Fault fault, const char* text) {
  post_message(element, GST_MESSAGE_ERROR, fault, text);
}

void post_warning(GstElement* element, const std::string& message) {
  post_message(element, GST_MESSAGE_WARNING, Fault::settings, message.c_str());
}

GstFlowReturn catch_and_post(GstElement* element, const std::function<void()>& body) noexcept {
  try {
    body();
    return GST_FLOW_OK;
  } catch (const FlowException& flow) {
    return flow.result;
  } catch (const Error& error) {
    post_error(element, error.get_fault(), error.what());
  } catch (const std::bad_alloc&) {
    post_error(element, Fault::memory, "out of host memory; use a smaller grid or ensemble-size");
  } catch (const std::exception& error) {
    post_error(element, Fault::device, error.what());
  }
  return GST_FLOW_ERROR;
}

}  // namespace sono
