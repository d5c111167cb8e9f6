#include "plugins/base/flow_state.hpp"

#include <utility>

namespace sono {

void FlowState::start() {
  failure_monitor_.start();
  last_push_flow_ = deferred_flow_ = GST_FLOW_OK;
  has_failed_ = false;
  is_unlinked_ = false;
  has_returned_unlinked_ = false;
}

GstFlowReturn FlowState::run_unless_failed(const std::function<void()>& body) {
  GstFlowReturn flow = GST_FLOW_OK;
  const auto run_body = [&] {
    try {
      body();
    } catch (const FlowException& exception) {
      flow = exception.result;
    }
  };
  if (!has_failed_ && !try_run(element_, run_body)) has_failed_ = true;
  return has_failed_ ? GST_FLOW_ERROR : flow;
}

GstFlowReturn FlowState::run_cleanup(const std::function<void()>& body) {
  const GstFlowReturn flow = catch_and_post(element_, [&] {
    try {
      body();
    } catch (const Error& error) {
      if (!has_failed_) throw;
      post_warning(element_, error.what());
    }
  });
  has_failed_ |= flow == GST_FLOW_ERROR;
  return flow;
}

void FlowState::run_push(const std::function<void()>& push) {
  if (deferred_flow_ != GST_FLOW_OK) return;
  is_unlinked_ = false;
  last_push_flow_ = GST_FLOW_OK;
  try {
    push();
  } catch (const FlowException& exception) {
    last_push_flow_ = exception.result;
    is_unlinked_ = exception.result == GST_FLOW_NOT_LINKED;
    if (!is_unlinked_) deferred_flow_ = exception.result;
  }
}

void FlowState::throw_deferred_flow() {
  check_flow(std::exchange(deferred_flow_, GST_FLOW_OK));
  if (!std::exchange(is_unlinked_, false)) return;
  has_returned_unlinked_ = true;
  throw FlowException{GST_FLOW_NOT_LINKED};
}

void FlowState::check_drain_flow() {
  const GstFlowReturn flow = std::exchange(deferred_flow_, GST_FLOW_OK);
  if (flow >= GST_FLOW_EOS) return;
  failure_monitor_.report_flow_error(flow);
  has_failed_ = true;
  throw FlowException{flow};
}

void FlowState::report_unposted_flow() const {
  if (last_push_flow_ < GST_FLOW_EOS && !failure_monitor_.find_upstream_failure())
    failure_monitor_.report_flow_error(last_push_flow_);
  if (is_unlinked_ && !has_returned_unlinked_) failure_monitor_.report_flow_error(GST_FLOW_NOT_LINKED);
}

}  // namespace sono
