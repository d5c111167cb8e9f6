// Random access to the buffers of a .sono file. The constructor scans every record header, and indexes one
// Run for each description. docs/reference/sono-format.md is the specification.
#pragma once

#include "core/io/arrays/stored_array.hpp"
#include "core/io/sono/record.hpp"

namespace sono {

class SonoFile {
 public:
  struct Buffer {
    SonoRecord record;
    size_t run_index;                          // equal for buffers that share a description
    int64_t offset, first_frame, frame_count;  // a map counts as one frame
    int64_t get_end_frame() const { return first_frame + frame_count; }
  };

  explicit SonoFile(const std::string& location);

  int64_t get_frame_count() const { return frame_count_; }
  bool has_times() const { return has_times_; }  // every buffer has a time
  // The reason why the scan ended early; empty for a complete file.
  const std::string& get_scan_error() const { return scan_error_; }
  // Whether the scan found an invalid record. False for a file that is only truncated.
  bool is_damaged() const { return is_damaged_; }

  Buffer find_buffer(int64_t frame) const;
  Stream read_stream(size_t run_index) const;
  void read(const Buffer& buffer, void* output) const;

 private:
  // Contiguous buffer records that share a description.
  struct Run {
    int64_t description_offset = -1, offset = -1, first_frame = 0;
    int64_t bytes = 0, frame_count = 1;  // per buffer
  };

  void scan_records();
  SonoRecord read_record(int64_t offset) const;
  Stream read_description(int64_t offset) const;

  std::shared_ptr<ByteSource> source_;
  std::vector<Run> runs_;
  int64_t frame_count_ = 0;
  bool has_times_ = true;
  std::string scan_error_;
  bool is_damaged_ = false;
};

}  // namespace sono
