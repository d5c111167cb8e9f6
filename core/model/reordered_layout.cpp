#include "core/model/reordered_layout.hpp"

#include <array>

#include "core/base/error.hpp"
#include "core/model/stream.hpp"

namespace sono {

std::string format_packing(const ReorderedLayout& layout) {
  constexpr std::array kNames = {"fp32/", "fp16/", "fp16-pair/"};
  return kNames.at(static_cast<size_t>(layout.storage)) + std::to_string(layout.frames_per_block) +
         (layout.has_remainder ? "+remainder" : "");
}

ReorderedLayout get_reordered_layout(const Stream& stream) {
  ReorderedLayout layout{.frame_count = static_cast<int>(stream.size("frame")),
                         .transmit_count = static_cast<int>(stream.size("transmit")),
                         .channel_count = static_cast<int>(stream.size("channel")),
                         .sample_count = static_cast<int>(stream.size("sample"))};
  for (const Storage storage : {Storage::fp32, Storage::fp16, Storage::fp16_pair})
    for (int block_size = 1; block_size <= 256; block_size += block_size < 8 ? block_size : 8) {
      layout.storage = storage;
      layout.frames_per_block = block_size;
      layout.has_remainder = storage == Storage::fp16 && stream.packing.ends_with("+remainder");
      if (layout.get_row_bytes() <= ReorderedLayout::kMaxRowBytes && format_packing(layout) == stream.packing)
        return layout;
    }
  fail(Fault::format, "packing=", stream.packing,
       " is unknown to this version of sonoreorder; store and send channel data instead");
}

}  // namespace sono
