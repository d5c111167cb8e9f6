// The failure state of one filter or sink, and the flow results from downstream. See error_policy.hpp.
#pragma once

#include "plugins/base/failure_monitor.hpp"

namespace sono {

// Accessed only by the streaming thread.
class FlowState {
 public:
  explicit FlowState(GstElement* element) : element_(element), failure_monitor_(element) {}

  // Call during the transition from READY to PAUSED.
  void start();
  bool has_failed() const { return has_failed_; }
  bool has_upstream_failure() const { return failure_monitor_.find_upstream_failure().has_value(); }

  // An exception from `body` is posted as an error; this and every later call then return GST_FLOW_ERROR.
  // A FlowException is only returned, since the downstream element may be replaced.
  GstFlowReturn run_unless_failed(const std::function<void()>& body);
  // Runs `body` even after a failure, in which case an Error from it is posted as a warning.
  GstFlowReturn run_cleanup(const std::function<void()>& body);
  // Defers a flow result that `push` throws, so that the stage's state stays valid. `push` is skipped while a
  // result other than GST_FLOW_NOT_LINKED is deferred.
  void run_push(const std::function<void()>& push);
  // Call after each input buffer. Throws the deferred result, if any.
  void throw_deferred_flow();
  // An event cannot return a flow result, so an error from draining fails the filter and is thrown.
  void check_drain_flow();
  // Call at EOS. Posts an error for a fatal result from downstream that no element has posted: errorignore
  // may have converted it, and upstream never receives a result from draining.
  void report_unposted_flow() const;

 private:
  GstElement* element_;
  FailureMonitor failure_monitor_;
  GstFlowReturn last_push_flow_ = GST_FLOW_OK, deferred_flow_ = GST_FLOW_OK;
  bool has_failed_ = false;
  bool is_unlinked_ = false;
  bool has_returned_unlinked_ = false;
};

}  // namespace sono
