#include "plugins/base/source.hpp"

#include <algorithm>
#include <future>
#include <utility>

#include "plugins/base/graph.hpp"
#include "plugins/base/output_port.hpp"
#include "plugins/base/pool.hpp"
#include "plugins/base/push_source.hpp"

namespace sono {
namespace {

struct BaseSettings {
  bool is_live = false;
  int pool_budget = TensorPool::kDefaultBudgetBytes >> 20;
};

PropertyTable make_base_table() {
  return {BaseSettings{},
          {flag("is-live", &BaseSettings::is_live,
                "Push each ensemble at its acquisition time, as a scanner does")
               .set_mutable_ready(),
           number("pool-budget", &BaseSettings::pool_budget, 0, 1 << 24,
                  "Maximum size of the buffer pool in MiB, if the next element offers no pool")
               .set_mutable_ready()}};
}

// Returns the time to acquire one buffer, or 0 if unknown. For a burst it is less than the period.
GstClockTime compute_latency(const Stream& stream) {
  const double frame_rate = stream.acquisition.frame_rate;
  double latency_seconds = stream.rate > 0 ? 1 / stream.rate : 0;
  if (frame_rate > 0 && (stream.acquisition.layout || stream.has_axis("frame")))
    latency_seconds = static_cast<double>(get_nominal_frame_count(stream)) / frame_rate;
  return std::llround(std::min(latency_seconds, 1e6) * 1e9);
}

// GstBaseSrc's stream lock guards producer_ and stream_. GstBaseSrc also owns and flushes the pool.
class Source final : public PushSource {
 public:
  Source(GstElement* element, const ElementType& element_type, std::shared_ptr<const SourceType> type)
      : PushSource(element, element_type), type_(std::move(type)) {
    const auto on_push = [](GstPad*, GstPadProbeInfo*, gpointer source) {
      auto& self = *static_cast<Source*>(source);
      if (std::exchange(self.pending_buffer_, nullptr)) self.adjust_buffers_left(-1);
      return GST_PAD_PROBE_OK;
    };
    gst_pad_add_probe(get_pad(), GST_PAD_PROBE_TYPE_BUFFER, on_push, this, nullptr);
    const auto on_query = [](GstPad*, GstPadProbeInfo* info, gpointer source) {
      const bool is_allocation = GST_QUERY_TYPE(info->data) == GST_QUERY_ALLOCATION;
      const bool should_skip = is_allocation && static_cast<Source*>(source)->skips_allocation_query_;
      return should_skip ? GST_PAD_PROBE_HANDLED : GST_PAD_PROBE_OK;
    };
    gst_pad_add_probe(get_pad(), GST_PAD_PROBE_TYPE_QUERY_DOWNSTREAM, on_query, this, nullptr);
    const auto on_event = [](GstPad*, GstPadProbeInfo* info, gpointer source) {
      if (GST_EVENT_TYPE(info->data) == GST_EVENT_EOS) static_cast<Source*>(source)->check_early_eos();
      return GST_PAD_PROBE_OK;
    };
    gst_pad_add_probe(get_pad(), GST_PAD_PROBE_TYPE_EVENT_DOWNSTREAM, on_event, this, nullptr);
  }

  GstStateChangeReturn change_state(GstStateChange transition) override {
    if (transition == GST_STATE_CHANGE_READY_TO_PAUSED) {
      has_failed_ = false;
      is_end_requested_ = false;
      gst_base_src_set_live(get_base(), take_snapshot().get<BaseSettings>().is_live);
    }
    return GST_ELEMENT_CLASS(get_parent_class())->change_state(get_element(), transition);
  }

  bool start() {
    return try_run(get_element(), [&] {
      const Snapshot settings = take_snapshot();
      check_ranges(settings);
      pool_budget_bytes_ = static_cast<size_t>(settings.get<BaseSettings>().pool_budget) << 20;
      producer_ = type_->open(settings.values.back());
      is_seekable_ = producer_->is_seekable();
      for (const std::string& warning : producer_->get_warnings()) post_warning(get_element(), warning);
      if (const Stream* stream = producer_->peek_stream()) set_stream(*stream);
    });
  }

  void stop() {
    discard_prefetch();
    producer_.reset();
    caps_.reset();
    pending_buffer_.reset();
    is_seekable_ = false;
    skips_allocation_query_ = false;
  }

  bool is_seekable() const { return is_seekable_; }

  // GstBaseSrc also calls this once at startup, with the full segment.
  bool seek(GstSegment& segment) {
    has_failed_ = false;
    return try_run(get_element(), [&] {
      // segment.start moves back to the start of the ensemble, whose timestamp would otherwise be clipped.
      if (is_seekable_) {
        discard_prefetch();
        pending_buffer_.reset();
        segment.start = producer_->seek(static_cast<int64_t>(segment.position));
      }
      segment.time = segment.start;
      segment.duration = producer_->get_duration();  // also reported as the seekable range
      // GstBaseSrc offsets the timestamps of a live source to the running time.
      if (gst_base_src_is_live(get_base())) segment.start = 0;
      segment.position = segment.start;
    });
  }

  // A caps event succeeds even if the peer rejects the caps, so an accept-caps query comes first.
  bool push_caps() {
    const auto check_accepted = [&] {
      if (!gst_pad_peer_query_accept_caps(get_pad(), caps_.get()) && !GST_PAD_IS_FLUSHING(get_pad()))
        throw_caps_rejected(stream_);
    };
    return caps_ && try_run(get_element(), check_accepted) && gst_base_src_set_caps(get_base(), caps_.get());
  }

  // Replaces the pools in `query` with one active pool. The source owns it, so downstream elements can be
  // replaced. If a gst-sono filter offers a pool, its configuration (pinned memory) is copied. Other pools
  // are not used: that of tee is unbounded, and all have 32-bit buffer sizes.
  bool decide_allocation(GstQuery* query) {
    return try_run(get_element(), [&] {
      std::optional<PoolConfig> offered_config;
      if (!skips_allocation_query_) downstream_count_ = 0;
      for (; gst_query_get_n_allocation_pools(query) > 0; gst_query_remove_nth_allocation_pool(query, 0)) {
        GstBufferPool* offered_pool = nullptr;
        guint min_count = 0;
        gst_query_parse_nth_allocation_pool(query, 0, &offered_pool, nullptr, &min_count, nullptr);
        downstream_count_ = std::max(downstream_count_, min_count);
        if (!offered_config) offered_config = get_pool_config(offered_pool);
        gst_clear_object(&offered_pool);
      }
      // A tee offers no pool, and a second query through it could deadlock: see OutputPort::push_caps().
      skips_allocation_query_ = !offered_config && !GST_PAD_IS_FLUSHING(get_pad()) && is_upstream_of_tee();
      const PoolConfig config = offered_config.value_or(PoolConfig{
          &get_cpu_device(), MemoryLocation::host, stream_.bytes(), downstream_count_, pool_budget_bytes_});
      GstPtr<GstBufferPool> pool(gst_base_src_get_buffer_pool(get_base()));
      if (get_pool_config(pool.get()) != config) pool = make_active_pool(get_element(), config);
      gst_query_add_allocation_pool(query, pool.get(), clamp_pool_size(stream_.bytes()), 0, 0);
    });
  }

  // GstBaseSrc measures its latency only at the first buffer, and also reports it as the maximum.
  bool handle_query(GstQuery* query) override {
    if (!PushSource::handle_query(query)) return false;
    if (GST_QUERY_TYPE(query) == GST_QUERY_LATENCY && gst_base_src_is_live(get_base())) {
      GstClockTime min_latency = 0;
      gst_query_parse_latency(query, nullptr, &min_latency, nullptr);
      gst_query_set_latency(query, TRUE, std::max<GstClockTime>(min_latency, latency_), GST_CLOCK_TIME_NONE);
    }
    return true;
  }

  // On a pause, GstBaseSrc drops the buffer for which a live source is waiting on the clock. pending_buffer_
  // retains it until it has been pushed, so that it can be returned again.
  GstPtr<GstBuffer> create() override {
    if (!gst_base_src_is_live(get_base())) return create_next();
    if (!pending_buffer_) {
      pending_buffer_ = create_next();
      pending_pts_ = GST_BUFFER_PTS(pending_buffer_.get());
    }
    adjust_buffers_left(1);
    GST_BUFFER_PTS(pending_buffer_.get()) = pending_pts_;
    GST_BUFFER_DTS(pending_buffer_.get()) = GST_CLOCK_TIME_NONE;
    return GstPtr<GstBuffer>(gst_buffer_ref(pending_buffer_.get()));
  }

  bool defer_eos() override {
    is_end_requested_ = true;
    return false;
  }

 private:
  // If the application sends EOS before the end of a recording, marks the outputs as incomplete, so that they
  // do not replace complete files.
  void check_early_eos() {
    if (!is_end_requested_.exchange(false) || has_failed_ || get_base()->num_buffers_left == 0) return;
    try_run(get_element(), [&] {
      const bool has_pending_buffer = (prefetch_.valid() && prefetch_.get()) || pending_buffer_;
      if (!producer_->is_finite() || !(has_pending_buffer || producer_->peek_stream())) return;
      const std::string cause =
          "the stream was ended before the end of the recording, so its outputs are incomplete";
      failure_monitor_.record_interruption(cause);
      post_warning(get_element(), cause);
    });
  }

  bool is_upstream_of_tee() const {
    return std::ranges::contains(find_linked_elements(get_element(), GST_PAD_SRC), "tee",
                                 [](const auto& element) { return get_factory_name(element.get()); });
  }

  // Only a buffer that is pushed counts towards num-buffers.
  void adjust_buffers_left(int delta) {
    if (get_base()->num_buffers_left >= 0) get_base()->num_buffers_left += delta;
  }

  GstPtr<GstBuffer> create_next() {
    GstPtr<GstBuffer> buffer = prefetch_.valid() ? prefetch_.get() : nullptr;
    if (!buffer) buffer = create_sync();
    if (type_->reads_ahead) prefetch_ = std::async(std::launch::async, [this] { return prefetch_buffer(); });
    return buffer;
  }

  GstPtr<GstBuffer> create_sync() {
    const Stream* next_stream = producer_->peek_stream();
    if (!next_stream) throw FlowException{GST_FLOW_EOS};
    if (*next_stream != stream_) {
      set_stream(*next_stream);
      if (!gst_base_src_negotiate(get_base()))
        throw FlowException{GST_PAD_IS_FLUSHING(get_pad()) ? GST_FLOW_FLUSHING : GST_FLOW_NOT_NEGOTIATED};
    }
    const GstPtr<GstBufferPool> pool(gst_base_src_get_buffer_pool(get_base()));
    return fill_buffer(acquire_buffer(pool.get()));
  }

  // Returns null if the next buffer needs new caps or the pool has no free buffer.
  GstPtr<GstBuffer> prefetch_buffer() {
    const Stream* next_stream = producer_->peek_stream();
    const GstPtr<GstBufferPool> pool(gst_base_src_get_buffer_pool(get_base()));
    if (!next_stream || *next_stream != stream_ || !pool) return nullptr;
    GstBufferPoolAcquireParams params{.flags = GST_BUFFER_POOL_ACQUIRE_FLAG_DONTWAIT};
    GstBuffer* buffer = nullptr;
    if (gst_buffer_pool_acquire_buffer(pool.get(), &buffer, &params) != GST_FLOW_OK) return nullptr;
    return fill_buffer(GstPtr<GstBuffer>(buffer));
  }

  void discard_prefetch() {
    if (prefetch_.valid()) std::exchange(prefetch_, {}).wait();
  }

  GstPtr<GstBuffer> fill_buffer(GstPtr<GstBuffer> buffer) {
    check_size(buffer.get(), stream_.bytes());
    BufferTiming timing = producer_->produce(MappedBuffer(buffer.get(), GST_MAP_WRITE).data());
    // GstBaseSrc offsets live timestamps again after each pause; scanner_time preserves the original.
    if (gst_base_src_is_live(get_base()) && timing.scanner_time < 0) timing.scanner_time = timing.time;
    set_timing(buffer.get(), timing);
    return buffer;
  }

  void set_stream(const Stream& stream) {
    validate(stream);
    get_cpu_device().check_free_memory(stream.bytes());  // fail before downstream allocates
    caps_ = to_caps(stream);
    stream_ = stream;
    latency_ = compute_latency(stream);
    GST_CAT_INFO_OBJECT(get_category(), get_element(), "%s, %zu bytes per buffer", to_string(stream.type),
                        stream.bytes());
  }

  std::shared_ptr<const SourceType> type_;
  std::unique_ptr<Producer> producer_;
  Stream stream_;
  GstPtr<GstCaps> caps_;
  size_t pool_budget_bytes_ = 0;
  guint downstream_count_ = 0;
  bool skips_allocation_query_ = false;
  std::atomic<GstClockTime> latency_ = 0;
  std::atomic<bool> is_seekable_ = false;
  std::atomic<bool> is_end_requested_ = false;
  GstPtr<GstBuffer> pending_buffer_;
  GstClockTime pending_pts_ = 0;             // without the offset that GstBaseSrc adds
  std::future<GstPtr<GstBuffer>> prefetch_;  // while valid, only its thread may access producer_
};

Source& get_source(gpointer element) { return ElementBase::get_instance<Source>(element); }

// A live source waits until the acquisition time of the ensemble's last frame, which defines its latency.
void get_times(GstBaseSrc* source, GstBuffer* buffer, GstClockTime* start, GstClockTime* end) {
  *start = *end = GST_CLOCK_TIME_NONE;
  if (gst_base_src_is_live(source) && GST_BUFFER_PTS_IS_VALID(buffer) && GST_BUFFER_DURATION_IS_VALID(buffer))
    *start = *end = GST_BUFFER_PTS(buffer) + GST_BUFFER_DURATION(buffer);
}

void init_class(gpointer klass) {
  PushSource::init_class(klass);
  auto* source_class = GST_BASE_SRC_CLASS(klass);
  source_class->start = [](GstBaseSrc* source) -> gboolean { return get_source(source).start(); };
  source_class->stop = [](GstBaseSrc* source) -> gboolean {
    get_source(source).stop();
    return TRUE;
  };
  source_class->is_seekable = [](GstBaseSrc* source) -> gboolean { return get_source(source).is_seekable(); };
  source_class->do_seek = [](GstBaseSrc* source, GstSegment* segment) -> gboolean {
    return get_source(source).seek(*segment);
  };
  source_class->negotiate = [](GstBaseSrc* source) -> gboolean { return get_source(source).push_caps(); };
  source_class->decide_allocation = [](GstBaseSrc* source, GstQuery* query) -> gboolean {
    return get_source(source).decide_allocation(query);
  };
  source_class->get_times = get_times;
}

}  // namespace

bool register_source(GstPlugin* plugin, SourceType type) {
  for (Property& row : type.table.rows) row.is_live = false;
  const auto shared_type = std::make_shared<const SourceType>(std::move(type));
  const auto create = [shared_type](GstElement* element, const ElementType& element_type) {
    return std::make_unique<Source>(element, element_type, shared_type);
  };
  const std::vector tables{make_base_table(), shared_type->table};
  return register_element(
      plugin, {shared_type->info, "Source/Ultrasound", GST_TYPE_PUSH_SRC, tables, init_class, create});
}

}  // namespace sono
