#include "plugins/base/filter.hpp"

#include <algorithm>
#include <utility>

#include "core/base/error.hpp"
#include "plugins/base/changes.hpp"
#include "plugins/base/filter_element.hpp"
#include "plugins/base/memory.hpp"
#include "plugins/base/report.hpp"
#include "plugins/base/stage_runner.hpp"

namespace sono {
namespace {

// Connects a StageRunner to the properties and pads of a filter.
class StageFilter final : public Filter, private StageHost {
 public:
  StageFilter(GstElement* element, const ElementType& type, StageFactory factory, FilterOptions options)
      : Filter(element, type),
        type_(type),
        factory_(factory),
        options_(options),
        late_picture_guard_(element) {}

 private:
  void configure(Stream input) override {
    state_.is_skipping = input.nominal_frame_count > 0 && options_.skips_partial_ensembles &&
                         get_filter_settings().skip_partial;
    if (state_.is_skipping)
      return warn(concat("skipped an ensemble that has only ", input.size("frame"), " of ",
                         input.nominal_frame_count, " frames; set skip-partial=false to filter it too"));
    input_ = std::move(input);
    device_ = &choose_device(get_filter_settings().device, get_device_name(input_caps_.get()));
    gst_pad_check_reconfigure(src_);
    update_stage(true);
  }

  // Passes the current input, device and settings to the runner, and pushes the resulting caps.
  void update_stage(bool may_have_new_peer) {
    const Snapshot settings = get_effective_settings(initial_settings_);
    const bool must_adapt = may_have_new_peer && options_.adapt_settings;
    std::optional<std::any> new_settings;
    if (!runner_ || must_adapt || !has_equal_values(settings, applied_settings_)) {
      new_settings = settings.values.back();
      if (options_.adapt_settings)
        options_.adapt_settings(*new_settings, GstPtr<GstCaps>(gst_pad_peer_query_caps(src_, nullptr)).get());
    }
    if (!runner_) {
      check_ranges(settings);
      initial_stage_settings_ = settings.values.back();
      runner_.emplace(factory_, static_cast<StageHost&>(*this));
    }
    if (const auto error = runner_->configure(*device_, input_, std::move(new_settings))) {
      restore_settings(applied_settings_, settings);
      warn(concat("kept the previous settings: ", *error));
    } else {
      applied_settings_ = settings;
    }
    flow_.check_drain_flow();

    Stream output = runner_->get_output();
    record_changes(output, type_.info.name, type_.tables.back(), initial_stage_settings_,
                   applied_settings_.values.back());
    push_caps(output_.negotiate(output, *device_, false, get_pool_budget()),
              runner_->get_stage().get_latency());
    output_.ensure_pool();
  }

  void process(GstBuffer* buffer) override {
    BufferTiming timing = get_timing(buffer);
    timing.is_discontinuous |= std::exchange(state_.was_skipped, state_.is_skipping);
    if (state_.pending_input_count) ++*state_.pending_input_count;
    if (state_.is_skipping) return;
    sync_controllers(GST_BUFFER_PTS(buffer));
    const bool may_have_new_peer = gst_pad_check_reconfigure(src_);
    if (may_have_new_peer || get_revision() != applied_settings_.revision) update_stage(may_have_new_peer);
    state_.was_skipped = !run_unless_late(buffer, runner_->get_stage().can_skip_input(), [&] {
      if (is_renderer()) late_picture_guard_.update_displays();
      state_.current_input = buffer;
      runner_->process(buffer, timing);
      state_.current_input = nullptr;
    });
    flow_.throw_deferred_flow();
  }

  void sync_controllers(GstClockTime pts) {
    if (!GST_CLOCK_TIME_IS_VALID(pts) || segment_.format != GST_FORMAT_TIME) return;
    const GstClockTime time = gst_segment_to_stream_time(&segment_, GST_FORMAT_TIME, pts);
    if (GST_CLOCK_TIME_IS_VALID(time)) gst_object_sync_values(GST_OBJECT(get_element()), time);
  }

  void drain(DrainReason reason) override {
    if (runner_) runner_->drain(reason);
    flow_.check_drain_flow();
    // After another element's error, a missing result is only its consequence.
    if (reason != DrainReason::end_of_stream || flow_.has_upstream_failure()) return;
    if (runner_) runner_->get_stage().check_result();
    if (state_.pending_input_count > 0)
      fail(Fault::format, "no output was produced: the ", *state_.pending_input_count,
           " input buffers hold too few frames for one result; use a smaller ensemble or window, or a longer "
           "recording");
  }

  void flush() override {
    state_.has_output = false;
    state_.pending_input_count.reset();  // a seek may leave too few frames for a result
    if (runner_) runner_->reset();
  }

  void stop() override {
    late_picture_guard_.reset();
    runner_.reset();
    state_ = {};
  }

  bool is_renderer() const { return std::ranges::contains(type_.info.output, Kind::picture); }
  // compositor draws a gap event as a blank frame, but repeats the last frame if it receives nothing.
  bool should_drop_gap() const override { return state_.has_output && is_renderer(); }

  void check_settings(const std::any& settings) const override { type_.tables.back().check_ranges(settings); }
  void check_output(const Stream& output) const override {
    output_.negotiate(output, *device_, false, get_pool_budget());
  }

  void emit(const BufferTiming& timing, const std::function<void(void*)>& fill) override {
    state_.pending_input_count.reset();
    state_.has_output = true;
    flow_.run_push([&] {
      GstPtr<GstBuffer> buffer = output_.acquire();
      runner_->write_output(*get_tensor_buffer(buffer.get()), fill);
      // An input's metas, such as the scanner time, apply only to the output with the same timestamp.
      if (state_.current_input && timing.time == get_timing(state_.current_input).time)
        gst_buffer_copy_into(buffer.get(), state_.current_input, GST_BUFFER_COPY_META, 0, -1);
      set_timing(buffer.get(), timing);
      output_.push(std::move(buffer));
    });
  }

  void warn(const std::string& message) override { post_warning(get_element(), message); }
  void report(const std::string& name, const Report& fields) override {
    post_report(name, fields);
    gst_pad_push_event(
        src_, gst_event_new_custom(GST_EVENT_CUSTOM_DOWNSTREAM, to_structure(name, fields).release()));
  }

  struct StreamingState {
    GstBuffer* current_input = nullptr;
    bool is_skipping = false;  // the input caps describe a partial ensemble that is to be skipped
    bool was_skipped = false;  // the previous input was skipped, as partial or as late
    bool has_output = false;   // since the start or the last flush
    std::optional<int64_t> pending_input_count = 0;  // since the start; empty after an output or a flush
  };

  const ElementType& type_;
  StageFactory factory_;
  FilterOptions options_;
  LatePictureGuard late_picture_guard_;
  Snapshot applied_settings_;
  std::any initial_stage_settings_;  // at the start of the stream
  StreamingState state_;
  std::optional<StageRunner> runner_;
};

}  // namespace

bool register_stage_filter(GstPlugin* plugin, ElementInfo info, PropertyTable table, StageFactory factory,
                           FilterOptions options) {
  PropertyTable filter_table = make_filter_table(true);
  if (options.skips_partial_ensembles)
    filter_table.rows.push_back(flag("skip-partial", &FilterSettings::skip_partial,
                                     "Skip a partial ensemble, such as the last of a recording")
                                    .set_mutable_ready());
  const auto create = [=](GstElement* element, const ElementType& type) {
    return std::make_unique<StageFilter>(element, type, factory, options);
  };
  return register_element(plugin, {std::move(info),
                                   "Filter/Ultrasound",
                                   GST_TYPE_ELEMENT,
                                   {std::move(filter_table), std::move(table)},
                                   Filter::init_class,
                                   create});
}

}  // namespace sono
