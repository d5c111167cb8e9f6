// The pads, events, queries and state changes of an element with one input and one output.
#pragma once

#include "plugins/base/deadlock_watchdog.hpp"
#include "plugins/base/element.hpp"
#include "plugins/base/flow_state.hpp"
#include "plugins/base/output_port.hpp"
#include "plugins/base/qos.hpp"

namespace sono {

struct FilterSettings {
  std::string device = "auto";
  int pool_budget = TensorPool::kDefaultBudgetBytes >> 20;
  bool skip_partial = true;
};

// The properties `device` (if `has_device`) and `pool-budget`.
PropertyTable make_filter_table(bool has_device);

// All members belong to the streaming thread, except the latency, QoS events and flushing the output.
class Filter : public ElementBase {
 public:
  Filter(GstElement* element, const ElementType& type);
  static void init_class(gpointer klass);

 protected:
  // Each hook but stop() may throw, and is not called after the filter has failed.
  virtual void configure(Stream input) = 0;  // for new input caps
  virtual void process(GstBuffer* buffer) = 0;
  virtual void drain(DrainReason reason) = 0;
  virtual void flush() {}
  virtual void stop() = 0;  // from PAUSED to READY
  virtual bool should_drop_gap() const { return false; }

  // Calls `body` unless QoS skips `buffer` as late, and returns whether `body` was called.
  bool run_unless_late(GstBuffer* buffer, bool can_skip, const std::function<void()>& body);
  void push_caps(OutputPort::Format format, double latency_seconds);
  const FilterSettings& get_filter_settings() const { return initial_settings_.get<FilterSettings>(); }
  size_t get_pool_budget() const { return static_cast<size_t>(get_filter_settings().pool_budget) << 20; }

  GstPad* sink_;
  GstPad* src_;
  OutputPort output_;
  FlowState flow_;
  Snapshot initial_settings_;  // at the change from READY to PAUSED
  GstPtr<GstCaps> input_caps_;
  GstSegment segment_{};
  Stream input_;              // set by configure()
  Device* device_ = nullptr;  // set by configure()

 private:
  GstStateChangeReturn change_state(GstStateChange transition);
  GstFlowReturn chain(GstPtr<GstBuffer> buffer);
  bool handle_sink_event(GstPtr<GstEvent> event);
  void handle_caps(GstEvent* event);
  void handle_segment(GstEvent* event);
  bool handle_query(GstPad* pad, GstQuery* query);
  bool propose_pool(GstQuery* query);

  QosPolicy qos_;
  std::shared_ptr<DeadlockWatchdog> watchdog_;
  size_t input_bytes_ = 0;
  std::atomic<GstClockTime> latency_ = 0;
};

}  // namespace sono
