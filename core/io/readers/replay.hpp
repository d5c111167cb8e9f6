// Reads a .sono file as it was recorded, or a range of its frames regrouped into ensembles of another size.
#pragma once

#include "core/io/readers/playback.hpp"
#include "core/io/readers/recording_overrides.hpp"
#include "core/io/sono/sono_file.hpp"

namespace sono {

class Replay final : public Producer {
 public:
  static bool has_signature(std::string_view head) { return head.starts_with(SONO_MAGIC); }

  explicit Replay(const Playback::Settings& settings);

  int64_t get_frame_count() const { return file_.get_frame_count(); }
  std::vector<std::string> get_warnings() const override;
  const Stream* peek_stream() override;
  BufferTiming produce(void* output) override;
  bool is_finite() const override { return !settings_.loop; }
  int64_t get_duration() const override { return settings_.loop || !is_seekable() ? -1 : end_time_; }
  bool is_seekable() const override { return file_.has_times(); }
  int64_t seek(int64_t time) override;

 private:
  // The frames of one output tensor.
  struct FrameRange {
    SonoFile::Buffer first_buffer;
    int64_t frame_count,
        nominal_frame_count;  // `frame_count` is smaller in a partial ensemble
    BufferTiming timing;
    bool is_regrouped = false;
  };

  const Stream& get_stored_stream(size_t run_index);
  BufferTiming get_buffer_timing(const SonoFile::Buffer& buffer);
  FrameRange find_range(int64_t frame);
  bool is_contiguous(const SonoFile::Buffer& previous, const SonoFile::Buffer& next);
  int64_t get_time_offset(const SonoFile::Buffer& buffer, int64_t frame_count);
  void copy_frames(const FrameRange& range, char* output);

  Playback::Settings settings_;
  std::optional<RecordingOverrides> overrides_;
  SonoFile file_;
  int64_t end_frame_ = 0;  // the exclusive end of the selected range
  int64_t start_time_ = 0, end_time_ = 0;

  std::optional<size_t> stored_run_index_;
  Stream stored_stream_, stream_;
  bool is_retimed_ = false;    // whether overrides_ changes the timing of stored_stream_
  std::vector<char> scratch_;  // caches the stored buffer at file offset scratch_offset_
  int64_t scratch_offset_ = -1;

  int64_t position_ = 0, loop_index_ = 0;
  bool has_discontinuity_ = false;
  int64_t sequence_ = -1;       // of the last buffer produced
  int64_t sequence_shift_ = 0;  // added to recorded sequence numbers when looping
};

}  // namespace sono
