// Distinguishes the EOS of a complete stream from the EOS that sources and queues push after a flow error.
//
// Any element that posts an error gets a failure record. A query follows the pad links to the records that
// affect an element, so a failure behind `errorignore` does not affect the other branches of a tee.
#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "plugins/base/error_policy.hpp"

namespace sono {

// Both queries return the earliest relevant error since start(), as "element name: message".
class FailureMonitor {
 public:
  explicit FailureMonitor(GstElement* element) : element_(element) {}

  // Call during the transition from READY to PAUSED.
  void start();
  // Called by a sink on EOS. If an error is returned, the stream is incomplete.
  std::optional<std::string> find_upstream_failure() const;
  // Returns the error that caused a fatal flow result from downstream, if one was posted.
  std::optional<std::string> find_downstream_failure() const;
  // For a fatal flow result that cannot be returned upstream. Records the stream as incomplete, and posts an
  // error unless a downstream element has posted the cause.
  void report_flow_error(GstFlowReturn flow) const;

  // Makes the sinks downstream mark their outputs incomplete, with no error on the bus.
  void record_interruption(const std::string& cause) const;

 private:
  GstElement* element_;
  std::atomic<uint64_t> first_serial_ = 0;  // records with a lower serial belong to an earlier run
};

}  // namespace sono
