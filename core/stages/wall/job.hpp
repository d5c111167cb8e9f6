// The job of the wall filters, and their per-voxel arithmetic.
//
// Both filters first subtract one frame from all frames. That has no effect in exact arithmetic, but in fp32
// it prevents static clutter of any amplitude from reducing the accuracy.
#pragma once

#include "core/stages/stage.hpp"

namespace sono {

// A high-pass section in state-variable form, which stays accurate at cutoffs far below the frame rate.
// A first-order section has `low_gain` = 0.
struct WallSection {
  float damping, gain, band_gain, low_gain;
};

struct WallJob {
  static constexpr int kMaxTerms = 16, kMaxSections = 4;

  struct Args {
    const Complex* input;  // [voxel][frame]
    Complex* output;
    int64_t frame_count;
    int* non_finite_flag;  // set to 1 if a value is not finite

    // Polynomial regression: `term_count` is a power of two, or 0 to select the Butterworth filter.
    int term_count;
    const float* basis;  // [frame][term], orthonormal or zero columns

    // Butterworth
    int section_count;
    WallSection sections[kMaxSections];
    Complex* state;   // [1 + 2 section_count][voxel]
    bool is_restart;  // `state` is invalid and is reinitialized
  };

  int64_t voxel_count = 1;
};

namespace wall {

SONO_HD Complex add_scaled(Complex a, float scale, Complex b) {
  return {a.re + scale * b.re, a.im + scale * b.im};
}
SONO_HD bool is_finite(Complex value) { return std::isfinite(value.re) && std::isfinite(value.im); }

// Several Regression objects may split a voxel's frames; they must sum their coefficients after fit().
struct FrameSlice {
  int first = 0, step = 1;
};

// A filter processes a voxel's frames in chunks: begin(), fit() on each chunk if kTermCount > 0, apply() on
// each chunk, then end(), which returns whether all frames were finite. `basis` starts at the chunk's first
// frame.
template <int kSize>
class Regression {
 public:
  static constexpr int kTermCount = kSize;
  struct alignas(kTermCount < 4 ? 4 * kTermCount : 16) Weights {
    float values[kTermCount];
  };

  SONO_HD void begin(const WallJob::Args& /*args*/, int64_t /*voxel*/, int64_t /*voxel_count*/,
                     Complex first_sample) {
    offset_ = first_sample;
  }
  SONO_HD void fit(const Complex* __restrict__ samples, int frame_count, const float* __restrict__ basis,
                   FrameSlice slice = {}) {
    for (int frame = slice.first; frame < frame_count; frame += slice.step) {
      const Complex value = add_scaled(samples[frame], -1, offset_);
      const Weights weights = reinterpret_cast<const Weights*>(basis)[frame];
      for (int k = 0; k < kTermCount; ++k)
        coefficients_[k] = add_scaled(coefficients_[k], weights.values[k], value);
    }
  }
  SONO_HD void apply(const WallJob::Args& /*args*/, Complex* __restrict__ samples, int frame_count,
                     const float* __restrict__ basis, FrameSlice slice = {}) const {
    for (int frame = slice.first; frame < frame_count; frame += slice.step) {
      Complex value = add_scaled(samples[frame], -1, offset_);
      const Weights weights = reinterpret_cast<const Weights*>(basis)[frame];
      for (int k = 0; k < kTermCount; ++k) value = add_scaled(value, -weights.values[k], coefficients_[k]);
      samples[frame] = value;
    }
  }
  SONO_HD bool end(const WallJob::Args& /*args*/, int64_t /*voxel*/, int64_t /*voxel_count*/) const {
    return is_finite(coefficients_[0]);
  }
  SONO_HD Complex& get_coefficient(int term) { return coefficients_[term]; }

 private:
  Complex offset_{}, coefficients_[kTermCount]{};
};

// With the first frame subtracted, a zero state is the steady state for that frame.
template <int kSectionCount>
class HighPass {
 public:
  static constexpr int kTermCount = 0;

  SONO_HD void begin(const WallJob::Args& args, int64_t voxel, int64_t voxel_count, Complex first_sample) {
    const bool has_state = !args.is_restart && is_finite(args.state[voxel]);
    offset_ = has_state ? args.state[voxel] : first_sample;
    if (!has_state) return;
    for (int k = 0; k < kSectionCount; ++k) {
      band_[k] = args.state[(1 + 2 * k) * voxel_count + voxel];
      low_[k] = args.state[(2 + 2 * k) * voxel_count + voxel];
    }
  }
  SONO_HD void apply(const WallJob::Args& args, Complex* __restrict__ samples, int frame_count,
                     const float* /*basis*/, FrameSlice /*slice*/ = {}) {
    for (int frame = 0; frame < frame_count; ++frame) {
      Complex value = add_scaled(samples[frame], -1, offset_);
      for (int k = 0; k < kSectionCount; ++k) {
        const WallSection section = args.sections[k];
        value = add_scaled(add_scaled(value, -1, low_[k]), -section.damping, band_[k]);
        value = {value.re * section.gain, value.im * section.gain};
        low_[k] = add_scaled(low_[k], 2 * section.low_gain, add_scaled(band_[k], section.band_gain, value));
        band_[k] = add_scaled(band_[k], 2 * section.band_gain, value);
      }
      samples[frame] = value;
    }
  }
  // Stores NaN as the offset of a non-finite voxel, so that begin() restarts it on the next buffer.
  SONO_HD bool end(const WallJob::Args& args, int64_t voxel, int64_t voxel_count) const {
    const bool is_valid = is_finite(band_[kSectionCount - 1]);
    args.state[voxel] = is_valid ? offset_ : Complex{NAN, NAN};
    for (int k = 0; k < kSectionCount; ++k) {
      args.state[(1 + 2 * k) * voxel_count + voxel] = band_[k];
      args.state[(2 + 2 * k) * voxel_count + voxel] = low_[k];
    }
    return is_valid;
  }

 private:
  Complex offset_{}, band_[kSectionCount]{}, low_[kSectionCount]{};
};

// Calls `body` with the filter that `args.term_count` and `args.section_count` select.
template <class Body>
void dispatch_filter(const WallJob::Args& args, const Body& body) {
  switch (args.term_count) {
    case 1: return body(Regression<1>{});
    case 2: return body(Regression<2>{});
    case 4: return body(Regression<4>{});
    case 8: return body(Regression<8>{});
    case WallJob::kMaxTerms: return body(Regression<WallJob::kMaxTerms>{});
    default: break;
  }
  switch (args.section_count) {
    case 1: return body(HighPass<1>{});
    case 2: return body(HighPass<2>{});
    case 3: return body(HighPass<3>{});
    default: return body(HighPass<WallJob::kMaxSections>{});
  }
}

}  // namespace wall
}  // namespace sono
