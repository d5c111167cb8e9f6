// Determines whether the frames of a buffer are contiguous in time with those of the previous buffer.
#pragma once

#include "core/model/stream.hpp"

namespace sono {

enum class BufferBoundary {
  contiguous,
  pause,  // between bursts, or between overlapping or strided windows; no data was lost
  gap,    // data was lost, or this is the first buffer
};

// Returns true if `ensemble_period` differs from the duration of a full ensemble by half a frame or more, so
// that consecutive buffers are never contiguous.
bool is_burst_mode(const Stream& stream);

// Returns the nanoseconds from `earlier` to `later`: the difference of their `scanner_time` values if both
// are on the same scanner clock, else of their timestamps, which a live source adjusts. Returns 0 if neither
// is known.
int64_t get_elapsed_time(const BufferTiming& earlier, const BufferTiming& later);

class ContinuityTracker {
 public:
  explicit ContinuityTracker(const Stream& stream)
      : frame_rate_(stream.acquisition.frame_rate), is_burst_mode_(is_burst_mode(stream)) {}

  BufferBoundary classify_boundary(const BufferTiming& timing, int64_t frame_count);
  void reset() { last_frame_count_ = 0; }

 private:
  double frame_rate_;
  bool is_burst_mode_;
  BufferTiming last_timing_;
  int64_t last_frame_count_ = 0;
};

// Returns the frame period in nanoseconds, for a buffer of `frame_count` frames; 0 or less if it is unknown.
double get_frame_period(const Acquisition& acquisition, const BufferTiming& timing, int64_t frame_count);
// Returns `timing` restricted to `frame_count` frames, starting at index `first_frame`. `period` is the frame
// period in nanoseconds.
BufferTiming slice_timing(BufferTiming timing, double period, int64_t first_frame, int64_t frame_count);

// Returns true if `a` and `b` describe the same stream, and at least one describes a partial ensemble.
bool differ_only_in_length(const Stream& a, const Stream& b);

}  // namespace sono
