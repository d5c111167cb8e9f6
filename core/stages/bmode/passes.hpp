// The pass of the B-mode stage.
#pragma once

#include "core/base/math.hpp"
#include "core/device/passes.hpp"

namespace sono {

SONO_HD float compute_magnitude(Complex value) {
  const double re = value.re, im = value.im;  // the squares may overflow float
  return static_cast<float>(std::sqrt(re * re + im * im));
}

// Computes each voxel's mean magnitude over `frame_count` frames.
struct Envelope {
  int64_t count;
  const Complex* input;  // [voxel][stride], offset to the first frame to average
  int64_t stride, frame_count;
  float* output;

  SONO_HD void operator()(int64_t voxel) const {
    double sum = 0;
    for (int64_t frame = 0; frame < frame_count; ++frame)
      sum += compute_magnitude(input[voxel * stride + frame]);
    output[voxel] = static_cast<float>(sum / static_cast<double>(frame_count));
  }
};

using BmodePasses = PassSet<Envelope>;

}  // namespace sono
