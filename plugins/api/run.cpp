#include <gst/base/gstbasesink.h>

#include <algorithm>
#include <future>
#include <utility>

#include "plugins/api/boundary.hpp"
#include "plugins/api/callback_element.hpp"
#include "plugins/base/graph.hpp"

namespace sono {
namespace {

GstPtr<GstElement> parse_pipeline(const char* description) {
  GError *raw_error = nullptr, *retry_error = nullptr;
  GstElement* raw_element =
      gst_parse_launch_full(description, nullptr, GST_PARSE_FLAG_FATAL_ERRORS, &raw_error);
  const GstPtr<GError> error(raw_error);
  if (!raw_element)  // the parser treats trailing caps as an element name
    raw_element = gst_parse_launch_full(concat(description, " ! identity").c_str(), nullptr,
                                        GST_PARSE_FLAG_FATAL_ERRORS, &retry_error);
  g_clear_error(&retry_error);
  GstPtr<GstElement> element(raw_element ? GST_ELEMENT(gst_object_ref_sink(raw_element)) : nullptr);
  if (!element)
    fail(Fault::settings, "the pipeline cannot be built: ", error ? error->message : "it is empty");
  if (GST_IS_PIPELINE(element.get())) return element;
  GstPtr<GstElement> pipeline(GST_ELEMENT(gst_object_ref_sink(gst_pipeline_new(nullptr))));
  gst_bin_add(GST_BIN(pipeline.get()), element.get());
  return pipeline;
}

// Returns whether `element` adds source pads while running, as a demuxer does. Their links are delayed.
bool has_sometimes_src(GstElement* element) {
  for (const GList* item = gst_element_get_pad_template_list(element); item; item = item->next)
    if (GST_PAD_TEMPLATE_DIRECTION(item->data) == GST_PAD_SRC &&
        GST_PAD_TEMPLATE_PRESENCE(item->data) == GST_PAD_SOMETIMES)
      return true;
  return false;
}

// Returns the only unlinked pad of `direction`, or null; throws if there are several. With
// `has_delayed_links`, only elements with sometimes pads are searched, because other pads may be linked
// later.
GstPad* find_unlinked_pad(GstBin* pipeline, GstPadDirection direction, bool has_delayed_links = false) {
  GstPad* unlinked_pad = nullptr;
  for (GList* child = GST_BIN_CHILDREN(pipeline); child; child = child->next) {
    if (has_delayed_links && !has_sometimes_src(GST_ELEMENT(child->data))) continue;
    for (GList* item = GST_ELEMENT_PADS(child->data); item; item = item->next) {
      auto* pad = GST_PAD(item->data);
      if (GST_PAD_DIRECTION(pad) != direction || gst_pad_is_linked(pad)) continue;
      if (unlinked_pad)
        fail(Fault::settings, GST_OBJECT_NAME(child->data), " and ",
             GST_OBJECT_NAME(GST_OBJECT_PARENT(unlinked_pad)),
             direction == GST_PAD_SRC ? " both have an open output; end all branches but one in a sink"
                                      : " both have an open input; check for a missing \"!\"");
      unlinked_pad = pad;
    }
  }
  return unlinked_pad;
}

GQuark get_caller_error_domain() { return g_quark_from_static_string("sono-caller-error"); }

Step make_step(GstMessage* message) {
  const bool is_error = GST_MESSAGE_TYPE(message) == GST_MESSAGE_ERROR;
  GError* raw_error = nullptr;
  char* raw_text = nullptr;
  (is_error ? gst_message_parse_error : gst_message_parse_warning)(message, &raw_error, &raw_text);
  const GstPtr<GError> error(raw_error);
  const GstPtr<gchar> debug_text(raw_text);
  Step step{is_error ? GST_SONO_ERROR : GST_SONO_WARNING, GST_MESSAGE_SRC_NAME(message), error->message};
  // Other plugins put the cause in the debug text, on the line after the source location.
  if (const char* cause = raw_text ? strchr(raw_text, '\n') : nullptr)
    step.text += concat(" (", cause + 1, ")");
  return step;
}

}  // namespace
}  // namespace sono

using namespace sono;

struct GstSonoRun {
 public:
  GstSonoRun(const char* description, bool has_input) : pipeline_(parse_pipeline(description)) {
    const auto elements = list_elements(pipeline_.get());
    for (const auto& element : elements) configure_element(element.get());
    has_user_sink_ = has_flag(pipeline_.get(), GST_ELEMENT_FLAG_SINK);
    const bool has_delayed_links =
        !has_input && std::ranges::any_of(elements, has_sometimes_src, &GstPtr<GstElement>::get);
    GstPad* sink_pad = find_unlinked_pad(get_bin(), GST_PAD_SINK, has_delayed_links);
    GstPad* src_pad = find_unlinked_pad(get_bin(), GST_PAD_SRC);
    if (sink_pad && !has_input)
      fail(Fault::settings, GST_OBJECT_NAME(GST_OBJECT_PARENT(sink_pad)),
           " has no input; provide inputs, or start the pipeline with a source");
    if (!sink_pad && has_input)
      fail(Fault::settings, "the pipeline has a source; remove either the source or the inputs");
    if (sink_pad)
      link_pair(add_element("fakesrc format=time"), add_callback("open-input", GST_SONO_INPUT), sink_pad);
    if (src_pad)
      link_pair(add_callback("open-output", GST_SONO_RESULT), add_element("fakesink async=false"), src_pad);
    if (!has_flag(pipeline_.get(), GST_ELEMENT_FLAG_SINK))
      fail(Fault::settings, "the pipeline has no output; end it in a filter or a sink");
    gst_bus_set_sync_handler(bus_.get(), on_message, this, nullptr);
  }

  ~GstSonoRun() {
    stop();
    gst_bus_set_sync_handler(bus_.get(), nullptr, nullptr, nullptr);
    queue_->steps.clear();
  }

  void stop() {
    bool has_started = true, should_drain = false;
    std::call_once(start_flag_, [&] { has_started = false; });
    queue_->update([&] {
      if (!std::exchange(queue_->is_closed, true))
        should_drain = queue_->is_draining = has_started && has_user_sink_ && !queue_->has_ended;
    });
    if (should_drain) end_stream();
    gst_element_set_state(pipeline_.get(), GST_STATE_NULL);
    post_step({GST_SONO_ERROR, "pipeline", "the run was stopped"});
  }

  const GstSonoStep& get_next_step(int timeout_ms) {
    std::call_once(start_flag_, [&] {
      if (gst_element_set_state(pipeline_.get(), GST_STATE_PLAYING) == GST_STATE_CHANGE_FAILURE)
        post_step({GST_SONO_ERROR, "pipeline", "failed to start"});  // queued after the cause, if any
    });
    if (step_.type == GST_SONO_ERROR || step_.type == GST_SONO_END) return step_view_;
    if (step_.callback) submit_answer(nullptr);
    step_ = {};
    if (is_latency_stale_.exchange(false)) gst_bin_recalculate_latency(get_bin());
    {
      std::unique_lock lock(queue_->mutex);
      auto& steps = queue_->steps;
      const auto has_step = [&] { return !steps.empty(); };
      if (timeout_ms < 0) queue_->condition.wait(lock, has_step);
      if (queue_->condition.wait_for(lock, std::chrono::milliseconds(timeout_ms), has_step)) {
        step_ = std::move(steps.front());
        steps.pop_front();
      }
    }
    if (step_.type == GST_SONO_RESULT) submit_answer(nullptr);
    const BufferTiming timing =
        step_.sample ? get_timing(gst_sample_get_buffer(step_.sample.get())) : BufferTiming{};
    const unsigned flags = (timing.is_outlier ? GST_SONO_OUTLIER : 0) |
                           (timing.rank_changed ? GST_SONO_RANK_CHANGED : 0) |
                           (timing.follows_outlier ? GST_SONO_FOLLOWS_OUTLIER : 0);
    step_view_ = {step_.type, step_.element.c_str(), step_.text.empty() ? nullptr : step_.text.c_str()};
    step_view_.sample = step_.sample.get();
    step_view_.layout = step_.layout.to_dl_tensor();
    step_view_.time = timing.time;
    step_view_.sequence = timing.sequence;
    step_view_.discontinuity = timing.is_discontinuous;
    step_view_.flags = flags;
    step_view_.scanner_time = timing.scanner_time;
    return step_view_;
  }

  void submit_answer(const GstSonoAnswer* answer, unsigned flags = 0) {
    if (!step_.callback) {
      if (answer) adopt_tensor(answer->tensor);
      fail(Fault::settings, "the current step does not expect an answer");
    }
    step_.callback->submit_answer(answer, flags, step_.sample.get());
    step_.callback = nullptr;
  }

  // Posts an error on each source, which the sinks find at EOS. on_message() ignores errors of this domain,
  // so the stream still drains.
  void mark_failed(const char* reason) {
    const GstPtr<GError> error(g_error_new_literal(get_caller_error_domain(), 0, reason));
    for (const auto& element : list_elements(pipeline_.get()))
      if (has_flag(element.get(), GST_ELEMENT_FLAG_SOURCE))
        gst_element_post_message(element.get(),
                                 gst_message_new_error(GST_OBJECT(element.get()), error.get(), nullptr));
  }

 private:
  GstBin* get_bin() const { return GST_BIN(pipeline_.get()); }

  // Sends EOS, because muxers finalise their files only then. Sending it waits for the source's streaming
  // thread, which may be blocked until it is flushed, so it is sent from another thread.
  void end_stream() {
    constexpr std::chrono::seconds kDrainTimeout{10};
    const auto sources = collect_elements(gst_bin_iterate_sources(get_bin()));
    const auto eos_future = std::async(std::launch::async, [&] {
      for (const auto& source : sources) gst_element_send_event(source.get(), gst_event_new_eos());
    });
    std::unique_lock lock(queue_->mutex);
    queue_->condition.wait_for(lock, kDrainTimeout, [&] { return queue_->has_ended; });
    lock.unlock();
    const auto flush_pad = [](GstElement*, GstPad* pad, gpointer) -> gboolean {
      gst_pad_push_event(pad, gst_event_new_flush_start());
      return TRUE;
    };
    while (eos_future.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready)
      for (const auto& source : sources) gst_element_foreach_src_pad(source.get(), flush_pad, nullptr);
  }

  void configure_element(GstElement* element) {
    const std::string_view factory_name = get_factory_name(element);
    if (factory_name == "appsrc" || factory_name == "appsink")
      fail(Fault::settings, factory_name, " is not supported; remove it and leave its peer unlinked");
    if (factory_name == CallbackElement::kName)
      CallbackElement::get_instance<CallbackElement>(element).attach(queue_, GST_SONO_CALL);
    // A sink that retained an input buffer would block the request for the next input.
    if (GST_IS_BASE_SINK(element)) {
      gst_base_sink_set_last_sample_enabled(GST_BASE_SINK(element), FALSE);
      if (!gst_base_sink_get_sync(GST_BASE_SINK(element)))
        gst_base_sink_set_async_enabled(GST_BASE_SINK(element), FALSE);
    }
  }

  GstElement* add_element(const std::string& description) {
    GstElement* element = gst_parse_launch(description.c_str(), nullptr);
    if (!element) fail(Fault::not_found, "GStreamer's core elements are missing; install them");
    if (!gst_bin_add(get_bin(), element))
      fail(Fault::settings, "the names open-input and open-output are reserved; rename the element");
    return element;
  }

  GstElement* add_callback(const char* name, GstSonoStepType role) {
    GstElement* element = add_element(concat(CallbackElement::kName, " name=", name));
    CallbackElement::get_instance<CallbackElement>(element).attach(queue_, role);
    return element;
  }

  // Links `upstream` to `downstream`. The pair precedes `open_pad` if `open_pad` is a sink pad, and follows
  // it otherwise.
  static void link_pair(GstElement* upstream, GstElement* downstream, GstPad* open_pad) {
    gst_element_link(upstream, downstream);
    const bool is_input = GST_PAD_IS_SINK(open_pad);
    const GstPtr<GstPad> pad(is_input ? gst_element_get_static_pad(downstream, "src")
                                      : gst_element_get_static_pad(upstream, "sink"));
    gst_pad_link(is_input ? pad.get() : open_pad, is_input ? open_pad : pad.get());
  }

  void post_step(Step step) {
    queue_->update([&] {
      queue_->has_ended |= step.type == GST_SONO_END || step.type == GST_SONO_ERROR;
      if (step.type != GST_SONO_END || !queue_->is_closed) queue_->steps.push_back(std::move(step));
    });
  }

  static GstBusSyncReply on_message(GstBus* /*bus*/, GstMessage* raw_message, gpointer data) {
    auto& self = *static_cast<GstSonoRun*>(data);
    const GstPtr<GstMessage> message(raw_message);
    switch (GST_MESSAGE_TYPE(raw_message)) {
      case GST_MESSAGE_ERROR:
        if (parse_error(raw_message)->domain != get_caller_error_domain())
          self.post_step(make_step(raw_message));
        break;
      case GST_MESSAGE_WARNING: self.post_step(make_step(raw_message)); break;
      case GST_MESSAGE_EOS: self.post_step({GST_SONO_END}); break;
      case GST_MESSAGE_LATENCY: self.is_latency_stale_ = true; break;
      default: break;
    }
    return GST_BUS_DROP;
  }

  std::shared_ptr<StepQueue> queue_ = std::make_shared<StepQueue>();
  GstPtr<GstElement> pipeline_;
  GstPtr<GstBus> bus_{gst_element_get_bus(pipeline_.get())};
  bool has_user_sink_ = false;
  std::once_flag start_flag_;
  std::atomic<bool> is_latency_stale_ = false;
  Step step_;
  GstSonoStep step_view_{};
};

GstSonoRun* gst_sono_run_new(const char* description, gboolean has_input, GError** error) {
  return run_api_call(error, [&] {
    CallbackElement::register_once();
    return new GstSonoRun(description ? description : "", has_input);
  });
}

const GstSonoStep* gst_sono_run_next(GstSonoRun* run, int timeout_ms) {
  const CudaContextGuard guard;
  return &run->get_next_step(timeout_ms);
}

gboolean gst_sono_run_answer(GstSonoRun* run, const GstSonoAnswer* answer, GError** error) {
  return gst_sono_run_answer_full(run, answer, 0, error);
}

gboolean gst_sono_run_answer_full(GstSonoRun* run, const GstSonoAnswer* answer, guint flags, GError** error) {
  return run_api_call(error, [&] {
    run->submit_answer(answer, flags);
    return true;
  });
}

void gst_sono_run_mark_failed(GstSonoRun* run, const char* reason) {
  run->mark_failed(reason ? reason : "the caller failed");
}

void gst_sono_run_stop(GstSonoRun* run) {
  const CudaContextGuard guard;
  run->stop();
}

void gst_sono_run_free(GstSonoRun* run) {
  const CudaContextGuard guard;
  delete run;
}
