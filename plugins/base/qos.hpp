// Quality of service for displays: late input is skipped before it is processed, and every picture that has
// been computed is shown. A display is a sink of video with sync=true and qos=true.
#pragma once

#include <atomic>
#include <chrono>
#include <list>

#include "plugins/base/glib.hpp"

namespace sono {

// Returns a copy of a QoS event for a running time that is `factor` times that of its sender.
GstPtr<GstEvent> scale_qos_event(GstEvent* event, double factor);

// Decides which input buffers one filter skips. Only handle_event() may be called outside the streaming
// thread.
class QosPolicy {
 public:
  using Clock = std::chrono::steady_clock;

  explicit QosPolicy(GstElement* element);

  void handle_event(GstEvent* upstream_event);
  // Returns true if `buffer` is late, only displays depend on it, and no upstream filter can skip it instead.
  // `period` is the time between buffers, or 0. Posts a QoS message for each skipped buffer.
  bool should_skip(GstBuffer* buffer, const GstSegment& segment, GstClockTime period);
  // Call after each buffer that was not skipped. `start_time` is when its processing began.
  void record_processing(Clock::time_point start_time);
  void set_stage_skippable(bool is_skippable) { is_stage_skippable_ = is_skippable; }
  void reset();

 private:
  bool may_skip() const;

  GstElement* element_;
  std::atomic<bool> is_stage_skippable_ = false;
  std::atomic<GstClockTime> earliest_time_ = 0;  // the running time that the display has reached
  Clock::time_point skip_deadline_;
  guint64 processed_count_ = 0, skipped_count_ = 0;
};

// Prevents the displays downstream of a renderer, and the converters before them, from dropping late
// pictures. They would otherwise drop all pictures while processing is slower than real time.
class LatePictureGuard {
 public:
  explicit LatePictureGuard(GstElement* renderer);
  ~LatePictureGuard();

  // Overrides the currently linked displays and restores the others. Call from the streaming thread.
  void update_displays();
  // Restores the displays' properties.
  void reset();

 private:
  class DisplayOverride;

  GstElement* renderer_;
  std::list<DisplayOverride> overrides_;
};

}  // namespace sono
