// The internal layout, with frames innermost, that the reorder stage outputs for the beamformer:
//
//   header, then [block][transmit][channel][sample][re, im][frame in block]
//
// Consecutive samples of one channel are contiguous for a block of frames. The padding frames of the last
// block, and kPadSampleCount samples after each record, are zero.
//
// With `has_remainder`, a second plane with the same layout follows. It contains each sample's fp16 rounding
// error, and is written only for an ensemble that needs it; otherwise the scale in its header is 0.
#pragma once

#include <string>

#include "core/base/math.hpp"

namespace sono {

struct Stream;

enum class Storage {
  fp32,
  fp16,
  // The sum of two fp16 values, with 22 significant bits, so that tensor cores approach fp32 precision. A row
  // contains the block's high parts, then its low parts.
  fp16_pair,
};

// The row lengths, in fp16 values, that the tensor-core kernels are compiled for.
constexpr int kTensorWidths[] = {32, 64, 80, 104, 128}, kPairWidths[] = {64, 128};

// Up to this frame count, a tensor-core product reuses too little data, so the direct kernel is used.
constexpr int kMaxDirectFrameCount = 4;

struct ReorderedLayout {
  static constexpr int kMaxRowBytes = 256;
  // The header is a float scale (value = stored value * scale), then zeros that serve as sample -1 of the
  // first record.
  static constexpr int kHeaderBytes = 256 + 2 * kMaxRowBytes;
  static constexpr int kPadSampleCount = 3;  // a tensor-core window of 4 may start at the last sample

  Storage storage = Storage::fp32;
  int frames_per_block = 1;
  int frame_count = 1, transmit_count = 1, channel_count = 1, sample_count = 1;
  bool has_remainder = false;  // only with Storage::fp16

  SONO_HD int get_block_count() const { return ceil_div(frame_count, frames_per_block); }
  SONO_HD int get_padded_length() const { return sample_count + kPadSampleCount; }
  // A row is one component (re or im) of one sample, for a block of frames. An fp16 row is zero-padded to a
  // multiple of the 32-byte sector size, because a GPU fetches every sector twice for an unaligned row.
  SONO_HD int get_row_bytes() const {
    return storage == Storage::fp16 ? round_up(2 * frames_per_block, 32) : 4 * frames_per_block;
  }
  SONO_HD int64_t get_record_bytes() const { return int64_t{2} * get_row_bytes() * get_padded_length(); }
  SONO_HD int64_t get_record_offset(int block, int transmit, int channel) const {
    return kHeaderBytes +
           ((int64_t{block} * transmit_count + transmit) * channel_count + channel) * get_record_bytes();
  }
  SONO_HD int get_plane_count() const { return has_remainder ? 2 : 1; }
  SONO_HD int64_t get_plane_offset(int plane) const {
    return plane * round_up<int64_t>(get_record_offset(get_block_count(), 0, 0), 256);
  }
  SONO_HD size_t bytes() const {
    return get_plane_offset(get_plane_count() - 1) + get_record_offset(get_block_count(), 0, 0);
  }

  // Returns the byte offset from a sample to its remainder, or 0 if `ensemble` has no remainder plane.
  SONO_HD int64_t find_remainder(const char* ensemble) const {
    const int64_t offset = get_plane_offset(1);
    return has_remainder && *reinterpret_cast<const float*>(ensemble + offset) != 0 ? offset : 0;
  }
};

// Stream::packing is "STORAGE/FRAMES_PER_BLOCK", followed by "+remainder" if `has_remainder` is set.
std::string format_packing(const ReorderedLayout& layout);
ReorderedLayout get_reordered_layout(const Stream& stream);

}  // namespace sono
