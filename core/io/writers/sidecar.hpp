// The JSON sidecar of a NIfTI, .npy or UFF file. Its lists are stored on disk, not in memory.
#pragma once

#include <deque>

#include "core/io/writers/json_list_file.hpp"
#include "core/io/writers/sidecar_schema.hpp"
#include "core/io/writers/writer.hpp"

namespace sono {

class Sidecar {
 public:
  // `axes` names the array's axes; it is empty if the schema has no such field.
  Sidecar(const OutputPath& path, const SidecarSchema& schema, std::vector<std::string> axes);

  void add_description(const Stream& stream, int64_t first_frame);
  // `times` must already include the buffer. Call prepare_update() before adding the next buffer.
  void add_buffer(const Stream& stream, const BufferTiming& timing, const FrameTimes& times);
  void add_report_row(const ReportRow& row);
  // See Writer::flag_outliers(). Only the last kMaxUnflaggedBuffers buffers can be flagged.
  void flag_outliers(int64_t time, int64_t duration);

  // Adds the patches that make the additions visible, in a sidecar that is marked incomplete.
  void prepare_update(AtomicUpdate& update);
  void finish(StreamEnd end);

 private:
  struct BufferEntry {
    int64_t time, first_frame, end_frame;
  };

  void add_outliers(const BufferEntry& buffer);
  void add_buffer_size(const Stream& stream, int64_t first_frame);
  void add_onsets(const FrameTimes& times);
  void update_fields(bool is_complete);

  const SidecarSchema& schema_;
  std::vector<std::string> axes_;
  JsonListFile file_;
  std::deque<BufferEntry> unflagged_buffers_;
  Json main_fields_, first_fields_, last_fields_;
  Json summary_, written_summary_;  // the fields that can change with any buffer
  int64_t frame_count_ = 0, last_buffer_size_ = 0, max_buffer_size_ = 0;
  bool has_full_ensemble_ = false, has_burst_sizes_ = false, has_onsets_ = false;
};

}  // namespace sono
