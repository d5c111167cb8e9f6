// The passes of the das stage, compiled for host and device.
#pragma once

#include <cstring>

#include "core/device/passes.hpp"
#include "core/model/grid.hpp"
#include "core/model/propagation.hpp"
#include "core/model/reordered_layout.hpp"
#include "core/stages/das/settings.hpp"

namespace sono {

// Returns the interpolation weight of a sample; `distance` is the position minus the sample index.
SONO_HD float get_sample_weight(SampleInterpolation interpolation, float distance) {
  if (interpolation == SampleInterpolation::linear) return compute_linear_weight(distance);
  if (interpolation == SampleInterpolation::nearest) return distance >= -0.5F && distance < 0.5F ? 1 : 0;
  const float d = std::fabs(distance);  // Catmull-Rom
  return d < 1 ? 1 + d * d * (1.5F * d - 2.5F) : d < 2 ? 0.5F * (1 - d) * (2 - d) * (2 - d) : 0;
}

SONO_HD float half_to_float(uint16_t half) {
  const uint32_t magnitude = half & 0x7FFFU;
  const uint32_t bits =
      magnitude >= 0x7C00U ? magnitude << 13 | 0x7F800000U : (magnitude << 13) + (112U << 23);
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  if (magnitude < 0x400U) value = static_cast<float>(magnitude) * 0x1p-24F;
  return half == magnitude ? value : -value;
}

// Untuned fp32 delay-and-sum that supports every `interpolation` and `coherence_factor`. Each index computes
// up to kFrameCount frames of one voxel.
struct GeneralDas {
  static constexpr int kFrameCount = 8;

  int64_t count;
  const char* input;
  Complex* output;

  ReorderedLayout layout;
  GridGeometry grid;
  const Vec3* points;
  double samples_per_metre;
  Carrier carrier;
  Aperture aperture;
  const Receiver* receivers;
  const int* elements;
  const TransmitModel* transmits;
  TransmitTables tables;
  SampleInterpolation interpolation;
  bool coherence_factor;

  struct Sums {
    Complex values[kFrameCount] = {};
    float energies[kFrameCount] = {}, weight = 0;
  };

  // `row` is a flat index into [sample][re, im]. `remainder_offset` is from
  // ReorderedLayout::find_remainder().
  SONO_HD float load_iq(int transmit, int channel, int row, int frame, int64_t remainder_offset) const {
    const char* source = input +
                         layout.get_record_offset(frame / layout.frames_per_block, transmit, channel) +
                         int64_t{row} * layout.get_row_bytes();
    const int column = frame % layout.frames_per_block;
    if (layout.storage == Storage::fp32) return reinterpret_cast<const float*>(source)[column];
    const auto* halves = reinterpret_cast<const uint16_t*>(source) + column;
    const int64_t offset = layout.storage == Storage::fp16 ? remainder_offset / 2 : layout.frames_per_block;
    return half_to_float(*halves) + (offset == 0 ? 0 : half_to_float(halves[offset]));
  }

  SONO_HD void accumulate(int transmit, int channel, Path path, int first_frame, int frame_count,
                          int64_t remainder_offset, Sums& sums) const {
    sums.weight += std::fabs(path.weight);
    if (!(path.delay > -2 && path.delay < static_cast<float>(layout.sample_count + 1))) return;
    const int floor_sample = static_cast<int>(std::floor(path.delay));
    Complex values[kFrameCount] = {};
    for (int sample = floor_sample - 1; sample <= floor_sample + 2; ++sample) {
      const float tap_weight = get_sample_weight(interpolation, path.delay - static_cast<float>(sample));
      if (tap_weight == 0 || sample < 0 || sample >= layout.sample_count) continue;
      for (int f = 0; f < frame_count; ++f) {
        values[f].re +=
            tap_weight * load_iq(transmit, channel, 2 * sample, first_frame + f, remainder_offset);
        values[f].im +=
            tap_weight * load_iq(transmit, channel, 2 * sample + 1, first_frame + f, remainder_offset);
      }
    }
    const Complex rotation = phasor(carrier.compute_turns(path.delay, transmits[transmit].initial_turns));
    for (int f = 0; f < frame_count; ++f) {
      const auto [re, im] = values[f];
      sums.values[f].re += path.weight * (re * rotation.re - im * rotation.im);
      sums.values[f].im += path.weight * (re * rotation.im + im * rotation.re);
      sums.energies[f] += std::fabs(path.weight) * (re * re + im * im);
    }
  }

  SONO_HD void operator()(int64_t index) const {
    const int64_t voxel = index % grid.get_voxel_count();
    const int first_frame = static_cast<int>(index / grid.get_voxel_count()) * kFrameCount;
    const int frame_count =
        layout.frame_count - first_frame < kFrameCount ? layout.frame_count - first_frame : kFrameCount;
    const Vec3f position = to_float(grid.get_position(voxel, points) * samples_per_metre);
    const int64_t remainder_offset = layout.find_remainder(input);
    Sums sums;
    for (int transmit = 0; transmit < layout.transmit_count; ++transmit) {
      const Path tx = compute_transmit_path(transmits[transmit], tables, transmit, position, voxel);
      for (int channel = 0; channel < layout.channel_count && tx.weight != 0; ++channel) {
        const int element = elements[int64_t{transmit} * layout.channel_count + channel];
        if (element < 0) continue;
        const Path rx = compute_receive_path<ReceiveMode::general>(aperture, receivers[element], position);
        if (rx.weight != 0)
          accumulate(transmit, channel, {tx.delay + rx.delay, tx.weight * rx.weight}, first_frame,
                     frame_count, remainder_offset, sums);
      }
    }
    for (int f = 0; f < frame_count; ++f) {
      const auto [re, im] = sums.values[f];
      float gain = *reinterpret_cast<const float*>(input);
      if (coherence_factor && sums.energies[f] != 0)
        gain *= (re / sums.weight * re + im / sums.weight * im) / sums.energies[f];
      output[voxel * layout.frame_count + first_frame + f] = {gain * re, gain * im};
    }
  }
};

// Multiplies `values` by `factor` in place. `factor` is a double because it may exceed the range of float.
struct Amplify {
  int64_t count;
  float* values;
  double factor;

  SONO_HD void operator()(int64_t index) const { values[index] = static_cast<float>(values[index] * factor); }
};

// Copies `chunk_count` chunks of a remainder plane. Does nothing if the plane is absent (*scale == 0).
struct CopyRemainder {
  struct alignas(16) Chunk {
    uint32_t words[4];
  };
  static constexpr int kChunksPerIndex = 16;

  int64_t count;
  const float* scale;  // in the header of the plane
  const Chunk* source;
  Chunk* destination;
  int64_t chunk_count;

  SONO_HD void operator()(int64_t index) const {
    if (*scale == 0) return;
    for (int64_t i = index; i < chunk_count; i += count) destination[i] = source[i];
  }
};

using DasPasses = PassSet<Amplify, CopyRemainder, GeneralDas>;

}  // namespace sono
