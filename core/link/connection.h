// The producer's socket: connecting, sending and reading replies, each within a deadline.
// Functions return SONO_LINK_ codes, and deadlines are on sono_get_time()'s clock.
#pragma once

#include "core/link/wire.h"

typedef struct Connection {
  SonoAddress address;
  int socket;         // -1 if closed
  int is_connecting;  // the TCP handshake is in progress
  int descriptor;     // received with the last reply (SCM_RIGHTS); -1 if none
  size_t rx_bytes;    // bytes received into `rx_buffer`
  struct {
    SonoReply reply;
    char text[SONO_MAX_REFUSAL_BYTES];
  } rx_buffer;
  int (*is_cancelled)(void*);
  void* context;
  char message[SONO_MAX_REFUSAL_BYTES + 400];
} Connection;

static inline int connection_is_local(const Connection* self) {
  return self->address.socket.ss_family == AF_UNIX;
}
static inline int connection_is_up(const Connection* self) {
  return self->socket >= 0 && !self->is_connecting;
}

// Formats self->message and returns `code`.
[[gnu::format(printf, 3, 4)]] int connection_fail(Connection* self, int code, const char* format, ...);

// Attempts to connect once or, if `should_retry`, until `deadline`. The next call resumes an incomplete TCP
// handshake.
int connection_open(Connection* self, int64_t deadline, int should_retry);
void connection_close(Connection* self);

// Resumes at offset `*sent_bytes` and advances it. `has_more` sets MSG_MORE: more of the message follows.
int connection_send(Connection* self, const void* data, size_t bytes, size_t* sent_bytes, int has_more,
                    int64_t deadline);

// Receives one reply into rx_buffer.reply. A refusal returns SONO_LINK_REFUSED and sets self->message.
int connection_receive(Connection* self, int64_t deadline);
