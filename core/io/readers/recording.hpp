// The format-independent interface to a file of frames. To add a format, declare its reader in readers.hpp
// and call it from recording.cpp.
#pragma once

#include <memory>

#include "core/base/error.hpp"
#include "core/model/stream.hpp"

namespace sono {

// The properties that describe a file. A nonzero number overrides the recorded value.
struct RecordingRequest {
  std::string location;     // a file, or a numbered series such as IQ_%03d.mat
  std::string acquisition;  // a JSON file of acquisition fields, or a .mat file with the settings
  std::string variable;     // the array to read, in a file that has several
  std::string axes;         // "z,x,frame", in the order of the language that wrote the file
  std::string spacing;      // "0.1,0.2": voxel spacing in millimetres along each spatial axis of `axes`
  std::string kind;         // the kind of a real image array: power, velocity, envelope or activation
  double center_frequency = 0, sound_speed = 0, frame_rate = 0, ensemble_period = 0;
  int sequence = 0;  // 1-based index into RecordingInfo::sequences; 0 selects the one with most frames
  bool allow_missing_samples = false;  // accepts a workspace with settings only; read() is then unavailable
};

class Recording {
 public:
  struct Burst {
    int64_t index = 0;
    double onset = 0;  // seconds
  };
  struct RecordingInfo {
    std::string format;
    Stream frame;  // describes a tensor of one frame
    int64_t frame_count = 0;
    int64_t ensemble_size = 0;  // as acquired; 0 if it is not recorded
    // The bursts with recorded onsets, from index 0; other onsets are extrapolated with the period. A map (a
    // stream with no frame axis) counts as one frame and one burst, and its period is 1 / frame.rate.
    std::vector<Burst> bursts;
    // The first frame of each burst, from 0. When empty, a burst starts at each multiple of ensemble_size.
    std::vector<int64_t> burst_starts;
    double map_duration = 0;            // seconds that one map covers; 0 for 1 / frame.rate
    std::vector<int64_t> outliers;      // ascending indices of the frames with BufferTiming::is_outlier
    std::vector<int64_t> rank_changes;  // likewise for BufferTiming::rank_changed
    // Frames in each file of a series, or in each block of an array with a block axis; otherwise 0. When
    // burst_starts is not empty, it and `bursts` describe the first block only, and playback repeats them.
    int64_t frames_per_block = 0;
    double block_period = 0;  // seconds between the starts of such blocks, if the file's sequence fixes it
    bool has_recorded_pauses = false;        // ensemble_period was derived from the times within one file
    std::string timing_assumption;           // why the onsets of bursts are not known; empty when they are
    std::vector<std::string> sequences;      // one summary for each sequence, if the file has several
    std::vector<std::string> unused_fields;  // recorded fields that are not applied; sono-info lists them
    bool has_samples = true;
    std::string attribution;
    std::vector<std::string> warnings;  // assumed, estimated or ignored values
  };
  // The contiguous frames [begin, end).
  struct Run {
    int64_t begin, end;
  };

  virtual ~Recording() = default;

  // Writes frames [first_frame, first_frame + frame_count), which must lie within one run, to `output`.
  virtual void read(int64_t first_frame, int64_t frame_count, void* output) = 0;
  // Decompresses the start of the data ahead of the first read. A series calls it on a worker thread.
  virtual void prefetch() {}
  // Returns the run that contains `frame`, or the next run if `frame` was lost.
  virtual Run find_run(int64_t /*frame*/) const { return {0, info.frame_count}; }

  RecordingInfo info;
};
using RecordingPtr = std::unique_ptr<Recording>;

// Returns body(). If it throws Error, rethrows it with "`prefix`: " before the message.
auto run_with_error_prefix(const std::string& prefix, const auto& body) try {
  return body();
} catch (const Error& error) {
  fail(error.get_fault(), prefix, ": ", error.what());
}

// Returns up to the first 1024 bytes of the file, for format detection.
std::string read_head(const std::string& location);
// Whether `location` is a pattern with %d or a wildcard, and not the path of an existing file.
bool is_series(const std::string& location);

// Returns `location` and, if it is a series, the paths that match it.
std::vector<std::string> list_files(const std::string& location);

// Detects the format from the file's content.
RecordingPtr open_recording(const RecordingRequest& request);

}  // namespace sono
