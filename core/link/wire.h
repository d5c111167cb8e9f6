// The link's extensions to the .sono framing, and its socket addresses. docs/reference/link-protocol.md is
// the specification.
//
// A minimal sender only writes records. A sender that starts with a SonoGreeting receives replies that list
// the free slots, and fills them in that order. Over shm://, a buffer's payload is in its slot and only the
// header is sent through the socket.
#pragma once

#include <stdint.h>
#include <sys/socket.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SONO_LINK_MAGIC "SLNK"
#define SONO_KEY_MAGIC "SKEY"
#define SONO_ABORT_MAGIC "SERR"
#define SONO_KEY_VARIABLE "SONO_LINK_KEY"

enum {
  SONO_LINK_VERSION = 1,
  SONO_MAX_SLOTS = 128,  // one message per slot must fit in a socket buffer
  SONO_MAX_REFUSAL_BYTES = 1000,
  SONO_MAX_TEXT_BYTES = 1024,  // of a key, or of the reason for an abort
  SONO_SLOT_ALIGNMENT = 4096,
};

// Has the size of a record header, and may be sent wherever one is expected.
typedef struct SonoGreeting {
  char magic[4];
  uint32_t version;
  uint64_t producer;      // random identifier, unchanged across reconnections
  int64_t first_unacked;  // first unacknowledged sequence number; -1 before the first buffer
  char unused[40];
} SonoGreeting;

// Precedes a key or the reason for an abort. It has the size of a record's header.
typedef struct SonoTextHeader {
  char magic[4];
  uint32_t text_bytes;
  char unused[56];
} SonoTextHeader;

enum {
  // description accepted: `value` slots of `detail` bytes, with the ring's descriptor
  SONO_REPLY_ACCEPTED = 1,
  SONO_REPLY_FREE,    // slot `value`, which held sequence number `detail`
  SONO_REPLY_STORED,  // a buffer sent over TCP has been received completely
  SONO_REPLY_ENDED,
  SONO_REPLY_REFUSED,  // `value` bytes of text follow, and the connection closes
};

typedef struct SonoReply {
  char magic[4];
  uint32_t type;
  int64_t value, detail;
} SonoReply;

static inline uint64_t sono_get_slot_pitch(uint64_t bytes) {
  return (bytes + SONO_SLOT_ALIGNMENT - 1) / SONO_SLOT_ALIGNMENT * SONO_SLOT_ALIGNMENT;
}

typedef struct SonoAddress {
  struct sockaddr_storage socket;
  socklen_t length;
} SonoAddress;

// Returns NULL on success, or an error text that completes the sentence "the uri ...".
const char* sono_address_parse(const char* uri, SonoAddress* address);

// Returns whether the peer of the Unix-domain `socket` has this process's effective user ID.
int sono_is_same_user(int socket);

// Enables TCP_NODELAY, and keepalive probes that detect an unreachable host.
void sono_configure_tcp(int socket);

// Returns CLOCK_MONOTONIC in nanoseconds.
int64_t sono_get_time(void);

#ifdef __cplusplus
}
#endif
