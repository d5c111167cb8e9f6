#include "plugins/player/overlay.hpp"

extern "C" {  // video-blend.h lacks this linkage specification
#include <gst/video/video.h>
}

#include "plugins/base/glib.hpp"

namespace sono {
namespace {

struct Overlay {
  GstPad* foreground_pad;
  GstPad* background_pad;
  GstPtr<GstBuffer> pending_buffer;  // accessed only by the streaming thread
};

class MappedFrame {
 public:
  MappedFrame(GstPad* pad, GstBuffer* buffer, GstMapFlags flags) {
    const GstPtr<GstCaps> caps(gst_pad_get_current_caps(pad));
    GstVideoInfo info;
    is_mapped_ = caps && gst_video_info_from_caps(&info, caps.get()) &&
                 gst_video_frame_map(&frame_, &info, buffer, flags);
  }
  ~MappedFrame() {
    if (is_mapped_) gst_video_frame_unmap(&frame_);
  }
  MappedFrame(const MappedFrame&) = delete;
  MappedFrame& operator=(const MappedFrame&) = delete;

  GstVideoFrame* get() { return is_mapped_ ? &frame_ : nullptr; }

 private:
  GstVideoFrame frame_{};
  bool is_mapped_;
};

GstPadProbeReturn probe_foreground(GstPad* /*pad*/, GstPadProbeInfo* info, gpointer data) {
  auto& overlay = *static_cast<Overlay*>(data);
  if (info->type & GST_PAD_PROBE_TYPE_BUFFER) {
    overlay.pending_buffer.reset(GST_PAD_PROBE_INFO_BUFFER(info));
    return GST_PAD_PROBE_HANDLED;
  }
  // Forwards caps queries to the background's peer, so that both renderers select the same size.
  GstQuery* query = GST_PAD_PROBE_INFO_QUERY(info);
  const bool is_handled =
      GST_QUERY_TYPE(query) == GST_QUERY_CAPS && gst_pad_peer_query(overlay.background_pad, query);
  return is_handled ? GST_PAD_PROBE_HANDLED : GST_PAD_PROBE_OK;
}

GstPadProbeReturn probe_background(GstPad* /*pad*/, GstPadProbeInfo* info, gpointer data) {
  auto& overlay = *static_cast<Overlay*>(data);
  if (info->type & GST_PAD_PROBE_TYPE_EVENT_UPSTREAM) {
    if (GST_EVENT_TYPE(GST_PAD_PROBE_INFO_EVENT(info)) == GST_EVENT_RECONFIGURE)
      gst_pad_mark_reconfigure(overlay.foreground_pad);
    return GST_PAD_PROBE_OK;
  }
  const GstPtr<GstBuffer> foreground = std::move(overlay.pending_buffer);
  GstBuffer* background = GST_PAD_PROBE_INFO_BUFFER(info);
  if (!foreground || GST_BUFFER_PTS(foreground.get()) != GST_BUFFER_PTS(background)) return GST_PAD_PROBE_OK;
  info->data = background = gst_buffer_make_writable(background);
  MappedFrame top_frame(overlay.foreground_pad, foreground.get(), GST_MAP_READ);
  MappedFrame bottom_frame(overlay.background_pad, background, GST_MAP_READWRITE);
  if (top_frame.get() && bottom_frame.get()) gst_video_blend(bottom_frame.get(), top_frame.get(), 0, 0, 1);
  return GST_PAD_PROBE_OK;
}

}  // namespace

void attach_overlay(GstPad* foreground, GstPad* background) {
  auto* overlay = new Overlay{foreground, background, nullptr};
  gst_pad_add_probe(
      foreground,
      static_cast<GstPadProbeType>(GST_PAD_PROBE_TYPE_BUFFER | GST_PAD_PROBE_TYPE_QUERY_DOWNSTREAM),
      probe_foreground, overlay, delete_object<Overlay>);
  gst_pad_add_probe(
      background, static_cast<GstPadProbeType>(GST_PAD_PROBE_TYPE_BUFFER | GST_PAD_PROBE_TYPE_EVENT_UPSTREAM),
      probe_background, overlay, nullptr);
}

}  // namespace sono
