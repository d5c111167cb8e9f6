#include "plugins/elements/live_source.hpp"

#include <algorithm>
#include <cmath>

#include "core/base/text.hpp"
#include "core/link/clock_mapper.hpp"
#include "core/link/wire.h"
#include "core/model/duration.hpp"
#include "plugins/base/memory.hpp"
#include "plugins/base/push_source.hpp"

namespace sono {
namespace {

using namespace std::chrono_literals;
using link::ReceivedItem, link::ReceiveQueue, link::Receiver, link::Ring, link::ClockMapper, link::TimeSource;

struct BaseSettings {
  std::string device = "auto";
  double latency = 0.1;
  std::string description;
};

enum { kStatusTable = 1, kPortRow = 0 };

std::vector<PropertyTable> make_tables(std::vector<Property> properties) {
  PropertyTable base_table{
      BaseSettings{},
      {text("device", &BaseSettings::device, "The GPU to pin the ring for: auto, cuda, cuda:N or cpu (none)"),
       number("latency", &BaseSettings::latency, 0, 3600,
              "Latency in seconds for transport and processing, added to a buffer's acquisition time"),
       text("description", &BaseSettings::description,
            "A JSON file that describes the expected stream, for setup before a producer connects")}};
  PropertyTable status_table{
      0,
      {{"port", "The listening TCP port; 0 if there is none", G_TYPE_INT, nullptr,
        [](const std::any&, GValue* value) { g_value_set_int(value, 0); }, 0, 65535},
       {"stats", "Counts of buffers (received, waiting, dropped, lost), producers and refusals",
        GST_TYPE_STRUCTURE, nullptr, [](const std::any&, GValue*) {}}}};
  std::vector<PropertyTable> tables{base_table, status_table, {Receiver::Settings{}, std::move(properties)}};
  for (PropertyTable& table : tables)
    for (Property& row : table.rows) row.is_live = false;
  return tables;
}

int64_t to_nanoseconds(double seconds) { return std::llround(std::clamp(seconds, 0.0, 1e6) * 1e9); }

// Only the streaming thread accesses state_. mutex_ guards the lifetime of receiver_ for other threads.
class LiveSource final : public PushSource, private Receiver::Delegate {
 public:
  LiveSource(GstElement* element, const ElementType& type) : PushSource(element, type) {
    gst_base_src_set_live(get_base(), TRUE);
  }

  GstStateChangeReturn change_state(GstStateChange transition) override {
    const bool has_new_settings =
        transition == GST_STATE_CHANGE_READY_TO_PAUSED && get_revision() != applied_revision_;
    if ((transition == GST_STATE_CHANGE_NULL_TO_READY || has_new_settings) &&
        !try_run(get_element(), [&] { listen(); }))
      return GST_STATE_CHANGE_FAILURE;
    if (transition == GST_STATE_CHANGE_READY_TO_PAUSED) {
      has_failed_ = false;
      final_item_count_ = INT64_MAX;
    }
    const auto result = GST_ELEMENT_CLASS(get_parent_class())->change_state(get_element(), transition);
    if (transition == GST_STATE_CHANGE_PAUSED_TO_READY && receiver_) {
      state_ = {};
      receiver_->reopen();
    }
    if (transition == GST_STATE_CHANGE_READY_TO_NULL) stop_listening();
    return result;
  }

  void get_property(size_t table_index, size_t row_index, GValue* value) override {
    if (table_index != kStatusTable) return ElementBase::get_property(table_index, row_index, value);
    const std::scoped_lock lock(mutex_);
    if (row_index == kPortRow) return g_value_set_int(value, receiver_ ? receiver_->get_port() : 0);
    const ReceiveQueue::Counts counts = receiver_ ? get_queue().get_counts() : final_counts_;
    g_value_take_boxed(value, gst_structure_new("stats", "received", G_TYPE_INT64, counts.received_count,  //
                                                "waiting", G_TYPE_INT64, counts.waiting_count,             //
                                                "dropped", G_TYPE_INT64, counts.dropped_count,             //
                                                "lost", G_TYPE_INT64, counts.lost_count,                   //
                                                "producers", G_TYPE_INT64, counts.producer_count,          //
                                                "refusals", G_TYPE_INT64, counts.refusal_count, nullptr));
  }

  bool handle_query(GstQuery* query) override {
    if (GST_QUERY_TYPE(query) != GST_QUERY_LATENCY) return PushSource::handle_query(query);
    gst_query_set_latency(query, TRUE, get_latency(), GST_CLOCK_TIME_NONE);
    return true;
  }

  void set_unlocked(bool is_unlocked) { is_unlocked_ = is_unlocked; }

  // The buffers in the ring have been acknowledged to the producer, so they are pushed before EOS.
  bool defer_eos() override {
    const std::scoped_lock lock(mutex_);
    if (!receiver_ || gst_pad_get_task_state(get_pad()) != GST_TASK_STARTED) return false;
    const ReceiveQueue::Counts counts = get_queue().get_counts();
    interruption_at_end_ = get_queue().get_interruption();
    final_item_count_ = counts.received_count + counts.dropped_count + counts.waiting_count;
    return true;
  }

  GstPtr<GstBuffer> create() override {
    while (!is_unlocked_ && !has_failed_) {
      check_flow(gst_base_src_wait_playing(get_base()));
      if (const auto counts = get_queue().get_counts();
          counts.received_count + counts.dropped_count >= final_item_count_)
        end_stream(get_failure_at_end());
      if (expected_stream_ && !gst_pad_has_current_caps(get_pad())) push_caps(*expected_stream_);
      std::optional<ReceivedItem> item = get_queue().pop(10ms);
      if (!item) {
        check_reconnect_timeout();
        send_gap();
        continue;
      }
      if (!item->ring) end_stream(item->failure);
      switch_ring(item->ring);
      if (item->data) return wrap_item(*item);
    }
    throw FlowException{is_unlocked_ ? GST_FLOW_FLUSHING : GST_FLOW_ERROR};
  }

 private:
  ReceiveQueue& get_queue() const { return receiver_->get_queue(); }
  int64_t get_latency() const { return acquisition_ns_ + extra_latency_ns_; }

  // ---- The receiver ----

  void listen() {
    stop_listening();
    has_failed_ = false;
    const Snapshot settings = take_snapshot();
    check_ranges(settings);
    const auto& base_settings = settings.get<BaseSettings>();
    const auto& receiver_settings = settings.get<Receiver::Settings>();
    expected_stream_.reset();
    if (const std::string& path = base_settings.description; !path.empty())
      check_stream(expected_stream_.emplace(stream_from_json(read_text_file(path, "description"))));
    device_ = &choose_device(base_settings.device, {});
    extra_latency_ns_ = to_nanoseconds(base_settings.latency);
    reconnect_timeout_ = receiver_settings.reconnect_timeout;
    auto receiver = std::make_unique<Receiver>(receiver_settings, static_cast<Delegate&>(*this));
    const std::scoped_lock lock(mutex_);
    receiver_ = std::move(receiver);
    applied_revision_ = settings.revision;
  }

  void stop_listening() {
    std::unique_ptr<Receiver> receiver;  // destroyed after unlocking: its thread may need mutex_
    const std::scoped_lock lock(mutex_);
    if (receiver_) final_counts_ = get_queue().get_counts();
    receiver = std::move(receiver_);
  }

  void check_stream(const Stream& stream) override {
    const GstPtr<GstCaps> peer_caps(gst_pad_peer_query_caps(get_pad(), nullptr));
    if (!gst_caps_can_intersect(to_caps(stream).get(), peer_caps.get()))
      fail(Fault::format, "the downstream element does not accept ", to_string(stream.kind), " data of ",
           stream.get_axis_names(), "; send another kind, or change the pipeline");
  }
  void handle_error(const Error& error) override {
    post_error(get_element(), error.get_fault(), error.what());
  }
  void warn(const std::string& message) override { post_warning(get_element(), message); }
  void report(const std::string& name, const Report& fields) override { post_report(name, fields); }

  // ---- Streaming ----

  void switch_ring(const std::shared_ptr<Ring>& ring) {
    if (state_.ring.lock() == ring) return;
    try {
      ring->pin(*device_);
    } catch (const Error& error) {
      warn(concat("uploads will be slower, because the ring could not be pinned: ", error.what()));
    }
    push_caps(ring->get_stream());
    state_.ring = ring;
  }

  void push_caps(const Stream& stream) {
    const int64_t duration = to_nanoseconds(get_acquisition_seconds(stream));
    if (acquisition_ns_.exchange(duration) != duration)
      gst_element_post_message(get_element(), gst_message_new_latency(GST_OBJECT(get_element())));
    // The result is ignored: a flushing pad rejects the event, but the caps are sticky and are sent again.
    gst_base_src_set_caps(get_base(), to_caps(stream).get());
  }

  // Returns the pipeline's running time minus sono_get_time(), or std::nullopt if there is no clock.
  std::optional<int64_t> get_clock_offset() {
    const GstPtr<GstClock> clock(gst_element_get_clock(get_element()));
    if (!clock) return std::nullopt;
    const auto base_time = static_cast<int64_t>(gst_element_get_base_time(get_element()));
    const int64_t running_time = static_cast<int64_t>(gst_clock_get_time(clock.get())) - base_time;
    if (std::exchange(state_.base_time, base_time) != base_time) {
      state_.mapper.reset_offset();
      state_.utc_start = g_get_real_time() * 1000 - running_time;
    }
    return running_time - sono_get_time();
  }

  // Pushes a gap event from state_.position to the current running time minus the latency.
  void send_gap() {
    const auto clock_offset = get_clock_offset();
    if (!clock_offset || !gst_pad_has_current_caps(get_pad())) return;
    const int64_t gap_end = sono_get_time() + *clock_offset - get_latency();
    if (gap_end <= state_.position) return;
    if (!GstPtr<GstEvent>(gst_pad_get_sticky_event(get_pad(), GST_EVENT_SEGMENT, 0)))
      gst_pad_push_event(get_pad(), gst_event_new_segment(&get_base()->segment));
    gst_pad_push_event(get_pad(), gst_event_new_gap(state_.position, gap_end - state_.position));
    state_.position = gap_end;
    state_.mapper.advance_to(gap_end);
  }

  // Returns the timing of `item` with a pipeline timestamp. Also sets the duration and scanner time if the
  // producer sent none.
  BufferTiming complete_timing(const ReceivedItem& item) {
    const Stream& stream = item.ring->get_stream();
    if (std::exchange(state_.producer_id, item.producer_id) != item.producer_id) {
      state_.mapper.reset_offset();
      state_.sequence_clock = {};
    }
    BufferTiming timing = item.timing;
    const int64_t local_time =
        item.arrival_time + get_clock_offset().value_or(-item.arrival_time) - acquisition_ns_;
    const int64_t sent_time = timing.time >= 0 ? timing.time : timing.scanner_time;
    const double rate =
        stream.rate > 0 || timing.duration <= 0 ? stream.rate : 1e9 / static_cast<double>(timing.duration);
    if (sent_time >= 0) {
      if (timing.scanner_time < 0) timing.scanner_time = sent_time;
      const auto time_source = timing.time >= 0 ? TimeSource::sender_timeline : TimeSource::scanner_clock;
      timing.time = state_.mapper.map_time(sent_time, local_time, !item.was_blocked, time_source);
    } else if (const int64_t nominal_time = state_.sequence_clock.get_time(timing.sequence, rate);
               nominal_time >= 0) {
      timing.time =
          state_.mapper.map_time(nominal_time, local_time, !item.was_blocked, TimeSource::sequence_numbers);
      timing.scanner_time = nominal_time + state_.mapper.get_total_lag();
    } else {
      timing.time = state_.mapper.map_time(item.arrival_time, local_time, !item.was_blocked);
    }
    if (timing.duration < 0) timing.duration = get_buffer_duration(stream);
    timing.utc_start = state_.utc_start;
    return timing;
  }

  GstPtr<GstBuffer> wrap_item(ReceivedItem& item) {
    const BufferTiming timing = complete_timing(item);
    state_.position = std::max(state_.position, timing.time + std::max<int64_t>(timing.duration, 0));

    void* data = item.data.get();
    GstPtr<GstBuffer> buffer = wrap_host_memory(data, item.ring->get_buffer_bytes(), std::move(item.data));
    set_timing(buffer.get(), timing);
    return buffer;
  }

  void check_reconnect_timeout() {
    const auto interruption = get_queue().get_interruption();
    if (reconnect_timeout_ > 0 && interruption && !get_queue().has_buffers() &&
        sono_get_time() - interruption->time > to_nanoseconds(reconnect_timeout_))
      end_stream(concat(interruption->reason,
                        ", and no producer connected within reconnect-timeout=", reconnect_timeout_, " s"));
  }

  std::string get_failure_at_end() {
    const std::scoped_lock lock(mutex_);
    return interruption_at_end_ ? interruption_at_end_->reason : "";
  }

  // Ends the stream with EOS, or with an error if `failure` is not empty.
  [[noreturn]] void end_stream(const std::string& failure) {
    const ReceiveQueue::Counts counts = get_queue().get_counts();
    if (counts.dropped_count > 0 || counts.lost_count > 0)
      warn(concat("the stream ended with ", counts.received_count, " buffers received, ",
                  counts.dropped_count, " dropped by the receiver and ", counts.lost_count,
                  " lost before reception"));
    if (failure.empty()) throw FlowException{GST_FLOW_EOS};
    // Applications stop the pipeline at an error, which would discard the buffers in queues downstream.
    gst_pad_peer_query(get_pad(), GstPtr<GstQuery>(gst_query_new_drain()).get());
    fail(Fault::read, "the stream is incomplete: ", failure);
  }

  std::mutex mutex_;
  std::unique_ptr<Receiver> receiver_;
  ReceiveQueue::Counts final_counts_;
  std::optional<link::Interruption> interruption_at_end_;  // when the application sent EOS; under mutex_
  double reconnect_timeout_ = 0;
  uint64_t applied_revision_ = 0;
  Device* device_ = nullptr;
  std::optional<Stream> expected_stream_;
  std::atomic<int64_t> acquisition_ns_ = 0, extra_latency_ns_ = 0;
  // The stream ends when this many buffers have been received or dropped.
  std::atomic<int64_t> final_item_count_ = INT64_MAX;
  std::atomic<bool> is_unlocked_ = false;
  struct {
    std::weak_ptr<Ring> ring;  // the ring that the current caps describe
    ClockMapper mapper;
    link::SequenceClock sequence_clock;
    int64_t position = 0;  // end time of the last buffer or gap
    int64_t producer_id = 0, base_time = -1, utc_start = -1;
  } state_;
};

LiveSource& get_source(gpointer element) { return ElementBase::get_instance<LiveSource>(element); }

template <bool kIsUnlocked>
gboolean set_unlocked(GstBaseSrc* source) {
  get_source(source).set_unlocked(kIsUnlocked);
  return TRUE;
}

void init_class(gpointer klass) {
  PushSource::init_class(klass);
  auto* source_class = GST_BASE_SRC_CLASS(klass);
  // The producer determines the caps, and the ring replaces the buffer pool.
  source_class->negotiate = [](GstBaseSrc*) -> gboolean { return TRUE; };
  source_class->decide_allocation = [](GstBaseSrc*, GstQuery* query) -> gboolean {
    while (gst_query_get_n_allocation_pools(query) > 0) gst_query_remove_nth_allocation_pool(query, 0);
    return TRUE;
  };
  source_class->unlock = set_unlocked<true>;
  source_class->unlock_stop = set_unlocked<false>;
}

}  // namespace

bool register_live_source(GstPlugin* plugin, ElementInfo info, std::vector<Property> properties) {
  const auto create = [](GstElement* element, const ElementType& type) {
    return std::make_unique<LiveSource>(element, type);
  };
  return register_element(plugin, {std::move(info), "Source/Ultrasound", GST_TYPE_PUSH_SRC,
                                   make_tables(std::move(properties)), init_class, create});
}

}  // namespace sono
