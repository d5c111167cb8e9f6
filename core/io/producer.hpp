// The interface behind a source element, independent of GStreamer.
//
// A producer class has a nested `Settings` struct and a constructor (const Settings&) that validates all
// settings. It is constructed each time its element starts, and only one thread uses it at a time.
#pragma once

#include <cmath>

#include "core/model/stream.hpp"

namespace sono {

class Producer {
 public:
  virtual ~Producer() = default;

  // Returns the stream of the next tensor, or null at end of stream. Any later call invalidates the pointer.
  virtual const Stream* peek_stream() = 0;
  // Writes the next tensor to `output`, in host memory, and advances the read position.
  virtual BufferTiming produce(void* output) = 0;

  // Returns the warnings that the element posts before the first tensor.
  virtual std::vector<std::string> get_warnings() const { return {}; }

  // Times are in nanoseconds.
  virtual int64_t get_duration() const { return -1; }  // -1 when unknown or endless
  // Whether the source has a defined end, so that a run that stops before it is incomplete.
  virtual bool is_finite() const { return false; }
  virtual bool is_seekable() const { return false; }
  // Seeks to the tensor that contains `time`, and returns the start time of that tensor.
  virtual int64_t seek(int64_t time) { return time; }
};

// Converts between frame indices and nanoseconds.
struct FrameClock {
  double rate = 0;  // Hz; 0 when unknown, in which case get_frame_time() returns -1

  int64_t get_frame_time(int64_t frame) const {
    return rate > 0 ? std::llround(static_cast<double>(frame) * 1e9 / rate) : -1;
  }
  int64_t get_frame_index(int64_t time) const {
    return static_cast<int64_t>((static_cast<double>(time) + 0.5) * rate / 1e9);
  }
};

}  // namespace sono
