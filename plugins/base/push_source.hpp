// The common base of Source and LiveSource: a GstPushSrc in time format that posts one error per failure.
#pragma once

#include <gst/base/gstpushsrc.h>

#include "plugins/base/deadlock_watchdog.hpp"
#include "plugins/base/element.hpp"
#include "plugins/base/failure_monitor.hpp"

namespace sono {

class PushSource : public ElementBase {
 public:
  PushSource(GstElement* element, const ElementType& type)
      : ElementBase(element, type), failure_monitor_(element) {
    gst_base_src_set_format(get_base(), GST_FORMAT_TIME);
  }

  virtual GstStateChangeReturn change_state(GstStateChange transition) = 0;
  virtual bool handle_query(GstQuery* query) { return get_parent_class()->query(get_base(), query); }
  virtual GstPtr<GstBuffer> create() = 0;  // exceptions are handled by catch_and_post()
  // Called when the application sends EOS. Returns true if create() will end the stream later, or false to
  // end it immediately.
  virtual bool defer_eos() { return false; }

  // Forwards the virtual functions of `klass` to the four methods above.
  static void init_class(gpointer klass);

 protected:
  static GstBaseSrcClass* get_parent_class() {
    return GST_BASE_SRC_CLASS(g_type_class_peek(GST_TYPE_PUSH_SRC));
  }
  GstBaseSrc* get_base() const { return GST_BASE_SRC(get_element()); }
  GstPad* get_pad() const { return GST_BASE_SRC_PAD(get_element()); }

  std::atomic<bool> has_failed_ = false;  // an error has been posted
  FailureMonitor failure_monitor_;

 private:
  bool post_message(GstPtr<GstMessage> message);

  std::shared_ptr<DeadlockWatchdog> watchdog_;
};

}  // namespace sono
