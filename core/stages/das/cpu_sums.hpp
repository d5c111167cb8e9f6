// The accumulation of CPU delay-and-sum: applies taps to fp32 samples.
#pragma once

#include "core/stages/das/cpu_taps.hpp"

namespace sono {

constexpr int kMaxBlockFrameCount = 32;
constexpr int kMaxNarrowFrameCount = 2;  // up to this frame count, the kernel vectorizes across voxels
constexpr int kFramesPerPass = 256;      // frames per evaluation of the geometry
// Records per batch. During a batch, a voxel's sums stay in registers and the samples stay in L1.
constexpr int kBatchSize = 8;

// The sums of one tile, for up to kFramesPerPass frames. A block has all frames or kMaxBlockFrameCount.
struct TileSums {
  TileSums(const TiledDas& das, const TransformArgs& args, int64_t tile, int first_frame);

  // Records per call of add(). Narrow blocks keep no sums in registers, so a larger batch would not be
  // faster.
  size_t get_batch_size() const { return layout.frames_per_block <= kMaxNarrowFrameCount ? 4 : kBatchSize; }
  // Accumulates `batch`, and prefetches the first taps of `pending` and their samples.
  void add(std::span<const Taps> batch, std::span<const Taps> pending);
  void write() const;

  const ReorderedLayout& layout;
  int frame_count;
  int64_t block_stride;  // in floats, between blocks of frames
  bool is_large;         // the output tensor exceeds 8 MiB
  float scale;
  const float* input;      // offset to the block that contains `first_frame`
  float* rows[kTileSize];  // the output address of `first_frame` for each voxel
  alignas(64) float values[2 * kFramesPerPass * kTileSize];
};

}  // namespace sono
