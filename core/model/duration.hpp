// Durations derived from a stream's description, for buffers whose producer provides none.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/model/stream.hpp"

namespace sono {

// Returns the seconds from the start of a buffer's first frame to the end of its last, which for a burst is
// less than the buffer period. For a map, returns the integration duration, or else the buffer period.
// Returns 0 if unknown.
inline double get_acquisition_seconds(const Stream& stream) {
  const Acquisition& acquisition = stream.acquisition;
  if (acquisition.frame_rate > 0 && (stream.has_axis("raw") || stream.has_axis("frame")))
    return static_cast<double>(get_frame_count(stream)) / acquisition.frame_rate;
  if (const auto duration = stream.provenance.get<double>(kPowerIntegrationDuration); duration > 0)
    return duration;
  return stream.rate > 0 ? 1 / stream.rate : 0;
}

// Returns get_acquisition_seconds() in nanoseconds, limited to the buffer period so that the buffers of
// overlapping windows do not overlap in time. Returns -1 if unknown.
inline int64_t get_buffer_duration(const Stream& stream) {
  constexpr double kMaxSeconds = 1e6;
  const double max_seconds = stream.rate > 0 ? std::min(1 / stream.rate, kMaxSeconds) : kMaxSeconds;
  const double duration_seconds = std::min(get_acquisition_seconds(stream), max_seconds);
  return duration_seconds > 0 ? std::llround(duration_seconds * 1e9) : -1;
}

}  // namespace sono
