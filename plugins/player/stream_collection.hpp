// Describes a source's single video stream to decodebin3.
#pragma once

#include <gst/gst.h>

namespace sono {

// Adds a GstStream to each stream-start event that leaves `ghost_pad`, and sends its GstStreamCollection
// before the first segment. Without them, decodebin3 of GStreamer 1.28 aborts at a gapless change of URI.
void add_stream_collection_probe(GstGhostPad* ghost_pad);

}  // namespace sono
