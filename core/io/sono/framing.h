// The .sono framing, in files and on sockets: a sequence of records, each a 64-byte header and a payload.
// Plain C. docs/reference/sono-format.md is the specification.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SONO_MAGIC "SONO"
#define SONO_MAX_DESCRIPTION_BYTES (UINT64_C(64) << 20)
#define SONO_MAX_BUFFER_BYTES (UINT64_C(1) << 40)

enum { SONO_FRAMING_VERSION = 1, SONO_HEADER_BYTES = 64 };

enum {
  SONO_RECORD_DESCRIPTION = 1,  // JSON that describes the buffers up to the next description; comes first
  SONO_RECORD_BUFFER = 2,       // one tensor
  SONO_RECORD_END = 3,          // no payload: the sender ended cleanly
};

enum {
  SONO_FLAG_DISCONTINUITY = 1,  // this is the first buffer, or data is missing before it
  SONO_FLAG_CHECKSUMS = 2,      // if unset, both checksum fields are 0
  SONO_FLAG_OUTLIER = 4,        // corrupted by a motion burst, or contains only zeros or non-finite values
  SONO_FLAG_RANK_CHANGED = 8,   // the automatic rank differs from that of the previous buffer
  // An earlier buffer, sent without SONO_FLAG_OUTLIER, was later classified as an outlier.
  SONO_FLAG_FOLLOWS_OUTLIER = 16,
};

// The serialized record header. Numbers are little-endian, times are in nanoseconds, and -1 is unknown.
typedef struct SonoRecord {
  char magic[4];
  uint16_t version;
  uint8_t type, flags;
  uint64_t bytes;  // of the payload
  int64_t sequence;
  int64_t time, duration;  // on the pipeline's clock; `time` is that of the first frame
  int64_t scanner_time;    // `time` on the scanner's clock
  int64_t utc_start;       // the Unix time at which `time` was 0
  uint32_t payload_checksum;
  uint32_t header_checksum;  // of the first 60 bytes of the header
} SonoRecord;

// Returns a header with no flags, and with -1 for the sequence number and all times.
SonoRecord sono_record_make(uint8_t type, uint64_t bytes);

// Returns zlib's CRC-32. `checksum` is 0 initially, or the result for the bytes that precede `data`.
uint32_t sono_update_checksum(uint32_t checksum, const void* data, size_t bytes);

// Sets both checksums and SONO_FLAG_CHECKSUMS. Call it after setting all other fields. Optional on a socket.
void sono_record_set_checksums(SonoRecord* record, uint32_t payload_checksum);

// Returns NULL if the header is valid and `bytes` is within the limits; otherwise an error message that
// completes the phrase "the record ...".
const char* sono_record_validate(const SonoRecord* record);

// Returns nonzero if `payload` matches record->payload_checksum, or if SONO_FLAG_CHECKSUMS is unset.
int sono_payload_is_valid(const SonoRecord* record, const void* payload);

#ifdef __cplusplus
}
#endif
