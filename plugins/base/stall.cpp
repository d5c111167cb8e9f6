#include "plugins/base/stall.hpp"

#include <gst/base/gstaggregator.h>
#include <gst/base/gstbasesink.h>

#include <optional>

#include "plugins/base/graph.hpp"
#include "plugins/base/pool.hpp"

namespace sono {
namespace {

constexpr int kMaxPathLength = 256;  // ends the search in a pipeline with a cycle

bool is_stream_locked(GstPad* sink_pad) {
  if (!GST_PAD_STREAM_TRYLOCK(sink_pad)) return true;
  GST_PAD_STREAM_UNLOCK(sink_pad);
  return false;
}

bool is_queue(GstElement* element) {
  const std::string_view name = get_factory_name(element);
  return name == "queue" || name == "queue2";
}

// A queue pauses its task after a flow error, and returns that error only for its next input.
bool has_pending_output(GstElement* element, GstPad* src_pad) {
  guint buffer_count = 0;
  if (is_queue(element) && gst_pad_get_task_state(src_pad) == GST_TASK_STARTED)
    g_object_get(element, "current-level-buffers", &buffer_count, nullptr);
  return buffer_count > 0;
}

bool merges_streams(GstElement* element) {
  GST_OBJECT_LOCK(element);
  const bool has_merge_pads = element->numsinkpads > 1 && element->numsrcpads == 1;
  GST_OBJECT_UNLOCK(element);
  return has_merge_pads;
}

bool is_waiting_for_playing(GstElement* element) {
  if (!GST_IS_BASE_SINK(element) || !GST_BASE_SINK_PREROLL_TRYLOCK(element)) return false;
  const bool has_preroll = GST_BASE_SINK(element)->have_preroll;
  GST_BASE_SINK_PREROLL_UNLOCK(element);
  return has_preroll;
}

bool is_waiting_for_preroll(GstElement* element) {
  GST_OBJECT_LOCK(element);
  const bool is_async = GST_STATE_RETURN(element) == GST_STATE_CHANGE_ASYNC;
  GST_OBJECT_UNLOCK(element);
  return is_async && GST_IS_BASE_SINK(element);
}

bool is_starved(GstPad* sink_pad) {
  GST_OBJECT_LOCK(sink_pad);
  const bool is_closed = GST_PAD_IS_EOS(sink_pad) || GST_PAD_IS_FLUSHING(sink_pad);
  GST_OBJECT_UNLOCK(sink_pad);
  return !is_closed && !is_stream_locked(sink_pad) &&
         !(GST_IS_AGGREGATOR_PAD(sink_pad) && gst_aggregator_pad_has_buffer(GST_AGGREGATOR_PAD(sink_pad)));
}

// Returns the downstream sink pad into which the element of `sink_pad` is pushing, or null.
GstPtr<GstPad> find_next_entered_pad(GstPad* sink_pad) {
  for (const GstPtr<GstPad>& src_pad : list_internal_links(sink_pad))
    if (GstPtr<GstPad> peer = find_peer_pad(src_pad.get()); peer && is_stream_locked(peer.get())) return peer;
  return nullptr;
}

// Follows the threads from `pad` to the last pad that they have entered, and appends the queues on the way.
GstPtr<GstPad> find_last_entered_pad(GstPad* pad, std::vector<GstPtr<GstElement>>& queues) {
  GstPtr<GstPad> last_pad(GST_PAD(gst_object_ref(pad)));
  for (int path_length = 0; path_length < kMaxPathLength; ++path_length) {
    GstPtr<GstElement> element(gst_pad_get_parent_element(last_pad.get()));
    if (element && is_queue(element.get())) queues.push_back(std::move(element));
    GstPtr<GstPad> next_pad = find_next_entered_pad(last_pad.get());
    if (!next_pad) break;
    last_pad = std::move(next_pad);
  }
  return last_pad;
}

// Returns std::nullopt if `element` is processing data or waiting on the clock.
std::optional<StallCause> get_wait_cause(GstElement* element) {
  if (element && is_waiting_for_playing(element)) return StallCause::preroll;
  if (element && merges_streams(element)) return StallCause::merge;
  return std::nullopt;
}

// An exhausted pool is a stall if a thread downstream waits for `cause` and none can release a buffer.
std::optional<Stall> find_pool_stall(GstPtr<GstElement> owner, StallCause cause) {
  GstPtr<GstPad> blocked_pad;
  for (const GstPtr<GstElement>& element : find_linked_elements(owner.get(), GST_PAD_SRC)) {
    for (GstPtr<GstPad>& pad : list_pads(element.get(), GST_PAD_SINK)) {
      if (!is_stream_locked(pad.get()) || find_next_entered_pad(pad.get())) continue;
      const std::optional<StallCause> wait_cause = get_wait_cause(element.get());
      if (!wait_cause && !is_waiting_for_pool(element.get())) return std::nullopt;
      if (wait_cause == cause) blocked_pad = std::move(pad);
    }
  }
  if (!blocked_pad) return std::nullopt;
  return Stall{.cause = cause, .blocked_pad = std::move(blocked_pad), .pool_owner = std::move(owner)};
}

std::optional<Stall> find_downstream_stall(GstPad* entered_pad, StallCause cause) {
  Stall stall{.cause = cause};
  stall.blocked_pad = find_last_entered_pad(entered_pad, stall.queues);
  GstPtr<GstElement> element(gst_pad_get_parent_element(stall.blocked_pad.get()));
  if (element && is_waiting_for_pool(element.get())) return find_pool_stall(std::move(element), cause);
  if (get_wait_cause(element.get()) != cause) return std::nullopt;
  return stall;
}

// Searches upstream through idle elements for the thread that should supply `starved_pad`.
std::optional<Stall> find_upstream_stall(GstPad* starved_pad, StallCause cause) {
  std::vector<GstPtr<GstPad>> pending_pads;
  pending_pads.emplace_back(GST_PAD(gst_object_ref(starved_pad)));
  for (int path_length = 0; path_length < kMaxPathLength && !pending_pads.empty(); ++path_length) {
    const GstPtr<GstPad> src_pad = find_peer_pad(pending_pads.back().get());
    pending_pads.pop_back();
    GstPtr<GstElement> element(src_pad ? gst_pad_get_parent_element(src_pad.get()) : nullptr);
    if (!element || has_pending_output(element.get(), src_pad.get())) continue;
    if (is_waiting_for_pool(element.get())) {
      if (auto stall = find_pool_stall(std::move(element), cause)) return stall;
      continue;
    }
    for (GstPtr<GstPad>& sink_pad : list_internal_links(src_pad.get())) {
      if (is_starved(sink_pad.get())) {
        pending_pads.push_back(std::move(sink_pad));
      } else if (!merges_streams(element.get()) && is_stream_locked(sink_pad.get())) {
        if (auto stall = find_downstream_stall(sink_pad.get(), cause)) return stall;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<Stall> find_stalls(GstElement* pipeline) {
  std::vector<Stall> stalls;
  for (const GstPtr<GstElement>& element : list_elements(pipeline)) {
    const bool needs_preroll = is_waiting_for_preroll(element.get());
    if (GST_IS_BIN(element.get()) || !(needs_preroll || merges_streams(element.get()))) continue;
    for (GstPtr<GstPad>& pad : list_pads(element.get(), GST_PAD_SINK)) {
      if (!is_starved(pad.get()) || find_next_entered_pad(pad.get())) continue;
      const StallCause cause = needs_preroll ? StallCause::preroll : StallCause::merge;
      if (auto stall = find_upstream_stall(pad.get(), cause)) {
        stall->starved_pad = std::move(pad);
        stalls.push_back(std::move(*stall));
      }
    }
  }
  return stalls;
}

}  // namespace sono
