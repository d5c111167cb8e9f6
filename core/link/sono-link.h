// The producer (scanner) end of the link to sonoscannersrc. Plain C, with no GStreamer, CUDA or threads.
//
// A link is not thread-safe. Timeouts are in milliseconds, and 0 never blocks. After a disconnection, a later
// call reconnects automatically. docs/guides/live.md has an example.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SONO_LINK_API __attribute__((visibility("default")))

typedef struct SonoLink SonoLink;
typedef struct SonoLinkMapping SonoLinkMapping;

// Result codes. After a failure, sono_link_message() returns the cause.
enum {
  SONO_LINK_OK = 0,
  SONO_LINK_TIMEOUT = 1,  // the pipeline is connected, but was not ready within `timeout`
  SONO_LINK_ABSENT = 2,   // no pipeline is listening, or it has disconnected
  SONO_LINK_REFUSED = 3,  // the pipeline refused the producer; the message has the reason
  SONO_LINK_INVALID = 4,  // an invalid argument or call order
  SONO_LINK_SYSTEM = 5,   // out of memory or descriptors
};

// A buffer's sequence number and timestamps. Times are in nanoseconds, and -1 means unknown.
typedef struct SonoLinkStamp {
  int64_t sequence;        // -1: the previous number + 1. Skipped numbers are reported as lost
  int64_t scanner_time;    // of the first frame, on the scanner's clock
  int64_t time, duration;  // on the sender's timeline, if it forwards a stream
  int32_t discontinuity;   // nonzero if data is missing before this buffer
} SonoLinkStamp;
// clang-format off
#define SONO_LINK_STAMP_INIT {-1, -1, -1, -1, 0}
// clang-format on

// For sono_link_set_flags(). The values are those of a .sono record.
enum {
  SONO_LINK_OUTLIER = 4,
  SONO_LINK_RANK_CHANGED = 8,
  SONO_LINK_FOLLOWS_OUTLIER = 16,
  SONO_LINK_ALL_FLAGS = SONO_LINK_OUTLIER | SONO_LINK_RANK_CHANGED | SONO_LINK_FOLLOWS_OUTLIER,
};

// Buffer counts; sent = taken + waiting + lost.
typedef struct SonoLinkCounts {
  int64_t sent;     // submitted to the link, or skipped in the sequence numbers
  int64_t taken;    // acknowledged by a pipeline
  int64_t waiting;  // delivered, but not yet acknowledged
  int64_t lost;     // never delivered, or unacknowledged when a pipeline disconnected
} SonoLinkCounts;

// `uri` is shm://NAME or tcp://HOST:PORT; HOST is resolved once, in this call, subject to the resolver's
// timeout. `description` is the stream's JSON, or NULL to set it later with sono_link_describe(). `*link`
// must be closed regardless of the result. It stays usable after TIMEOUT, ABSENT and REFUSED.
SONO_LINK_API int sono_link_open(SonoLink** link, const char* uri, const char* description, int timeout);

// Sets the shared key that is sent on each new connection; call it before the first description. NULL sends
// none. The default is the environment variable SONO_LINK_KEY. The limit is 1024 bytes.
SONO_LINK_API int sono_link_set_key(SonoLink* link, const char* key);

// Sets the flags of all later buffers: any subset of SONO_LINK_ALL_FLAGS.
SONO_LINK_API int sono_link_set_flags(SonoLink* link, unsigned flags);

// Sets the description of all later buffers. It takes effect even if the call times out.
SONO_LINK_API int sono_link_describe(SonoLink* link, const char* description, int timeout);

// Waits for a free slot. Unlike a failed acquire, commit or push, a failure counts no buffer as lost.
SONO_LINK_API int sono_link_wait(SonoLink* link, int timeout);

// Sets `*slot` to memory for one buffer, valid until it is committed. `bytes` must equal the described size.
// A failure consumes a sequence number, so that the pipeline reports the buffer as lost.
SONO_LINK_API int sono_link_acquire(SonoLink* link, void** slot, size_t bytes, int timeout);

// Keeps the acquired slot mapped, also after the link is closed, until the result is released on any thread.
// It is for bindings whose arrays can outlive the link. Returns NULL if no slot is acquired.
SONO_LINK_API SonoLinkMapping* sono_link_retain_mapping(SonoLink* link);
SONO_LINK_API void sono_link_release_mapping(SonoLinkMapping* mapping);

// Submits the acquired slot. `stamp` may be NULL. Over TCP, `timeout` must cover the transfer.
SONO_LINK_API int sono_link_commit(SonoLink* link, const SonoLinkStamp* stamp, int timeout);

// Acquires, copies and commits; `timeout` applies to each of the two waits. To retry after a failure without
// a loss being reported, set stamp->sequence explicitly.
SONO_LINK_API int sono_link_push(SonoLink* link, const void* data, size_t bytes, const SonoLinkStamp* stamp,
                                 int timeout);

// Ends the stream and waits until the pipeline has received every buffer. sono_link_counts() and
// sono_link_message() remain usable.
SONO_LINK_API int sono_link_end(SonoLink* link, int timeout);

// Ends the stream as failed. The pipeline delivers the committed buffers, posts an error with `reason` and
// leaves its recordings marked incomplete. If `reason` is NULL, the link only disconnects, as when its
// process is killed, and the pipeline waits for a producer.
SONO_LINK_API int sono_link_abort(SonoLink* link, const char* reason, int timeout);

// Ends the stream unless it was ended or aborted, and frees the link.
SONO_LINK_API int sono_link_close(SonoLink* link, int timeout);

// Blocking calls return SONO_LINK_TIMEOUT within 20 ms of `cancelled(context)` becoming true.
SONO_LINK_API void sono_link_set_cancel(SonoLink* link, int (*cancelled)(void*), void* context);

SONO_LINK_API SonoLinkCounts sono_link_counts(const SonoLink* link);

// Returns the error message of the last failure, valid until the next call on `link`.
SONO_LINK_API const char* sono_link_message(const SonoLink* link);

#ifdef __cplusplus
}
#endif
