#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "core/io/sono/framing.h"
#include "core/link/session.h"

static_assert(sizeof(SonoGreeting) == SONO_HEADER_BYTES, "a greeting replaces a record's header");
static_assert(sizeof(SonoTextHeader) == SONO_HEADER_BYTES, "a text header replaces a record's header");
static_assert((int)SONO_LINK_OUTLIER == (int)SONO_FLAG_OUTLIER &&
                  (int)SONO_LINK_RANK_CHANGED == (int)SONO_FLAG_RANK_CHANGED &&
                  (int)SONO_LINK_FOLLOWS_OUTLIER == (int)SONO_FLAG_FOLLOWS_OUTLIER,
              "the flags are copied into records");

static const SonoLinkStamp kNoStamp = SONO_LINK_STAMP_INIT;

static int64_t compute_deadline(int timeout) { return sono_get_time() + timeout * INT64_C(1000000); }

static int fail_invalid(SonoLink* link, const char* reason) {
  return connection_fail(&link->connection, SONO_LINK_INVALID, "%s", reason);
}

static int disconnect(SonoLink* link, int code) {
  connection_close(&link->connection);
  free(link->session.tx_buffer);
  link->session = (Session){0};
  link->was_refused = code == SONO_LINK_REFUSED;
  return code;
}

// ---- Sending ----

// If the pipeline has closed the connection, checks the pending replies for a refusal that gives the reason.
static int send_resumable(SonoLink* link, const void* data, size_t bytes, size_t* sent_bytes, int has_more,
                          int64_t deadline) {
  const int code = connection_send(&link->connection, data, bytes, sent_bytes, has_more, deadline);
  return code == SONO_LINK_ABSENT && poll_replies(link) == SONO_LINK_REFUSED ? SONO_LINK_REFUSED : code;
}

static int send_all(SonoLink* link, const void* data, size_t bytes, int has_more, int64_t deadline) {
  size_t sent_bytes = 0;
  return send_resumable(link, data, bytes, &sent_bytes, has_more, deadline);
}

static SonoGreeting make_greeting(const SonoLink* link) {
  return (SonoGreeting){{'S', 'L', 'N', 'K'}, SONO_LINK_VERSION, link->identity, link->first_unacked, {0}};
}

static int queue_bytes(SonoLink* link, const void* data, size_t bytes) {
  Session* session = &link->session;
  if (session->tx_offset == session->tx_bytes) session->tx_offset = session->tx_bytes = 0;
  char* tx_buffer = realloc(session->tx_buffer, session->tx_bytes + bytes + 1);  // never of size 0
  if (!tx_buffer) return fail_no_memory(link);
  memcpy(tx_buffer + session->tx_bytes, data, bytes);
  session->tx_buffer = tx_buffer;
  session->tx_bytes += bytes;
  return SONO_LINK_OK;
}

static int queue_text(SonoLink* link, const char* magic, const char* text) {
  SonoTextHeader header = {.text_bytes = strnlen(text, SONO_MAX_TEXT_BYTES)};
  memcpy(header.magic, magic, sizeof header.magic);
  const int code = queue_bytes(link, &header, sizeof header);
  return code == SONO_LINK_OK ? queue_bytes(link, text, header.text_bytes) : code;
}

// Every connection starts with a call of this function, so the key comes first.
static int flush_tx_buffer(SonoLink* link, int64_t deadline) {
  Session* session = &link->session;
  const bool needs_key = !session->is_key_queued && *link->key;
  session->is_key_queued = 1;
  if (needs_key && queue_text(link, SONO_KEY_MAGIC, link->key) != SONO_LINK_OK) return SONO_LINK_SYSTEM;
  return send_resumable(link, session->tx_buffer, session->tx_bytes, &session->tx_offset, 0, deadline);
}

static int send_handshake(SonoLink* link, int64_t deadline) {
  Session* session = &link->session;
  int code = flush_tx_buffer(link, deadline);
  if (code != SONO_LINK_OK || session->is_described) return code;
  const SonoGreeting greeting = make_greeting(link);
  const SonoRecord record = sono_record_make(SONO_RECORD_DESCRIPTION, strlen(link->description));
  code = queue_bytes(link, &greeting, sizeof greeting);
  if (code == SONO_LINK_OK) code = queue_bytes(link, &record, sizeof record);
  if (code == SONO_LINK_OK) code = queue_bytes(link, link->description, record.bytes);
  if (code != SONO_LINK_OK) return code;
  session->is_described = 1;
  ++session->pending_description_count;
  return flush_tx_buffer(link, deadline);
}

static int wait_for_slot(SonoLink* link, int64_t deadline) {
  int code = send_handshake(link, deadline);
  if (code != SONO_LINK_OK || (code = poll_replies(link)) != SONO_LINK_TIMEOUT) return code;
  code = SONO_LINK_OK;
  while (code == SONO_LINK_OK && (link->session.pending_description_count || !link->session.free_count))
    code = receive_reply(link, deadline);
  return code;
}

static int send_record(SonoLink* link, const SonoRecord* record, const void* payload, int64_t deadline) {
  const SonoGreeting greeting = make_greeting(link);
  int code = SONO_LINK_OK;
  if (!link->session.is_sequence_sent) code = send_all(link, &greeting, sizeof greeting, 1, deadline);
  link->session.is_sequence_sent = 1;
  if (code == SONO_LINK_OK) code = send_all(link, record, sizeof *record, payload != nullptr, deadline);
  if (code == SONO_LINK_OK && payload) code = send_all(link, payload, record->bytes, 0, deadline);
  return code;
}

// Counts one buffer, and any skipped sequence numbers, as sent. Returns the buffer's sequence number.
static int64_t assign_sequence(SonoLink* link, const SonoLinkStamp* stamp) {
  const int64_t sequence = stamp->sequence < 0 ? link->next_sequence : stamp->sequence;
  const int is_retry = link->has_last_send_failed && sequence == link->next_sequence - 1;
  if (link->first_unacked < 0 || (sequence < link->next_sequence && !is_retry))
    link->first_unacked = link->next_sequence = sequence;
  link->sent_count += sequence + 1 - link->next_sequence;
  link->next_sequence = sequence + 1;
  link->has_last_send_failed = 1;
  return sequence;
}

static SonoRecord make_buffer_record(size_t bytes, const SonoLinkStamp* stamp) {
  SonoRecord record = sono_record_make(SONO_RECORD_BUFFER, bytes);
  record.sequence = stamp->sequence;
  record.scanner_time = stamp->scanner_time;
  record.time = stamp->time;
  record.duration = stamp->duration;
  record.flags = stamp->discontinuity ? SONO_FLAG_DISCONTINUITY : 0;
  return record;
}

static int check_stamp(SonoLink* link, const SonoLinkStamp* stamp) {
  const SonoRecord record = make_buffer_record(0, stamp);
  const char* error = sono_record_validate(&record);
  return error ? connection_fail(&link->connection, SONO_LINK_INVALID, "the stamp %s", error) : 0;
}

// Requires a free slot. `payload` is nullptr if the data is already in the ring.
static int send_buffer(SonoLink* link, const void* payload, const SonoLinkStamp* stamp, int timeout) {
  Session* session = &link->session;
  const int64_t deadline = compute_deadline(timeout);
  SonoRecord record = make_buffer_record(link->bytes, stamp);
  record.sequence = assign_sequence(link, stamp);
  record.flags |= link->flags;
  int code = send_record(link, &record, payload, deadline);
  if (code != SONO_LINK_OK) return disconnect(link, code);  // a partial record corrupts the framing
  session->free_head = (session->free_head + 1) % SONO_MAX_SLOTS;
  --session->free_count;
  ++session->waiting_count;
  if (payload) ++session->in_flight_count;
  // Wait for SONO_REPLY_STORED: data still in the local socket buffer would be lost if this process died.
  while (code == SONO_LINK_OK && session->in_flight_count > 0) code = receive_reply(link, deadline);
  if (code != SONO_LINK_OK && code != SONO_LINK_TIMEOUT) return disconnect(link, code);
  link->has_last_send_failed = 0;
  return SONO_LINK_OK;
}

static int reserve_slot(SonoLink* link, size_t bytes, const SonoLinkStamp* stamp, int timeout) {
  int code = sono_link_wait(link, timeout);
  if (code == SONO_LINK_OK && bytes != link->bytes)
    code = connection_fail(&link->connection, SONO_LINK_INVALID,
                           "the buffer has %zu bytes; the description requires %zu", bytes, link->bytes);
  if (code != SONO_LINK_OK) assign_sequence(link, stamp);
  return code;
}

static char* get_next_slot(const SonoLink* link) {
  const int slot = link->session.free_slots[link->session.free_head];
  return link->mapping->data + slot * sono_get_slot_pitch(link->bytes);
}

// Sends the last message of the stream, and disconnects. It is the end record if `abort_reason` is nullptr.
static int send_last_message(SonoLink* link, const char* abort_reason, int timeout) {
  const int64_t deadline = compute_deadline(timeout);
  // A refused producer must not reconnect to end the stream, which may belong to another producer.
  if (link->was_refused && !connection_is_up(&link->connection)) return disconnect(link, SONO_LINK_REFUSED);
  int code = SONO_LINK_OK;
  if (!connection_is_up(&link->connection)) code = connection_open(&link->connection, deadline, 0);
  if (code == SONO_LINK_OK) code = flush_tx_buffer(link, deadline);
  if (code == SONO_LINK_OK && abort_reason) {
    const SonoGreeting greeting = make_greeting(link);
    code = queue_bytes(link, &greeting, sizeof greeting);
    if (code == SONO_LINK_OK) code = queue_text(link, SONO_ABORT_MAGIC, abort_reason);
    if (code == SONO_LINK_OK) code = flush_tx_buffer(link, deadline);
  } else if (code == SONO_LINK_OK) {
    SonoRecord record = sono_record_make(SONO_RECORD_END, 0);
    record.sequence = link->next_sequence;  // lets the receiver detect trailing losses
    code = send_record(link, &record, nullptr, deadline);
  }
  while (code == SONO_LINK_OK && !link->session.has_ended) code = receive_reply(link, deadline);
  if (code == SONO_LINK_OK) acknowledge_all(link);
  return disconnect(link, code);
}

static int finish_stream(SonoLink* link, bool is_abort, const char* abort_reason, int timeout) {
  if (!link) return SONO_LINK_INVALID;
  if (link->is_finished) return SONO_LINK_OK;
  link->is_finished = 1;
  link->is_acquired = 0;
  if (is_abort && (!abort_reason || !link->description)) return disconnect(link, SONO_LINK_OK);
  return send_last_message(link, abort_reason, timeout);
}

// ---- Public API ----

int sono_link_open(SonoLink** result, const char* uri, const char* description, int timeout) {
  if (!result) return SONO_LINK_INVALID;
  SonoLink* link = *result = calloc(1, sizeof *link);
  if (!link) return SONO_LINK_SYSTEM;
  link->connection.socket = link->connection.descriptor = -1;
  link->first_unacked = -1;
  if (getrandom(&link->identity, sizeof link->identity, GRND_NONBLOCK) < 0) link->identity = sono_get_time();
  link->is_finished = 1;  // until `uri` and the key are validated
  if (!uri) uri = "";
  const char* error = sono_address_parse(uri, &link->connection.address);
  if (error)
    return connection_fail(&link->connection, SONO_LINK_INVALID, "the uri \"%.300s\" %s", uri, error);
  if (sono_link_set_key(link, getenv(SONO_KEY_VARIABLE)) != SONO_LINK_OK)
    return fail_invalid(link, SONO_KEY_VARIABLE " is longer than 1024 bytes");
  link->is_finished = 0;
  return description ? sono_link_describe(link, description, timeout) : SONO_LINK_OK;
}

int sono_link_set_key(SonoLink* link, const char* key) {
  if (!link) return SONO_LINK_INVALID;
  if (!key) key = "";
  if (strlen(key) > SONO_MAX_TEXT_BYTES) return fail_invalid(link, "the key is longer than 1024 bytes");
  memcpy(link->key, key, strlen(key) + 1);
  return SONO_LINK_OK;
}

int sono_link_set_flags(SonoLink* link, unsigned flags) {
  if (!link) return SONO_LINK_INVALID;
  if (flags & ~(unsigned)SONO_LINK_ALL_FLAGS)
    return fail_invalid(link, "flags has a bit outside SONO_LINK_ALL_FLAGS");
  link->flags = flags;
  return SONO_LINK_OK;
}

int sono_link_describe(SonoLink* link, const char* description, int timeout) {
  if (!link) return SONO_LINK_INVALID;
  if (!description || strlen(description) > SONO_MAX_DESCRIPTION_BYTES)
    return fail_invalid(link, "description must be JSON of at most 64 MiB");
  if (link->is_acquired) return fail_invalid(link, "a slot is acquired; commit it first");
  if (!link->description || strcmp(description, link->description) != 0) {
    char* description_copy = strdup(description);
    if (!description_copy) return fail_no_memory(link);
    free(link->description);
    link->description = description_copy;
    link->session.is_described = 0;
  }
  return sono_link_wait(link, timeout);
}

int sono_link_wait(SonoLink* link, int timeout) {
  if (!link) return SONO_LINK_INVALID;
  if (link->is_finished) return fail_invalid(link, "the link has ended, or never opened; open another");
  if (!link->description) return fail_invalid(link, "the stream has no description yet; describe it first");
  if (link->is_acquired) return SONO_LINK_OK;
  for (const int64_t deadline = compute_deadline(timeout);;) {
    int code = SONO_LINK_OK;
    const int is_new = !connection_is_up(&link->connection);
    if (is_new && (code = connection_open(&link->connection, deadline, 1)) != SONO_LINK_OK) return code;
    code = wait_for_slot(link, deadline);
    if (code == SONO_LINK_OK || code == SONO_LINK_TIMEOUT) return code;
    if (disconnect(link, code) != SONO_LINK_ABSENT || is_new) return code;
  }
}

int sono_link_acquire(SonoLink* link, void** slot, size_t bytes, int timeout) {
  if (!link) return SONO_LINK_INVALID;
  if (!slot || link->is_acquired) return fail_invalid(link, "slot is NULL, or a slot is already acquired");
  *slot = nullptr;
  int code = reserve_slot(link, bytes, &kNoStamp, timeout);
  if (code == SONO_LINK_OK && !link->mapping) code = map_memory(link, bytes, -1);
  if (code != SONO_LINK_OK) return code;
  *slot = connection_is_local(&link->connection) ? get_next_slot(link) : link->mapping->data;
  link->is_acquired = 1;
  return SONO_LINK_OK;
}

SonoLinkMapping* sono_link_retain_mapping(SonoLink* link) {
  if (!link || !link->is_acquired) return nullptr;
  atomic_fetch_add(&link->mapping->reference_count, 1);
  return link->mapping;
}

int sono_link_commit(SonoLink* link, const SonoLinkStamp* stamp, int timeout) {
  if (!link) return SONO_LINK_INVALID;
  if (!link->is_acquired) return fail_invalid(link, "no slot is acquired; call sono_link_acquire() first");
  if (!stamp) stamp = &kNoStamp;
  if (check_stamp(link, stamp) != SONO_LINK_OK) return SONO_LINK_INVALID;
  link->is_acquired = 0;
  const void* payload = connection_is_local(&link->connection) ? nullptr : link->mapping->data;
  return send_buffer(link, payload, stamp, timeout);
}

int sono_link_push(SonoLink* link, const void* data, size_t bytes, const SonoLinkStamp* stamp, int timeout) {
  if (!link) return SONO_LINK_INVALID;
  if (!data || link->is_acquired) return fail_invalid(link, "data is NULL, or a slot is not yet committed");
  if (!stamp) stamp = &kNoStamp;
  int code = check_stamp(link, stamp);
  if (code != SONO_LINK_OK || (code = reserve_slot(link, bytes, stamp, timeout)) != SONO_LINK_OK) return code;
  if (!connection_is_local(&link->connection)) return send_buffer(link, data, stamp, timeout);
  memcpy(get_next_slot(link), data, bytes);
  return send_buffer(link, nullptr, stamp, timeout);
}

int sono_link_end(SonoLink* link, int timeout) { return finish_stream(link, false, nullptr, timeout); }

int sono_link_abort(SonoLink* link, const char* reason, int timeout) {
  return finish_stream(link, true, reason, timeout);
}

int sono_link_close(SonoLink* link, int timeout) {
  if (!link) return SONO_LINK_OK;
  const int code = sono_link_end(link, timeout);
  unmap_memory(link);
  free(link->description);
  explicit_bzero(link->key, sizeof link->key);
  free(link);
  return code;
}

void sono_link_set_cancel(SonoLink* link, int (*is_cancelled)(void*), void* context) {
  if (!link) return;
  link->connection.is_cancelled = is_cancelled;
  link->connection.context = context;
}

SonoLinkCounts sono_link_counts(const SonoLink* link) {
  if (!link) return (SonoLinkCounts){0};
  const int64_t lost_count = link->sent_count - link->acked_count - link->session.waiting_count;
  return (SonoLinkCounts){link->sent_count, link->acked_count, link->session.waiting_count, lost_count};
}

const char* sono_link_message(const SonoLink* link) {
  return link ? link->connection.message : "link is NULL";
}
