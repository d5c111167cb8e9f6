// Blends the pictures of one sonorender over those of another.
//
// GStreamer's compositor generates new timestamps and seeks each input separately. Here both branches of a
// tee run on one thread, so each picture keeps its timestamp and is blended with that of the same ensemble.
#pragma once

#include <gst/gst.h>

namespace sono {

// Both are source pads. `foreground` stays unlinked, and must push each picture before `background` does.
void attach_overlay(GstPad* foreground, GstPad* background);

}  // namespace sono
