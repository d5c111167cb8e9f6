#include "plugins/player/stream_collection.hpp"

#include "plugins/base/glib.hpp"

namespace sono {
namespace {

struct ProbeState {
  GstPad* ghost_pad;
  GstPtr<GstStream> pending_stream;  // its collection has not been sent
};

GstPadProbeReturn describe_stream(GstPad* /*pad*/, GstPadProbeInfo* info, gpointer data) {
  auto& state = *static_cast<ProbeState*>(data);
  GstEvent* event = GST_PAD_PROBE_INFO_EVENT(info);
  if (GST_EVENT_TYPE(event) == GST_EVENT_STREAM_START) {
    const gchar* stream_id = nullptr;
    gst_event_parse_stream_start(event, &stream_id);
    state.pending_stream.reset(
        gst_stream_new(stream_id, nullptr, GST_STREAM_TYPE_VIDEO, GST_STREAM_FLAG_SELECT));
    info->data = event = gst_event_make_writable(event);
    gst_event_set_stream(event, state.pending_stream.get());
  } else if (GST_EVENT_TYPE(event) == GST_EVENT_CAPS && state.pending_stream) {
    GstCaps* caps = nullptr;
    gst_event_parse_caps(event, &caps);
    gst_stream_set_caps(state.pending_stream.get(), caps);
  } else if (GST_EVENT_TYPE(event) == GST_EVENT_SEGMENT && state.pending_stream) {
    const GstPtr<GstStreamCollection> collection(gst_stream_collection_new(nullptr));
    gst_stream_collection_add_stream(collection.get(), state.pending_stream.release());
    gst_pad_push_event(state.ghost_pad, gst_event_new_stream_collection(collection.get()));
  }
  return GST_PAD_PROBE_OK;
}

}  // namespace

void add_stream_collection_probe(GstGhostPad* ghost_pad) {
  const GstPtr<GstProxyPad> internal_pad(gst_proxy_pad_get_internal(GST_PROXY_PAD(ghost_pad)));
  gst_pad_add_probe(GST_PAD(internal_pad.get()), GST_PAD_PROBE_TYPE_EVENT_DOWNSTREAM, describe_stream,
                    new ProbeState{GST_PAD(ghost_pad), nullptr}, delete_object<ProbeState>);
}

}  // namespace sono
