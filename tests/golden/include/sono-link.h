// The scanner's end of the link to sonoscannersrc. Plain C, with no GStreamer, CUDA or threads.
//
// One thread uses a link at a time. Timeouts are in milliseconds, and 0 never waits. A link that has lost its
// pipeline connects again by itself, in a later call. docs/live.md has an example.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SONO_LINK_API __attribute__((visibility("default")))

typedef struct SonoLink SonoLink;

// What every call returns. sono_link_message() then names the cause.
enum {
  SONO_LINK_OK = 0,
  SONO_LINK_TIMEOUT = 1,  // the pipeline is there, but was not ready in time
  SONO_LINK_ABSENT = 2,   // no pipeline listens, or it has gone
  SONO_LINK_REFUSED = 3,  // the pipeline said no, and why
  SONO_LINK_INVALID = 4,  // a wrong argument, or calls in the wrong order
  SONO_LINK_SYSTEM = 5,   // out of memory or descriptors
};

// Where a buffer stands in its stream. Times are in nanoseconds, and -1 is unknown.
typedef struct SonoLinkStamp {
  int64_t sequence;        // -1: the next. Numbers that are skipped are reported as lost
  int64_t scanner_time;    // of the first frame, on the scanner's clock
  int64_t time, duration;  // on the sender's own timeline, for one that passes a stream on
  int32_t discontinuity;   // not 0 if something is missing before this buffer
} SonoLinkStamp;
// clang-format off
#define SONO_LINK_STAMP_INIT {-1, -1, -1, -1, 0}
// clang-format on

// In buffers; sent = taken + waiting + lost.
typedef struct SonoLinkCounts {
  int64_t sent;     // offered to the link, or skipped in the numbering
  int64_t taken;    // a pipeline has answered for them
  int64_t waiting;  // in the pipeline's hands
  int64_t lost;     // never delivered, or still waiting when a pipeline went away
} SonoLinkCounts;

// `uri` is shm://NAME or tcp://HOST:PORT; a host's name is looked up once, here, within the system's own time
// limit. `description` is the stream's JSON, or NULL to give it later. Whatever the result, `*link` must be
// closed. It stays usable after TIMEOUT, ABSENT and REFUSED.
SONO_LINK_API int sono_link_open(SonoLink** link, const char* uri, const char* description, int timeout);

// The buffers from here on have another description. It holds even if the pipeline is not ready in time.
SONO_LINK_API int sono_link_describe(SonoLink* link, const char* description, int timeout);

// Waits until there is room for a buffer. Unlike the three calls below, failing here loses nothing.
SONO_LINK_API int sono_link_wait(SonoLink* link, int timeout);

// Lends memory for one buffer, until it is committed. `bytes` must be the size that was described.
// A failure uses up a sequence number, so that the pipeline reports the buffer as lost.
SONO_LINK_API int sono_link_acquire(SonoLink* link, void** slot, size_t bytes, int timeout);

// Hands the slot over. `stamp` may be NULL. Over TCP the timeout must cover the transfer.
SONO_LINK_API int sono_link_commit(SonoLink* link, const SonoLinkStamp* stamp, int timeout);

// Acquires, copies and commits; the timeout applies to each of the two waits. To try again after a failure
// without a loss being reported, number the buffers in `stamp`.
SONO_LINK_API int sono_link_push(SonoLink* link, const void* data, size_t bytes, const SonoLinkStamp* stamp,
                                 int timeout);

// Ends the stream, and waits until the pipeline has every buffer. Counts and message can then be read.
SONO_LINK_API int sono_link_end(SonoLink* link, int timeout);

// Ends the stream if that has not been tried, and frees the link.
SONO_LINK_API int sono_link_close(SonoLink* link, int timeout);

// Waits end with TIMEOUT within 20 ms of `cancelled(context)` becoming true.
SONO_LINK_API void sono_link_set_cancel(SonoLink* link, int (*cancelled)(void*), void* context);

SONO_LINK_API SonoLinkCounts sono_link_counts(const SonoLink* link);

// About the last failure. Valid until the next call.
SONO_LINK_API const char* sono_link_message(const SonoLink* link);

#ifdef __cplusplus
}
#endif
