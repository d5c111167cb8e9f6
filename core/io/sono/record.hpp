// Conversion between BufferTiming and .sono record headers, and payload checksums.
#pragma once

#include <functional>

#include "core/io/sono/framing.h"
#include "core/model/stream.hpp"

namespace sono {

inline SonoRecord make_buffer_record(const BufferTiming& timing, size_t bytes) {
  SonoRecord record = sono_record_make(SONO_RECORD_BUFFER, bytes);
  if (timing.is_discontinuous) record.flags |= SONO_FLAG_DISCONTINUITY;
  if (timing.is_outlier) record.flags |= SONO_FLAG_OUTLIER;
  if (timing.rank_changed) record.flags |= SONO_FLAG_RANK_CHANGED;
  if (timing.follows_outlier) record.flags |= SONO_FLAG_FOLLOWS_OUTLIER;
  record.sequence = timing.sequence;
  record.time = timing.time;
  record.duration = timing.duration;
  record.scanner_time = timing.scanner_time;
  record.utc_start = timing.utc_start;
  return record;
}

inline BufferTiming get_timing(const SonoRecord& record) {
  return {.time = record.time,
          .duration = record.duration,
          .sequence = record.sequence,
          .is_discontinuous = (record.flags & SONO_FLAG_DISCONTINUITY) != 0,
          .scanner_time = record.scanner_time,
          .utc_start = record.utc_start,
          .is_outlier = (record.flags & SONO_FLAG_OUTLIER) != 0,
          .rank_changed = (record.flags & SONO_FLAG_RANK_CHANGED) != 0,
          .follows_outlier = (record.flags & SONO_FLAG_FOLLOWS_OUTLIER) != 0};
}

// Computes the CRC-32 of `data` in parallel. `fill_chunk`, if set, is called to write each byte range of
// `data` before that range is checksummed.
uint32_t compute_checksum(const void* data, size_t bytes,
                          const std::function<void(int64_t offset, int64_t byte_count)>& fill_chunk = {});

}  // namespace sono
