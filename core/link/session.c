#define _GNU_SOURCE
#include "core/link/session.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "core/io/sono/framing.h"

int fail_no_memory(SonoLink* link) {
  return connection_fail(&link->connection, SONO_LINK_SYSTEM, "allocation failed: %s", strerror(errno));
}

void sono_link_release_mapping(SonoLinkMapping* mapping) {
  if (!mapping || atomic_fetch_sub(&mapping->reference_count, 1) > 1) return;
  munmap(mapping->data, mapping->bytes);
  free(mapping);
}

void unmap_memory(SonoLink* link) {
  sono_link_release_mapping(link->mapping);
  link->mapping = nullptr;
}

int map_memory(SonoLink* link, size_t bytes, int descriptor) {
  SonoLinkMapping* mapping = malloc(sizeof *mapping);
  if (!mapping) return fail_no_memory(link);
  const int flags = descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
  char* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags | MAP_POPULATE, descriptor, 0);
  if (data == MAP_FAILED) {
    free(mapping);
    return fail_no_memory(link);
  }
  *mapping = (SonoLinkMapping){data, bytes, .reference_count = 1};
  link->mapping = mapping;
  return SONO_LINK_OK;
}

static int fail_protocol(SonoLink* link) {
  return connection_fail(&link->connection, SONO_LINK_REFUSED,
                         "the pipeline sent an invalid reply; use one version of gst-sono at both ends");
}

void acknowledge_all(SonoLink* link) {
  link->acked_count += link->session.waiting_count;
  link->session.waiting_count = 0;
}

static int handle_accepted(SonoLink* link, int64_t slot_count, int64_t buffer_bytes) {
  Session* session = &link->session;
  if (session->pending_description_count == 0 || slot_count < 1 || slot_count > SONO_MAX_SLOTS ||
      buffer_bytes < 1 || (uint64_t)buffer_bytes > SONO_MAX_BUFFER_BYTES)
    return fail_protocol(link);
  --session->pending_description_count;
  acknowledge_all(link);
  session->slot_count = session->free_count = (int)slot_count;
  session->free_head = 0;
  for (int slot = 0; slot < slot_count; ++slot) session->free_slots[slot] = slot;
  link->bytes = buffer_bytes;
  unmap_memory(link);
  if (!connection_is_local(&link->connection)) return SONO_LINK_OK;
  // Accessing a ring that is too small, or not sealed against shrinking, could raise SIGBUS.
  const int ring_fd = link->connection.descriptor, seals = fcntl(ring_fd, F_GET_SEALS);
  const size_t ring_bytes = slot_count * sono_get_slot_pitch(buffer_bytes);
  struct stat status;
  if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(ring_fd, &status) != 0 ||
      (size_t)status.st_size < ring_bytes)
    return fail_protocol(link);
  return map_memory(link, ring_bytes, ring_fd);
}

static int handle_free_slot(SonoLink* link, int64_t slot, int64_t sequence) {
  Session* session = &link->session;
  if (slot < 0 || slot >= session->slot_count || session->waiting_count == 0) return fail_protocol(link);
  session->free_slots[(session->free_head + session->free_count++) % SONO_MAX_SLOTS] = (uint8_t)slot;
  --session->waiting_count;
  ++link->acked_count;
  if (sequence >= link->first_unacked && sequence < link->next_sequence) link->first_unacked = sequence + 1;
  return SONO_LINK_OK;
}

// Each valid reply acknowledges one outstanding message, so a peer cannot prolong a call indefinitely.
int receive_reply(SonoLink* link, int64_t deadline) {
  const int code = connection_receive(&link->connection, deadline);
  if (code != SONO_LINK_OK) return code;
  const SonoReply* reply = &link->connection.rx_buffer.reply;
  switch (reply->type) {
    case SONO_REPLY_ACCEPTED: return handle_accepted(link, reply->value, reply->detail);
    case SONO_REPLY_FREE: return handle_free_slot(link, reply->value, reply->detail);
    case SONO_REPLY_STORED: return link->session.in_flight_count-- > 0 ? SONO_LINK_OK : fail_protocol(link);
    case SONO_REPLY_ENDED:
      return link->is_finished && !link->session.has_ended++ ? SONO_LINK_OK : fail_protocol(link);
    default: return fail_protocol(link);
  }
}

int poll_replies(SonoLink* link) {
  int code = SONO_LINK_OK;
  while (code == SONO_LINK_OK) code = receive_reply(link, 0);
  return code;
}
