// The state of a producer's link, and the handling of the pipeline's replies. Results are SONO_LINK_ codes.
#pragma once

#include <stdatomic.h>

#include "core/link/connection.h"
#include "core/link/sono-link.h"

// A reference-counted memory mapping: the producer's view of the ring, or its staging buffer for TCP.
struct SonoLinkMapping {
  char* data;
  size_t bytes;
  atomic_int reference_count;
};

// Per-connection state, which is cleared on disconnection.
typedef struct Session {
  char* tx_buffer;  // queued control messages, which may take several calls to send
  size_t tx_bytes, tx_offset;
  int is_key_queued;              // the key, if any, is in tx_buffer or has been sent
  int is_described;               // the current description is in tx_buffer or has been sent
  int pending_description_count;  // descriptions that await SONO_REPLY_ACCEPTED
  int in_flight_count;            // buffers sent over TCP that await SONO_REPLY_STORED
  int is_sequence_sent;           // a greeting has carried first_unacked on this connection
  int has_ended;
  int slot_count, free_head, free_count;
  uint8_t free_slots[SONO_MAX_SLOTS];
  int64_t waiting_count;
} Session;

struct SonoLink {
  Connection connection;
  Session session;
  uint64_t identity;
  char* description;
  size_t bytes;              // size of one buffer
  SonoLinkMapping* mapping;  // the ring, or over TCP one buffer
  char key[SONO_MAX_TEXT_BYTES + 1];
  uint8_t flags;
  int is_acquired, is_finished;
  int was_refused;                       // the last connection ended with a refusal
  int64_t next_sequence, first_unacked;  // sequence numbers; `first_unacked` is initially -1
  int has_last_send_failed;
  int64_t sent_count, acked_count;
};

int fail_no_memory(SonoLink* link);

// Sets or clears link->mapping. A `descriptor` of -1 maps anonymous memory.
int map_memory(SonoLink* link, size_t bytes, int descriptor);
void unmap_memory(SonoLink* link);

// Adds session.waiting_count to acked_count and clears it.
void acknowledge_all(SonoLink* link);

// Waits for one reply, and applies it.
int receive_reply(SonoLink* link, int64_t deadline);
// Applies the replies that have arrived, and then returns SONO_LINK_TIMEOUT.
int poll_replies(SonoLink* link);
