// Shared code of the gather kernels (direct and frame_inner), which load two samples per tap from any
// Storage.
#pragma once

#include <cuda_fp16.h>

#include "cuda/stages/das/geometry.cuh"

namespace sono::cuda {

// The index of the first of the two samples around `position`, and the interpolation fraction. Samples
// outside the record are zero: they lie in its padding, in the previous record's padding or in the header.
struct Interpolation {
  int first_sample;
  float fraction;

  Interpolation() = default;
  __device__ Interpolation(float position, int sample_count) {
    // Adding this leaves an integer in the low mantissa bits, which avoids a slow conversion instruction.
    constexpr float kRoundingBias = 3 << 22;
    position = clamp(position, -1, static_cast<float>(sample_count));
    const float floor = __fadd_rd(position, kRoundingBias);
    first_sample = __float_as_int(floor) - __float_as_int(kRoundingBias);
    fraction = position - (floor - kRoundingBias);
  }
};

template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Packed {
  T values[kCount];
};

template <Storage kStorage>
constexpr int kValueBytes = kStorage == Storage::fp32 ? 4 : 2;

// Loads kCount consecutive frames of one row, starting at `source`.
template <Storage kStorage, int kCount>
__device__ Packed<float, kCount> load_frames(const char* source, int row_bytes) {
  if constexpr (kStorage == Storage::fp32) {
    return *reinterpret_cast<const Packed<float, kCount>*>(source);
  } else {
    Packed<float, kCount> frames;
    const auto halves = *reinterpret_cast<const Packed<__half, kCount>*>(source);
    for (int i = 0; i < kCount; ++i) frames.values[i] = __half2float(halves.values[i]);
    if constexpr (kStorage == Storage::fp16_pair) {
      const auto remainders = load_frames<Storage::fp16, kCount>(source + row_bytes / 2, row_bytes);
      for (int i = 0; i < kCount; ++i) frames.values[i] += remainders.values[i];
    }
    return frames;
  }
}

// Returns the address of the first value of `frame` in the record of transmit 0 and channel 0.
template <Storage kStorage>
__device__ const char* get_frame_origin(const ReorderedLayout& layout, const char* input, int frame) {
  return input + layout.get_record_offset(frame / layout.frames_per_block, 0, 0) +
         frame % layout.frames_per_block * kValueBytes<kStorage>;
}

// A channel that is connected to an element.
struct alignas(16) RxChannel {
  Vec3f position;
  int first_sample;  // the offset of its record within the transmit, in samples
  Vec3f normal, line;

  template <ReceiveMode kMode>
  __device__ Path compute_path(const Aperture& aperture, Vec3f voxel) const {
    return compute_receive_path<kMode>(aperture, position, normal, line, voxel);
  }
};

// The RxChannel list of each transmit.
struct RxTable {
  // Lists are padded to a multiple of this with distant elements, whose delays are outside the record.
  static constexpr int kAlignment = 4;

  const RxChannel* channels;
  const int2* lists;  // [transmit]: (offset, count) in `channels`. Equal channel maps share a list.
};

// Stores scale x sum. If `is_remainder`, adds it to the result of the first plane.
__device__ inline void store_sum(float2* destination, float2 sum, float scale, bool is_remainder) {
  const float2 previous_sum = is_remainder ? *destination : float2{};
  *destination = {previous_sum.x + scale * sum.x, previous_sum.y + scale * sum.y};
}

using GatherKernel = void (*)(Geometry, RxTable, const char*, float2*, bool is_remainder);

// Launches one block per tile and per group of `frames_per_pass` frames. The tile index varies fastest.
class GatherPlan final : public Plan<DasJob> {
 public:
  GatherPlan(Gpu& gpu, const DasJob& job, GatherKernel kernel, int tile_size, unsigned thread_count,
             int frames_per_pass);
  void run(Queue& queue, const TransformArgs& args) override;

 private:
  GeometryTables geometry_;
  Memory channels_, lists_;
  GatherKernel kernel_;
  LaunchShape shape_;
};

}  // namespace sono::cuda
