#include "plugins/base/qos.hpp"

#include <gst/base/gstbasesink.h>

#include <algorithm>

#include "plugins/base/caps.hpp"
#include "plugins/base/graph.hpp"

namespace sono {
namespace {

constexpr const char* kPolicyKey = "sono-qos-policy";
// Holds a positive `diff` in a separate field, because GStreamer's converters drop buffers based on `diff`.
constexpr const char* kLatenessField = "sono-lateness";

struct QosValues {
  GstQOSType type = GST_QOS_TYPE_OVERFLOW;
  double proportion = 1;
  GstClockTimeDiff lateness = 0;
  GstClockTime time = 0;
};

QosValues parse_qos_event(GstEvent* event) {
  QosValues values;
  gst_event_parse_qos(event, &values.type, &values.proportion, &values.lateness, &values.time);
  gst_structure_get_int64(gst_event_get_structure(event), kLatenessField, &values.lateness);
  return values;
}

bool reports_lateness(const QosValues& values) {
  return values.type != GST_QOS_TYPE_THROTTLE && values.lateness > 0 && GST_CLOCK_TIME_IS_VALID(values.time);
}

GstPtr<GstEvent> make_lateness_event(const QosValues& values) {
  GstPtr<GstEvent> event(gst_event_new_qos(values.type, values.proportion, 0, values.time));
  gst_structure_set(gst_event_writable_structure(event.get()), kLatenessField, G_TYPE_INT64, values.lateness,
                    nullptr);
  return event;
}

GstPadProbeReturn mask_lateness(GstPad* /*pad*/, GstPadProbeInfo* info, gpointer /*data*/) {
  GstEvent* event = GST_PAD_PROBE_INFO_EVENT(info);
  if (GST_EVENT_TYPE(event) != GST_EVENT_QOS) return GST_PAD_PROBE_OK;
  if (const QosValues values = parse_qos_event(event); reports_lateness(values)) {
    info->data = make_lateness_event(values).release();
    gst_event_unref(event);
  }
  return GST_PAD_PROBE_OK;
}

const QosPolicy* find_policy(GstElement* element) {
  return static_cast<const QosPolicy*>(g_object_get_data(G_OBJECT(element), kPolicyKey));
}

// Also returns true if `element` has no input caps yet.
bool may_receive_tensors(GstElement* element) {
  return std::ranges::any_of(list_pads(element, GST_PAD_SINK), [](const GstPtr<GstPad>& pad) {
    const GstPtr<GstCaps> caps(gst_pad_get_current_caps(pad.get()));
    return !caps || gst_structure_has_name(gst_caps_get_structure(caps.get(), 0), kMediaType);
  });
}

bool requests_qos(GstElement* element) {
  return GST_IS_BASE_SINK(element) && gst_base_sink_get_sync(GST_BASE_SINK(element)) &&
         gst_base_sink_is_qos_enabled(GST_BASE_SINK(element));
}

// Returns whether `element`, which is not a gst-sono filter, tolerates skipped buffers.
bool allows_skipping(GstElement* element) {
  for (const char* name :
       {"queue", "queue2", "multiqueue", "tee", "capsfilter", "identity", "valve", "errorignore"})
    if (get_factory_name(element) == name) return true;
  return !may_receive_tensors(element) && (requests_qos(element) || !list_pads(element, GST_PAD_SRC).empty());
}

}  // namespace

GstPtr<GstEvent> scale_qos_event(GstEvent* event, double factor) {
  QosValues values = parse_qos_event(event);
  if (!reports_lateness(values)) return GstPtr<GstEvent>(gst_event_ref(event));
  values.time = static_cast<GstClockTime>(static_cast<double>(values.time) * factor);
  values.lateness = static_cast<GstClockTimeDiff>(static_cast<double>(values.lateness) * factor);
  return make_lateness_event(values);
}

QosPolicy::QosPolicy(GstElement* element) : element_(element) {
  g_object_set_data(G_OBJECT(element), kPolicyKey, this);
}

void QosPolicy::handle_event(GstEvent* upstream_event) {
  if (GST_EVENT_TYPE(upstream_event) != GST_EVENT_QOS) return;
  if (const QosValues values = parse_qos_event(upstream_event); reports_lateness(values))
    earliest_time_ = values.time + values.lateness;
}

bool QosPolicy::may_skip() const {
  const auto is_skippable = [](const GstPtr<GstElement>& element) {
    const QosPolicy* policy = find_policy(element.get());
    return policy ? policy->is_stage_skippable_.load() : allows_skipping(element.get());
  };
  return is_stage_skippable_ &&
         std::ranges::all_of(find_linked_elements(element_, GST_PAD_SRC), is_skippable);
}

bool QosPolicy::should_skip(GstBuffer* buffer, const GstSegment& segment, GstClockTime period) {
  const GstClockTime pts = GST_BUFFER_PTS(buffer);
  if (segment.format != GST_FORMAT_TIME || !GST_CLOCK_TIME_IS_VALID(pts)) return false;
  const GstClockTime duration =
      std::max(period, GST_BUFFER_DURATION_IS_VALID(buffer) ? GST_BUFFER_DURATION(buffer) : 0);
  const GstClockTime end_time = gst_segment_to_running_time(&segment, GST_FORMAT_TIME, pts + duration);
  if (end_time >= earliest_time_ || Clock::now() >= skip_deadline_ || !may_skip()) return false;
  for (const GstPtr<GstElement>& upstream : find_linked_elements(element_, GST_PAD_SINK, find_policy))
    if (const QosPolicy* policy = find_policy(upstream.get()); policy && policy->may_skip()) return false;

  GstMessage* message = gst_message_new_qos(
      GST_OBJECT(element_), FALSE, gst_segment_to_running_time(&segment, GST_FORMAT_TIME, pts),
      gst_segment_to_stream_time(&segment, GST_FORMAT_TIME, pts), pts, GST_BUFFER_DURATION(buffer));
  gst_message_set_qos_stats(message, GST_FORMAT_BUFFERS, processed_count_, ++skipped_count_);
  gst_element_post_message(element_, message);
  return true;
}

// If the source itself is too slow, every buffer is late. Skipping is therefore limited to the duration of
// the last processing.
void QosPolicy::record_processing(Clock::time_point start_time) {
  const Clock::time_point now = Clock::now();
  skip_deadline_ = now + (now - start_time);
  ++processed_count_;
}

void QosPolicy::reset() {
  is_stage_skippable_ = false;
  earliest_time_ = 0;
  skip_deadline_ = {};
  processed_count_ = 0;
  skipped_count_ = 0;
}

class LatePictureGuard::DisplayOverride {
 public:
  explicit DisplayOverride(GstElement* sink)
      : sink_(GST_BASE_SINK(gst_object_ref(sink))),
        max_lateness_(gst_base_sink_get_max_lateness(sink_.get())),
        probe_id_(gst_pad_add_probe(sink_->sinkpad, GST_PAD_PROBE_TYPE_EVENT_UPSTREAM, mask_lateness, nullptr,
                                    nullptr)) {
    gst_base_sink_set_max_lateness(sink_.get(), -1);
  }
  ~DisplayOverride() {
    gst_pad_remove_probe(sink_->sinkpad, probe_id_);
    // With several renderers before one sink, only the first has saved the original value.
    if (max_lateness_ != -1) gst_base_sink_set_max_lateness(sink_.get(), max_lateness_);
  }

  GstElement* get_sink() const { return GST_ELEMENT(sink_.get()); }

 private:
  GstPtr<GstBaseSink> sink_;
  gint64 max_lateness_;
  gulong probe_id_;
};

LatePictureGuard::LatePictureGuard(GstElement* renderer) : renderer_(renderer) {}
LatePictureGuard::~LatePictureGuard() = default;

void LatePictureGuard::update_displays() {
  std::vector<GstPtr<GstElement>> displays = find_linked_elements(renderer_, GST_PAD_SRC);
  std::erase_if(displays, [](const GstPtr<GstElement>& element) { return !requests_qos(element.get()); });
  std::erase_if(overrides_, [&](const DisplayOverride& entry) {
    return !std::ranges::contains(displays, entry.get_sink(), &GstPtr<GstElement>::get);
  });
  for (const GstPtr<GstElement>& display : displays)
    if (!std::ranges::contains(overrides_, display.get(), &DisplayOverride::get_sink))
      overrides_.emplace_back(display.get());
}

void LatePictureGuard::reset() { overrides_.clear(); }

}  // namespace sono
