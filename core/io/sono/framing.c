#include "core/io/sono/framing.h"

#include <libdeflate.h>
#include <string.h>

_Static_assert(sizeof(SonoRecord) == SONO_HEADER_BYTES, "SonoRecord must have no padding");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "headers and samples are not byte-swapped");

static uint32_t compute_header_checksum(const SonoRecord* record) {
  return sono_update_checksum(0, record, offsetof(SonoRecord, header_checksum));
}

SonoRecord sono_record_make(uint8_t type, uint64_t bytes) {
  return (SonoRecord){{'S', 'O', 'N', 'O'}, SONO_FRAMING_VERSION, type, 0, bytes, -1, -1, -1, -1, -1, 0, 0};
}

uint32_t sono_update_checksum(uint32_t checksum, const void* data, size_t bytes) {
  return bytes ? libdeflate_crc32(checksum, data, bytes) : checksum;
}

void sono_record_set_checksums(SonoRecord* record, uint32_t payload_checksum) {
  record->flags |= SONO_FLAG_CHECKSUMS;
  record->payload_checksum = payload_checksum;
  record->header_checksum = compute_header_checksum(record);
}

// The limit of 2^62 ensures that the sum of two times cannot overflow.
static int is_valid_time(int64_t time) { return time >= -1 && time < INT64_C(1) << 62; }

const char* sono_record_validate(const SonoRecord* record) {
  if (memcmp(record->magic, SONO_MAGIC, sizeof record->magic) != 0) return "does not start with \"SONO\"";
  if (record->version != SONO_FRAMING_VERSION) return "has a version other than 1";
  if (record->flags & SONO_FLAG_CHECKSUMS) {
    if (record->header_checksum != compute_header_checksum(record))
      return "has a header that fails its checksum";
  } else if (record->header_checksum || record->payload_checksum) {
    return "has checksums, but SONO_FLAG_CHECKSUMS is unset";
  }
  if (!is_valid_time(record->sequence) || !is_valid_time(record->time) || !is_valid_time(record->duration) ||
      !is_valid_time(record->scanner_time) || !is_valid_time(record->utc_start))
    return "has a sequence number or time outside -1 to 2^62";
  switch (record->type) {
    case SONO_RECORD_DESCRIPTION:
      return record->bytes > SONO_MAX_DESCRIPTION_BYTES ? "has a description of more than 64 MiB" : nullptr;
    case SONO_RECORD_BUFFER:
      return record->bytes > SONO_MAX_BUFFER_BYTES ? "has a buffer of more than 1 TiB" : nullptr;
    case SONO_RECORD_END: return record->bytes ? "ends the stream but has a payload" : nullptr;
    default: return "has a type other than 1, 2 or 3";
  }
}

int sono_payload_is_valid(const SonoRecord* record, const void* payload) {
  return !(record->flags & SONO_FLAG_CHECKSUMS) ||
         record->payload_checksum == sono_update_checksum(0, payload, record->bytes);
}
