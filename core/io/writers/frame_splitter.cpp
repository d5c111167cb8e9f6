#include "core/io/writers/frame_splitter.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <ranges>

namespace sono {
namespace {

struct FrameLayout {
  std::array<int64_t, 4> sizes{1, 1, 1, 1}, strides{};
  int64_t value_count = 1;
  bool is_contiguous = true;
};

FrameLayout compute_layout(const Stream& stream, const std::vector<std::string>& order) {
  FrameLayout layout;
  for (size_t i = 1; i <= order.size(); ++i) {
    const std::string& axis = order[order.size() - i];
    const int64_t axis_size = layout.sizes.at(4 - i) = stream.size(axis);
    const int64_t stride = layout.strides.at(4 - i) = stream.get_stride(axis);
    layout.is_contiguous &= axis_size == 1 || stride == layout.value_count;
    layout.value_count *= axis_size;
  }
  return layout;
}

// `frame_count` may exceed 1 only if "frame" is the fastest axis of `input`.
template <int kBytes>
void gather_frames(const FrameLayout& layout, const char* input, int64_t frame_count, char* output) {
  const auto [sizes, strides] = std::pair{layout.sizes, layout.strides};
  const int64_t frame_bytes = layout.value_count * kBytes;
  for (int64_t a = 0; a < sizes[0]; ++a)
    for (int64_t b = 0; b < sizes[1]; ++b)
      for (int64_t c = 0; c < sizes[2]; ++c)
        for (int64_t d = 0; d < sizes[3]; ++d, output += kBytes) {
          const int64_t index = a * strides[0] + b * strides[1] + c * strides[2] + d * strides[3];
          for (int64_t frame = 0; frame < frame_count; ++frame)
            std::memcpy(output + frame * frame_bytes, input + (index + frame) * kBytes, kBytes);
        }
}

}  // namespace

std::vector<int64_t> FrameSplitter::get_shape(const Stream& stream) const {
  const auto get_size = [&](const std::string& axis) { return stream.size(axis); };
  return order_ | std::views::transform(get_size) | std::ranges::to<std::vector>();
}

void FrameSplitter::split(const Stream& stream, const void* data,
                          const std::function<void(const void*)>& callback) {
  constexpr int64_t kFramesPerCacheLine = 8;  // if "frame" is the fastest axis
  const FrameLayout layout = compute_layout(stream, order_);
  const auto element_size = static_cast<int64_t>(get_element_size(stream.type));
  const int64_t frame_bytes = layout.value_count * element_size;
  const int64_t frame_count = stream.size("frame"), stride = stream.get_stride("frame");
  auto* gather_batch = element_size == 4 ? gather_frames<4> : gather_frames<8>;
  if (element_size == 2) gather_batch = gather_frames<2>;
  const int64_t batch_size = stride == 1 && !layout.is_contiguous ? kFramesPerCacheLine : 1;
  for (int64_t first_frame = 0; first_frame < frame_count; first_frame += batch_size) {
    const char* input = static_cast<const char*>(data) + first_frame * stride * element_size;
    const int64_t batch_frame_count = std::min(batch_size, frame_count - first_frame);
    if (!layout.is_contiguous) {
      scratch_.resize(batch_frame_count * frame_bytes);
      gather_batch(layout, input, batch_frame_count, scratch_.data());
      input = scratch_.data();
    }
    for (int64_t frame = 0; frame < batch_frame_count; ++frame) callback(input + frame * frame_bytes);
  }
}

std::vector<std::string> get_frame_axes(const Stream& stream) {
  std::vector<std::string> names;
  for (const Axis& axis : stream.axes)
    if (axis.name != "frame") names.push_back(axis.name);
  return names;
}

bool is_same_frame_format(const Stream& a, const Stream& b) {
  const FrameSplitter splitter(get_frame_axes(a));
  // A change of acquisition does not start a new file for maps.
  const bool is_map = a.kind != Kind::channel && a.kind != Kind::beamformed;
  return a.kind == b.kind && a.type == b.type && a.grid == b.grid && get_frame_axes(a) == get_frame_axes(b) &&
         splitter.get_shape(a) == splitter.get_shape(b) && (is_map || a.acquisition == b.acquisition);
}

}  // namespace sono
