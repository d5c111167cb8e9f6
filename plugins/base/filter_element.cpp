#include "plugins/base/filter_element.hpp"

#include <algorithm>

#include "core/base/error.hpp"
#include "plugins/base/profiler.hpp"

namespace sono {

PropertyTable make_filter_table(bool has_device) {
  PropertyTable table{FilterSettings{}};
  if (has_device)
    table.rows.push_back(
        text("device", &FilterSettings::device,
             "auto, cpu, cuda or cuda:N; auto uses the device of the input, else a GPU if there is one")
            .set_mutable_ready());
  table.rows.push_back(number("pool-budget", &FilterSettings::pool_budget, 0, 1 << 24,
                              "Maximum size of each buffer pool, in MiB")
                           .set_mutable_ready());
  return table;
}

Filter::Filter(GstElement* element, const ElementType& type)
    : ElementBase(element, type),
      sink_(add_pad("sink")),
      src_(add_pad("src")),
      output_(element, sink_, src_),
      flow_(element),
      qos_(element) {
  gst_pad_set_chain_function(sink_, [](GstPad*, GstObject* parent, GstBuffer* buffer) {
    return get_instance<Filter>(parent).chain(GstPtr<GstBuffer>(buffer));
  });
  gst_pad_set_event_function(sink_, [](GstPad*, GstObject* parent, GstEvent* event) -> gboolean {
    return get_instance<Filter>(parent).handle_sink_event(GstPtr<GstEvent>(event));
  });
  gst_pad_set_event_function(src_, [](GstPad* pad, GstObject* parent, GstEvent* event) {
    get_instance<Filter>(parent).qos_.handle_event(event);
    return gst_pad_event_default(pad, parent, event);
  });
  for (GstPad* pad : {sink_, src_})
    gst_pad_set_query_function(pad, [](GstPad* query_pad, GstObject* parent, GstQuery* query) -> gboolean {
      return get_instance<Filter>(parent).handle_query(query_pad, query);
    });
}

void Filter::init_class(gpointer klass) {
  GST_ELEMENT_CLASS(klass)->change_state = [](GstElement* element, GstStateChange transition) {
    return get_instance<Filter>(element).change_state(transition);
  };
}

GstStateChangeReturn Filter::change_state(GstStateChange transition) {
  const auto check_device = [&] {
    const std::string device_name = take_snapshot().get<FilterSettings>().device;
    if (!device_name.empty() && device_name != "auto") get_device(device_name);
  };
  if (transition == GST_STATE_CHANGE_NULL_TO_READY &&
      catch_and_post(get_element(), check_device) != GST_FLOW_OK)
    return GST_STATE_CHANGE_FAILURE;
  if (transition == GST_STATE_CHANGE_READY_TO_PAUSED) {
    initial_settings_ = take_snapshot();
    flow_.start();
    watchdog_ = acquire_watchdog(get_element());
    output_.set_flushing(false);
  }
  if (transition == GST_STATE_CHANGE_PAUSED_TO_READY) output_.set_flushing(true);
  const auto result =
      GST_ELEMENT_CLASS(g_type_class_peek(GST_TYPE_ELEMENT))->change_state(get_element(), transition);
  if (transition == GST_STATE_CHANGE_PAUSED_TO_READY) {
    watchdog_.reset();
    qos_.reset();
    stop();
    device_ = nullptr;
    input_caps_.reset();
    output_.reset();
  }
  return result;
}

GstFlowReturn Filter::chain(GstPtr<GstBuffer> buffer) {
  return flow_.run_unless_failed([&] {
    if (!input_caps_)
      fail(Fault::format, "a buffer arrived with no caps; set application/x-ultrasound caps upstream");
    check_size(buffer.get(), input_bytes_);
    process(buffer.get());
  });
}

bool Filter::run_unless_late(GstBuffer* buffer, bool can_skip, const std::function<void()>& body) {
  qos_.set_stage_skippable(can_skip);
  const double period = input_.rate > 0 ? std::min(1 / input_.rate, 1e6) : 0;
  if (qos_.should_skip(buffer, segment_, static_cast<GstClockTime>(period * GST_SECOND))) return false;
  const ProfilerRange range(GST_OBJECT_NAME(get_element()));
  const auto start_time = QosPolicy::Clock::now();
  body();
  qos_.record_processing(start_time);
  return true;
}

bool Filter::handle_sink_event(GstPtr<GstEvent> event) {
  switch (GST_EVENT_TYPE(event.get())) {
    case GST_EVENT_CAPS:
      // A failure is already on the bus; rejecting the event would only make upstream send it again.
      flow_.run_unless_failed([&] { handle_caps(event.get()); });
      return true;
    case GST_EVENT_SEGMENT: handle_segment(event.get()); break;
    case GST_EVENT_FLUSH_START: output_.set_flushing(true); break;
    case GST_EVENT_FLUSH_STOP:
      output_.set_flushing(false);
      qos_.reset();
      flow_.run_unless_failed([&] { flush(); });
      break;
    case GST_EVENT_GAP:
      if (should_drop_gap()) return true;
      break;
    case GST_EVENT_EOS:
      flow_.run_unless_failed([&] {
        drain(DrainReason::end_of_stream);
        flow_.report_unposted_flow();
      });
      break;
    default: break;
  }
  return output_.should_defer_event(event.get()) ||
         gst_pad_event_default(sink_, GST_OBJECT(get_element()), event.release());
}

void Filter::handle_caps(GstEvent* event) {
  GstCaps* caps = nullptr;
  gst_event_parse_caps(event, &caps);
  if (input_caps_ && gst_caps_is_equal(caps, input_caps_.get())) return;
  Stream input = parse_caps(caps);
  input_caps_.reset(gst_caps_ref(caps));
  input_bytes_ = input.bytes();
  configure(std::move(input));
}

// Buffered data has the timestamps of the previous segment, so it is pushed before the new one.
void Filter::handle_segment(GstEvent* event) {
  const guint64 previous_base = segment_.base;
  gst_event_copy_segment(event, &segment_);
  if (segment_.base > previous_base) flow_.run_unless_failed([&] { drain(DrainReason::new_segment); });
}

bool Filter::handle_query(GstPad* pad, GstQuery* query) {
  if (pad == sink_ && GST_QUERY_TYPE(query) == GST_QUERY_ALLOCATION) return propose_pool(query);
  if (!gst_pad_query_default(pad, GST_OBJECT(get_element()), query)) return false;
  if (GST_QUERY_TYPE(query) == GST_QUERY_LATENCY) {
    gboolean is_live = FALSE;
    GstClockTime min_latency = 0, max_latency = 0;
    gst_query_parse_latency(query, &is_live, &min_latency, &max_latency);
    gst_query_set_latency(query, is_live, min_latency + latency_,
                          GST_CLOCK_TIME_IS_VALID(max_latency) ? max_latency + latency_ : max_latency);
  }
  return true;
}

// Offers pinned host memory, from which a GPU uploads without a staging copy.
bool Filter::propose_pool(GstQuery* query) {
  gboolean needs_pool = FALSE;
  GstCaps* caps = nullptr;
  gst_query_parse_allocation(query, &caps, &needs_pool);
  if (flow_.has_failed() || !device_ || !caps || !input_caps_ || !gst_caps_is_equal(caps, input_caps_.get()))
    return false;
  const auto pool =
      needs_pool
          ? make_pool(get_element(), {device_, MemoryLocation::host, input_bytes_, 0, get_pool_budget()})
          : nullptr;
  gst_query_add_allocation_pool(query, pool.get(), clamp_pool_size(input_bytes_), 0, 0);
  return true;
}

void Filter::push_caps(OutputPort::Format format, double latency_seconds) {
  output_.push_caps(std::move(format));
  const auto latency = static_cast<GstClockTime>(latency_seconds * GST_SECOND);
  if (latency_.exchange(latency) != latency)
    gst_element_post_message(get_element(), gst_message_new_latency(GST_OBJECT(get_element())));
  GST_CAT_INFO_OBJECT(get_category(), get_element(), "running on %s", device_->get_name().c_str());
}

}  // namespace sono
