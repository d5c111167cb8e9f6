// The interface of a sink element's implementation, independent of GStreamer.
//
// A consumer class has a nested `Settings` struct and a constructor (const Settings&, Reporter&) that
// validates the settings. A new instance is constructed each time the element starts. Only interrupt() may be
// called concurrently with the other methods.
#pragma once

#include "core/base/reporter.hpp"
#include "core/model/stream.hpp"

namespace sono {

// Thrown by a blocking call that interrupt() has cancelled. The sink retries the call after a pause, but not
// after a flush.
struct InterruptedException {};

enum class StreamEnd {
  complete,  // EOS after at least one buffer, with no failure upstream or in this sink
  aborted,   // any other end; the output must be marked incomplete
};

class Consumer {
 public:
  virtual ~Consumer() = default;

  // Called first. `files` lists the pipeline's input files, which must not be overwritten.
  virtual void protect_input_files(const std::vector<std::string>& /*files*/) {}
  // Called when caps arrive, which can be long before set_stream(). Throws Error for an unsupported `stream`.
  virtual void check_stream(const Stream& /*stream*/) const {}
  // Called immediately before the first tensor of each new stream description.
  virtual void set_stream(const Stream& stream) = 0;
  // `data` is one tensor in host memory, valid during the call. Returns false if the tensor was dropped.
  virtual bool consume(const void* data, const BufferTiming& timing) = 0;
  // Receives an upstream stage's report, which may arrive before or after the tensor that it describes.
  virtual void handle_report(const std::string& /*name*/, const Report& /*fields*/) {}
  // The next tensor starts a segment that was appended to the previous one without a flush, as by concat.
  virtual void start_segment() {}
  // Called at EOS, or when the element stops before EOS. After a seek, more tensors and another call follow.
  virtual void finish(StreamEnd /*end*/) {}
  // While `is_interrupted` is true, blocking calls throw InterruptedException.
  virtual void interrupt(bool /*is_interrupted*/) {}
};

}  // namespace sono
