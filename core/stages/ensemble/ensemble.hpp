// Regroups the frames of channel or beamformed data into windows of any size and hop.
#pragma once

#include <deque>

#include "core/model/continuity.hpp"
#include "core/stages/ensemble/job.hpp"

namespace sono {

class Ensemble final : public Stage {
 public:
  static constexpr int kMaxFrameCount = 1 << 22;

  struct Settings {
    int size = 0;  // 0: the input's frame count
    int hop = 0;   // 0: equal to `size`
    bool operator==(const Settings&) const = default;
  };

  Ensemble(Device& device, const Stream& input, const Settings& settings);
  bool reconfigure(const Stream& input, const Settings& settings);
  void process(Queue& queue, StageInputs inputs, StageContext& context) override;
  void drain(Queue& queue, StageContext& context, DrainReason reason) override;
  void reset() override;
  double get_latency() const override { return latency_; }

 private:
  // Contiguous frames, without a pause or gap. Frame indices are relative to the first frame of the run.
  struct FrameRun {
    int64_t frame_count = 0;
    int64_t next_start = 0;     // index of the first frame of the next window
    int64_t last_end = 0;       // end index of the previous window
    int64_t skipped_count = 0;  // frames between windows
    int64_t last_time = -1;     // timestamp of the previous window
    // first frame index and timing of each cached buffer
    std::deque<std::pair<int64_t, BufferTiming>> timings;
  };

  bool is_regrouping() const { return settings_.size > 0 || settings_.hop > 0; }
  void set_output_timing();
  BufferTiming advance_window(double frame_period_ns);
  void end_frame_run(const char* cause, Reporter& reporter);
  template <class Byte>
  RingSpan<Byte> slice_frames(Byte* rows, int64_t row_length, int64_t first_frame, int64_t frame_count) const;

  Settings settings_;
  Stream input_;
  int64_t window_size_, hop_;
  int64_t frame_bytes_ = 0;  // per row; the axes before the frame axis index the rows
  double latency_ = 0;
  ContinuityTracker continuity_;
  PlanPtr<SpliceJob> plan_;
  Memory ring_;  // [row][ring of window_size_ frames]
  FrameRun frame_run_;
  int64_t window_count_ = 0, total_unused_count_ = 0;
  bool is_after_gap_ = false, has_warned_ = false;
};

}  // namespace sono
