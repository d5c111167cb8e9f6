// Splits a tensor into frames and transposes each to the axis order of a file format.
#pragma once

#include <functional>

#include "core/model/stream.hpp"

namespace sono {

class FrameSplitter {
 public:
  // `order` names at most four axes, slowest first. An axis that the stream lacks has size 1.
  explicit FrameSplitter(std::vector<std::string> order) : order_(std::move(order)) {}

  std::vector<int64_t> get_shape(const Stream& stream) const;
  // Calls `callback` once for each frame of `data`, in order.
  void split(const Stream& stream, const void* data, const std::function<void(const void* frame)>& callback);

 private:
  std::vector<std::string> order_;
  std::vector<char> scratch_;
};

inline int64_t get_frame_value_count(const Stream& stream) { return stream.values() / stream.size("frame"); }

// Returns the names of all axes except "frame".
std::vector<std::string> get_frame_axes(const Stream& stream);

// Returns whether frames of `a` and `b` can share one array. The frame count per buffer may differ.
bool is_same_frame_format(const Stream& a, const Stream& b);

}  // namespace sono
