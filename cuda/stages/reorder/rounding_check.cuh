// Tests whether rounding an ensemble's samples to fp16 would add measurable noise to power Doppler.
#pragma once

#include <cuda_fp16.h>

#include "core/stages/reorder/job.hpp"
#include "cuda/stages/common/sample_view.cuh"

namespace sono::cuda {

constexpr int kDepthBandCount = 64;

// Writes `needs_remainder[band]` for each depth band: 1 if the rounding noise there would exceed about 0.75%
// of the slow-time noise floor, else 0. `peak` is as for get_scale_exponent().
void check_rounding(Queue& queue, SampleView view, DataType type, const void* input, const unsigned* peak,
                    int* needs_remainder);

// Returns the exponent e for which peak / 2^e is in [2^14, 2^15). `peak` points to the float bits of the
// largest finite magnitude, and is null if no scaling is needed.
__device__ inline int get_scale_exponent(const unsigned* peak) {
  return peak ? max(static_cast<int>(*peak >> 23) - 127 - 14, -126) : 0;
}

// A complex int16 is loaded as one word, because two loads into the halves of a register are serialized.
__device__ inline float2 unpack_sample(uint32_t word) {
  return {static_cast<float>(static_cast<short>(word)), static_cast<float>(static_cast<int>(word) >> 16)};
}
__device__ inline float2 unpack_sample(float2 value) { return value; }

__device__ inline float get_remainder(float value) { return value - __half2float(__float2half_rn(value)); }

}  // namespace sono::cuda
