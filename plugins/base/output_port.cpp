#include "plugins/base/output_port.hpp"

#include <utility>

namespace sono {
namespace {

bool follows_caps(GstEvent* event) {
  return GST_EVENT_IS_STICKY(event) && GST_EVENT_TYPE(event) > GST_EVENT_CAPS &&
         GST_EVENT_TYPE(event) != GST_EVENT_EOS;
}

}  // namespace

void throw_caps_rejected(const Stream& stream) {
  fail(Fault::format, "the downstream element does not accept ", to_string(stream.kind), " data of ",
       stream.get_axis_names(), " (", stream.bytes(),
       " bytes); check the order of the elements, and any caps filter",
       stream.kind == Kind::channel ? "; sonodas converts channel data to images" : "");
}

OutputPort::Format OutputPort::negotiate(const Stream& stream, Device& device, bool force_host,
                                         size_t budget_bytes) const {
  const bool allows_device = device.is_gpu() && !force_host && stream.kind != Kind::picture;
  for (const MemoryLocation location : {MemoryLocation::device, MemoryLocation::host}) {
    if (location == MemoryLocation::device && !allows_device) continue;
    auto caps = to_caps(stream, force_host ? "cpu" : device.get_name(), location == MemoryLocation::device);
    if (gst_pad_peer_query_accept_caps(src_, caps.get()))
      return {std::move(caps), {&device, location, stream.bytes(), 0, budget_bytes}};
  }
  throw_caps_rejected(stream);
}

void OutputPort::push_caps(Format format) {
  if (caps_ && gst_caps_is_equal(format.caps.get(), caps_.get()) && format.pool.device == pool_config_.device)
    return;
  const bool is_first = !caps_;
  if (!is_first) format.pool.downstream_count = pool_config_.downstream_count;
  if (is_first || format.pool != pool_config_) {
    set_pool(nullptr);
    pool_config_ = format.pool;
    // Checked before the caps are pushed, so that downstream does not fail for the same reason.
    (is_on_device() ? *pool_config_.device : get_cpu_device()).check_free_memory(pool_config_.buffer_bytes);
  }
  caps_ = std::move(format.caps);
  gst_pad_push_event(src_, gst_event_new_caps(caps_.get()));
  if (is_first) push_deferred_events();
  // An allocation query blocks until the downstream queues are empty. After a tee, a queue may be waiting for
  // a branch that needs more input, which would deadlock. The query is repeated only for video, because only
  // an encoder's buffer count depends on the caps.
  if (!is_first && !gst_structure_has_name(gst_caps_get_structure(caps_.get(), 0), "video/x-raw")) return;
  const size_t min_count = query_min_buffers();
  if (std::exchange(pool_config_.downstream_count, min_count) != min_count) set_pool(nullptr);
}

// The order of the tests matters: flush events arrive on another thread, which must not read caps_.
bool OutputPort::should_defer_event(GstEvent* event) const { return follows_caps(event) && !caps_; }

void OutputPort::push_deferred_events() {
  const auto push_event = [](GstPad*, GstEvent** event, gpointer src) -> gboolean {
    if (follows_caps(*event)) gst_pad_push_event(GST_PAD(src), gst_event_ref(*event));
    return TRUE;
  };
  gst_pad_sticky_events_foreach(sink_, push_event, src_);
}

// Downstream pools are never used: that of tee is unbounded, and all have 32-bit buffer sizes.
size_t OutputPort::query_min_buffers() const {
  const GstPtr<GstQuery> query(gst_query_new_allocation(caps_.get(), FALSE));
  guint min_count = 0;
  if (gst_pad_peer_query(src_, query.get()) && gst_query_get_n_allocation_pools(query.get()) > 0)
    gst_query_parse_nth_allocation_pool(query.get(), 0, nullptr, nullptr, &min_count, nullptr);
  return min_count;
}

void OutputPort::ensure_pool() {
  if (!pool_) set_pool(make_active_pool(element_, pool_config_));
}

GstPtr<GstBuffer> OutputPort::acquire() {
  ensure_pool();
  return sono::acquire_buffer(pool_.get());
}

void OutputPort::push(GstPtr<GstBuffer> buffer) { check_flow(gst_pad_push(src_, buffer.release())); }

void OutputPort::set_pool(GstPtr<GstBufferPool> pool) {
  {
    const std::scoped_lock lock(mutex_);
    std::swap(pool_, pool);
    if (pool_) gst_buffer_pool_set_flushing(pool_.get(), is_flushing_);
  }
  if (pool) release_pool(std::move(pool));
}

void OutputPort::set_flushing(bool is_flushing) {
  const std::scoped_lock lock(mutex_);
  is_flushing_ = is_flushing;
  if (pool_) gst_buffer_pool_set_flushing(pool_.get(), is_flushing);
}

void OutputPort::reset() {
  set_pool(nullptr);
  caps_.reset();
}

}  // namespace sono
