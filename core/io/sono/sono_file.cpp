#include "core/io/sono/sono_file.hpp"

#include <algorithm>

#include "core/base/error.hpp"
#include "core/model/continuity.hpp"

namespace sono {

SonoFile::SonoFile(const std::string& location) : source_(open_byte_source(location)) {
  try {
    scan_records();
  } catch (const Error& error) {
    scan_error_ = error.what();
    is_damaged_ = true;
  }
  if (frame_count_ == 0)
    fail(Fault::format, "the file has no complete buffer", scan_error_.empty() ? "" : ": ", scan_error_,
         "; copy or record it again");
}

void SonoFile::scan_records() {
  Run run;
  bool has_ended = false;
  int64_t offset = 0;
  while (source_->size() - offset >= SONO_HEADER_BYTES) {
    const SonoRecord record = read_record(offset);
    const auto payload_bytes = static_cast<int64_t>(record.bytes);
    if (payload_bytes > source_->size() - offset - SONO_HEADER_BYTES) break;
    if (record.type == SONO_RECORD_DESCRIPTION) {
      const Stream stream = read_description(offset);
      run = {.description_offset = offset,
             .bytes = static_cast<int64_t>(stream.bytes()),
             .frame_count = sono::get_frame_count(stream)};
    } else if (record.type == SONO_RECORD_BUFFER) {
      if (run.description_offset < 0) fail(Fault::format, "a buffer precedes the first description");
      if (payload_bytes != run.bytes)
        fail(Fault::format, "the buffer at byte ", offset, " has ", payload_bytes,
             " bytes, but its description says ", run.bytes);
      if (run.offset < 0 || has_ended) {
        run.offset = offset;
        run.first_frame = frame_count_;
        runs_.push_back(run);
      }
      frame_count_ += run.frame_count;
      has_times_ = has_times_ && record.time >= 0;
    }
    has_ended = record.type == SONO_RECORD_END;
    offset += SONO_HEADER_BYTES + payload_bytes;
  }
  if (offset < source_->size()) {
    scan_error_ =
        concat("the file is incomplete: its last record has only ", source_->size() - offset, " bytes");
  } else if (!has_ended) {
    scan_error_ =
        "the file is incomplete: it has no end record, so its writer failed, was interrupted or is still "
        "running";
  }
}

SonoRecord SonoFile::read_record(int64_t offset) const {
  SonoRecord record{};
  source_->read(offset, sizeof record, &record);
  if (const char* message = sono_record_validate(&record))
    fail(Fault::format, "the record at byte ", offset, " ", message);
  return record;
}

Stream SonoFile::read_description(int64_t offset) const {
  const SonoRecord record = read_record(offset);
  std::string text(std::min<uint64_t>(record.bytes, SONO_MAX_DESCRIPTION_BYTES), 0);
  source_->read(offset + SONO_HEADER_BYTES, std::ssize(text), text.data());
  if (text.size() != record.bytes || !sono_payload_is_valid(&record, text.data()))
    fail(Fault::format, "the description at byte ", offset, " fails its checksum");
  return stream_from_json(text);
}

Stream SonoFile::read_stream(size_t run_index) const {
  return read_description(runs_[run_index].description_offset);
}

SonoFile::Buffer SonoFile::find_buffer(int64_t frame) const {
  const auto run = std::ranges::upper_bound(runs_, frame, {}, &Run::first_frame) - 1;
  const int64_t index = (frame - run->first_frame) / run->frame_count;
  const int64_t offset = run->offset + index * (SONO_HEADER_BYTES + run->bytes);
  return {read_record(offset), static_cast<size_t>(run - runs_.begin()), offset,
          run->first_frame + index * run->frame_count, run->frame_count};
}

void SonoFile::read(const Buffer& buffer, void* output) const {
  const auto read_chunk = [&](int64_t offset, int64_t bytes) {
    source_->read(buffer.offset + SONO_HEADER_BYTES + offset, bytes, static_cast<char*>(output) + offset);
  };
  const uint32_t checksum = compute_checksum(output, runs_[buffer.run_index].bytes, read_chunk);
  if (buffer.record.flags & SONO_FLAG_CHECKSUMS && checksum != buffer.record.payload_checksum)
    fail(Fault::format, "frames ", buffer.first_frame, " to ", buffer.get_end_frame() - 1,
         " fail their checksum; copy the file again, or skip them with first-frame and frame-count");
}

}  // namespace sono
