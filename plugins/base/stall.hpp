// Finds deadlocks between the branches of a tee.
//
// A consumer (a sink that has to preroll, or a muxer or mixer) needs data from one branch. That branch gets
// no input, because the tee's thread is blocked in another branch, which in turn waits for the consumer. A
// thread holds the stream lock of each sink pad that it has entered, so those locks show where it is blocked.
#pragma once

#include "plugins/base/glib.hpp"

namespace sono {

enum class StallCause {
  preroll,  // the blocked branch ends in a sink that waits for PLAYING
  merge,    // it ends in an element that waits for data on another of its sink pads
};

struct Stall {
  StallCause cause = StallCause::preroll;
  GstPtr<GstPad> starved_pad;              // the consumer's pad that gets no data
  GstPtr<GstPad> blocked_pad;              // the sink pad at the end of the blocked branch
  std::vector<GstPtr<GstElement>> queues;  // the queues in the blocked branch, upstream first
  GstPtr<GstElement> pool_owner;           // set if the branch holds every buffer of this element's pool
};

// The result is a snapshot taken while threads run. A stall is a deadlock only if it persists.
std::vector<Stall> find_stalls(GstElement* pipeline);

}  // namespace sono
