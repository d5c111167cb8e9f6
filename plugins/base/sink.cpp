#include "plugins/base/sink.hpp"

#include <gst/base/gstbasesink.h>

#include <utility>

#include "core/model/continuity.hpp"
#include "plugins/base/flow_state.hpp"
#include "plugins/base/stall_watchdog.hpp"

namespace sono {
namespace {

GstBaseSinkClass* get_parent_class() { return GST_BASE_SINK_CLASS(g_type_class_peek(GST_TYPE_BASE_SINK)); }

constexpr std::chrono::seconds kStallTimeout{3};  // for one blocked call, after kEosRequestEvent

// Returns the int64, double and string fields of `structure`. Arrays are omitted.
Report parse_report(const GstStructure* structure) {
  Report fields;
  for (int i = 0; i < gst_structure_n_fields(structure); ++i) {
    const char* name = gst_structure_nth_field_name(structure, i);
    const GValue* value = gst_structure_get_value(structure, name);
    if (G_VALUE_HOLDS_INT64(value)) fields[name] = int64_t{g_value_get_int64(value)};
    if (G_VALUE_HOLDS_DOUBLE(value)) fields[name] = g_value_get_double(value);
    if (const char* text = gst_structure_get_string(structure, name)) fields[name] = std::string(text);
  }
  return fields;
}

// Returns the paths of the files that the sources in `element`'s pipeline read.
std::vector<std::string> list_input_files(GstElement* element) {
  std::vector<std::string> paths;
  for (const auto& child : list_elements(get_pipeline(element).get()))
    for (const char* name : {"location", "acquisition", "description"}) {
      const GParamSpec* property = g_object_class_find_property(G_OBJECT_GET_CLASS(child.get()), name);
      if (!property || property->value_type != G_TYPE_STRING ||
          !has_flag(child.get(), GST_ELEMENT_FLAG_SOURCE))
        continue;
      gchar* path = nullptr;
      g_object_get(child.get(), name, &path, nullptr);
      if (path) paths.emplace_back(GstPtr<gchar>(path).get());
    }
  return paths;
}

// The pad's stream lock guards state_. mutex_ guards the lifetime of consumer_ for other threads.
//
// GstBaseSink's preroll waits for a first buffer, which would stall a tee that has no queues or a branch with
// output only at EOS. It is disabled, and the sink posts ASYNC_START and ASYNC_DONE without waiting for data.
class Sink final : public ElementBase, private Reporter {
 public:
  Sink(GstElement* element, const ElementType& element_type, std::shared_ptr<const SinkType> type)
      : ElementBase(element, element_type), type_(std::move(type)), flow_(element) {
    gst_base_sink_set_sync(get_base(), FALSE);
    gst_base_sink_set_last_sample_enabled(get_base(), FALSE);  // it would retain a pool buffer
    gst_base_sink_set_async_enabled(get_base(), FALSE);
  }

  GstStateChangeReturn change_state(GstStateChange transition) {
    const bool is_starting = transition == GST_STATE_CHANGE_READY_TO_PAUSED;
    if (is_starting && !try_run(get_element(), [&] { open(); })) return GST_STATE_CHANGE_FAILURE;
    const auto result = GST_ELEMENT_CLASS(get_parent_class())->change_state(get_element(), transition);
    if (transition == GST_STATE_CHANGE_PAUSED_TO_READY) {
      watchdog_.stop();
      finish(StreamEnd::aborted, false);
      set_consumer(nullptr);
    }
    if (!is_starting || result != GST_STATE_CHANGE_SUCCESS || !GST_OBJECT_PARENT(get_element()))
      return result;
    post_async_start();
    gst_element_continue_state(get_element(), GST_STATE_CHANGE_SUCCESS);
    post_async_done();
    return GST_STATE_CHANGE_ASYNC;
  }

  void interrupt(bool is_interrupted) {
    const std::scoped_lock lock(mutex_);
    if (consumer_) consumer_->interrupt(is_interrupted);
  }

  bool handle_caps(GstCaps* caps) {
    const GstFlowReturn flow = flow_.run_unless_failed([&] {
      Stream stream = parse_caps(caps);
      consumer_->check_stream(stream);
      state_.is_stream_set = state_.is_stream_set && stream == state_.stream;
      state_.stream = std::move(stream);
    });
    return flow == GST_FLOW_OK;
  }

  bool handle_event(GstEvent* event) {
    const GstEventType type = GST_EVENT_TYPE(event);
    const GstStructure* structure = gst_event_get_structure(event);
    if (type == GST_EVENT_CUSTOM_DOWNSTREAM && structure)
      flow_.run_unless_failed([&] { forward_report(structure); });
    if (type == GST_EVENT_CUSTOM_DOWNSTREAM_OOB && gst_event_has_name(event, kEosRequestEvent))
      watchdog_.start(kStallTimeout, [this] { interrupt(true); });
    if (type == GST_EVENT_FLUSH_START) post_async_start();
    if (type == GST_EVENT_FLUSH_STOP) {
      watchdog_.stop();
      state_.first_offset.reset();
    }
    const bool is_handled = get_parent_class()->event(get_base(), event);
    if (type == GST_EVENT_FLUSH_STOP) post_async_done();
    return is_handled;
  }

  GstFlowReturn wait_for_event(GstEvent* event) {
    const GstFlowReturn flow = get_parent_class()->wait_event(get_base(), event);
    if (flow == GST_FLOW_OK && GST_EVENT_TYPE(event) == GST_EVENT_EOS) finish(classify_eos(), true);
    return flow;
  }

  GstFlowReturn render(GstBuffer* buffer) {
    const int64_t frame_count = state_.stream ? get_frame_count(*state_.stream) : 1;
    state_.input_frame_count += frame_count;
    state_.is_finished = false;
    if (state_.is_dropping) return GST_FLOW_OK;
    return flow_.run_unless_failed([&] {
      try {
        consume_buffer(buffer, frame_count);
      } catch (const Error&) {
        report_counts();  // first, because most applications stop reading the bus at an error
        throw;
      }
    });
  }

 private:
  GstBaseSink* get_base() const { return GST_BASE_SINK(get_element()); }

  void open() {
    const Snapshot settings = take_snapshot();
    check_ranges(settings);
    state_ = {};
    is_async_pending_ = false;
    flow_.start();
    auto consumer = type_->open(settings.values.back(), *this);
    consumer->protect_input_files(list_input_files(get_element()));
    set_consumer(std::move(consumer));
  }

  // With async=true, GstBaseSink posts both messages.
  void post_async_start() {
    if (!gst_base_sink_is_async_enabled(get_base()) && !is_async_pending_.exchange(true))
      gst_element_post_message(get_element(), gst_message_new_async_start(GST_OBJECT(get_element())));
  }

  void post_async_done() {
    if (is_async_pending_.exchange(false))
      gst_element_post_message(get_element(),
                               gst_message_new_async_done(GST_OBJECT(get_element()), GST_CLOCK_TIME_NONE));
  }

  // Shifts `timing` so that a segment that follows another without a flush, as from concat, starts at the end
  // of the previous one.
  BufferTiming rebase_timing(BufferTiming timing) {
    const GstSegment& segment = get_base()->segment;
    if (timing.time < 0 || segment.format != GST_FORMAT_TIME) return timing;
    const int64_t offset = static_cast<int64_t>(segment.base) - static_cast<int64_t>(segment.start);
    if (!state_.first_offset) state_.first_offset = state_.last_offset = offset;
    if (std::exchange(state_.last_offset, offset) != offset) consumer_->start_segment();
    const int64_t shift = std::max(offset - *state_.first_offset, -timing.time);
    timing.time += shift;
    if (timing.utc_start >= 0) timing.utc_start -= shift;
    return timing;
  }

  // A report's "time" refers to a buffer, so it is shifted like that buffer's.
  void forward_report(const GstStructure* structure) {
    Report fields = parse_report(structure);
    if (const auto field = fields.find("time"); field != fields.end())
      if (auto* time = std::get_if<int64_t>(&field->second)) *time = rebase_timing({.time = *time}).time;
    consumer_->handle_report(gst_structure_get_name(structure), fields);
  }

  void consume_buffer(GstBuffer* buffer, int64_t frame_count) {
    if (!state_.stream)
      fail(Fault::format, "a buffer arrived with no caps; set application/x-ultrasound caps upstream");
    check_size(buffer, state_.stream->bytes());
    if (!state_.is_stream_set) retry_after_pause([&] { consumer_->set_stream(*state_.stream); });
    state_.is_stream_set = true;
    if (state_.is_dropping) return;
    const MappedBuffer mapping(buffer, GST_MAP_READ);
    retry_after_pause([&] {
      if (consumer_->consume(mapping.data(), rebase_timing(get_timing(buffer))))
        state_.written_frame_count += frame_count;
    });
  }

  void set_consumer(std::unique_ptr<Consumer> consumer) {
    const std::scoped_lock lock(mutex_);
    consumer_.swap(consumer);
  }

  // Runs `body`, and repeats it after a pause has interrupted it. If the watchdog interrupts it, sets
  // `is_dropping` and returns. The caller must hold the preroll lock.
  void retry_after_pause(const std::function<void()>& body) {
    while (true) {
      try {
        const StallWatchdog::CallScope call(watchdog_);
        return body();
      } catch (const InterruptedException&) {
        if (watchdog_.has_expired()) return start_dropping();
      }
      check_flow(gst_base_sink_wait_preroll(get_base()));
    }
  }

  void start_dropping() {
    state_.is_dropping = true;
    warn(
        concat("still blocked ", kStallTimeout.count(),
               " s after EOS was requested; the remaining buffers are dropped and the output is incomplete"));
  }

  // Posts an error for a stream with no buffers, unless another error explains it.
  StreamEnd classify_eos() {
    if (state_.is_dropping || flow_.has_upstream_failure()) return StreamEnd::aborted;
    flow_.run_unless_failed([&] {
      if (state_.input_frame_count == 0)
        fail(Fault::format,
             "no data arrived before the end of the stream, so nothing was written; check the source's "
             "settings and the warnings from upstream");
    });
    return flow_.has_failed() ? StreamEnd::aborted : StreamEnd::complete;
  }

  void finish(StreamEnd reason, bool is_streaming) {
    if (!consumer_ || state_.is_finished) return;
    const GstFlowReturn flow = flow_.run_cleanup([&] {
      try {
        is_streaming ? retry_after_pause([&] { consumer_->finish(reason); }) : consumer_->finish(reason);
      } catch (const InterruptedException&) {
        GST_CAT_DEBUG_OBJECT(get_category(), get_element(), "interrupted while finishing the output");
      }
    });
    if (flow == GST_FLOW_FLUSHING) return;
    state_.is_finished = true;
    report_counts();
  }

  void report_counts() {
    report(type_->info.name, {{"frames-in", state_.input_frame_count},
                              {"frames-written", state_.written_frame_count},
                              {"frames-dropped", state_.input_frame_count - state_.written_frame_count}});
  }

  void warn(const std::string& message) override { post_warning(get_element(), message); }
  void report(const std::string& name, const Report& fields) override { post_report(name, fields); }

  std::shared_ptr<const SinkType> type_;
  std::mutex mutex_;
  std::unique_ptr<Consumer> consumer_;
  FlowState flow_;
  StallWatchdog watchdog_;
  std::atomic<bool> is_async_pending_ = false;  // ASYNC_START has been posted, and ASYNC_DONE has not
  struct {
    std::optional<Stream> stream;
    std::optional<int64_t> first_offset;  // running time minus timestamp, in the first segment
    int64_t last_offset = 0;              // running time minus timestamp, in the latest segment
    bool is_dropping = false;             // the watchdog has interrupted a call
    bool is_stream_set = false;           // `stream` has been passed to the consumer
    bool is_finished = false;
    int64_t input_frame_count = 0, written_frame_count = 0;  // a map counts as one frame
  } state_;
};

Sink& get_sink(gpointer element) { return ElementBase::get_instance<Sink>(element); }

template <bool kIsInterrupted>
gboolean interrupt(GstBaseSink* sink) {
  get_sink(sink).interrupt(kIsInterrupted);
  return TRUE;
}

void init_class(gpointer klass) {
  GST_ELEMENT_CLASS(klass)->change_state = [](GstElement* element, GstStateChange transition) {
    return get_sink(element).change_state(transition);
  };
  auto* sink_class = GST_BASE_SINK_CLASS(klass);
  sink_class->set_caps = [](GstBaseSink* s, GstCaps* caps) -> gboolean {
    return get_sink(s).handle_caps(caps);
  };
  sink_class->event = [](GstBaseSink* s, GstEvent* event) -> gboolean {
    return get_sink(s).handle_event(event);
  };
  sink_class->wait_event = [](GstBaseSink* s, GstEvent* event) { return get_sink(s).wait_for_event(event); };
  sink_class->render = [](GstBaseSink* s, GstBuffer* buffer) { return get_sink(s).render(buffer); };
  sink_class->unlock = interrupt<true>;
  sink_class->unlock_stop = interrupt<false>;
}

}  // namespace

bool register_sink(GstPlugin* plugin, SinkType type) {
  for (Property& row : type.table.rows) row.is_live = false;
  const auto shared_type = std::make_shared<const SinkType>(std::move(type));
  const auto create = [shared_type](GstElement* element, const ElementType& element_type) {
    return std::make_unique<Sink>(element, element_type, shared_type);
  };
  return register_element(
      plugin,
      {shared_type->info, "Sink/Ultrasound", GST_TYPE_BASE_SINK, {shared_type->table}, init_class, create});
}

}  // namespace sono
