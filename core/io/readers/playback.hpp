// Splits a Recording into ensembles. Times and sequence numbers are relative to frame 0 regardless of
// `first_frame`, so the outputs of separate runs over adjacent ranges concatenate to that of a single run.
#pragma once

#include "core/io/producer.hpp"
#include "core/io/readers/burst_table.hpp"

namespace sono {

class Playback final : public Producer {
 public:
  static constexpr int64_t kMaxDefaultEnsembleSize = 256;

  struct Settings : RecordingRequest {
    int ensemble_size = 0;  // 0: the recorded size, else all frames up to kMaxDefaultEnsembleSize
    int64_t first_frame = 0;
    int64_t frame_count = 0;  // 0: to the end
    bool loop = false;
    std::string timestamps;  // a file with the onset of each block

    // Returns the end of the selected range in a file of `stored_frame_count` frames. Throws if it is empty.
    int64_t compute_end_frame(int64_t stored_frame_count) const;
  };

  explicit Playback(const Settings& settings);

  const Recording::RecordingInfo& get_info() const { return recording_->info; }
  // The acquisition before coded transmits are decoded, which is what the acquisition file describes.
  const Acquisition& get_stored_acquisition() const { return stored_acquisition_; }
  int64_t count_stored_frames() const;  // excludes lost frames
  std::vector<std::string> get_warnings() const override { return get_info().warnings; }
  const Stream* peek_stream() override;
  BufferTiming produce(void* output) override;
  int64_t get_duration() const override;
  bool is_finite() const override { return !is_looping_; }
  bool is_seekable() const override { return bursts_.has_times(); }
  int64_t seek(int64_t time) override;

 private:
  bool is_map() const { return !get_info().frame.has_axis("frame"); }
  void choose_ensemble_size(const Settings& settings);
  void init_stream(const Settings& settings);
  void check_monotonic_times() const;
  void set_position(int64_t frame);
  int64_t get_next_frame_count() const;
  int64_t get_ensemble_start(int64_t frame) const;  // the first frame of the ensemble that contains `frame`
  int64_t get_sequence(int64_t frame) const;
  int64_t get_buffer_duration(int64_t frame_count) const;
  int64_t get_loop_duration() const;

  RecordingPtr recording_;
  Acquisition stored_acquisition_;
  BurstTable bursts_;
  bool is_looping_;
  std::string location_;
  int64_t first_frame_ = 0, end_frame_ = 0;  // the selected range, [first_frame_, end_frame_)
  int64_t ensemble_size_ = 0;
  // For each burst of a block, and for the block's end: the number of ensembles before it in the block.
  std::vector<int64_t> ensemble_offsets_{0};
  Stream stream_;

  int64_t position_ = 0, loop_index_ = 0;
  bool has_discontinuity_ = true;
  int64_t sequence_ = -1;  // of the last buffer produced
};

}  // namespace sono
