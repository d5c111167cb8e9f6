// Simulates the echoes of point scatterers. It deliberately shares no code with core/model/propagation.hpp:
// the transmitted field is a sum over the active elements, so an error in the beamformer's delay model cannot
// be cancelled by the same error here.
//
// The model is single scattering in a homogeneous medium. Waves are impulse trains at baseband, which are
// convolved with the Gaussian pulse last. Times and lengths are in ticks of 1 / ticks_per_sample samples.
#pragma once

#include <complex>
#include <span>

#include "core/model/acquisition.hpp"

namespace sono {

using Sample = std::complex<float>;

struct Scatterer {
  Vec3 position;
  double amplitude = 1;
};

// A delay in ticks, and a complex gain at the carrier frequency.
struct Impulse {
  float ticks = 0, re = 0, im = 0;

  friend SONO_HD Impulse convolve(Impulse a, Impulse b) {
    return {a.ticks + b.ticks, a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
};

struct Medium {
  float turns_per_tick = 0, directivity = 0;
  float reference_range = 0;  // the range at which an element segment has a gain of 1

  // Returns the delay and gain between an element segment and a point at offset `d` from it. By reciprocity,
  // they apply to both transmit and receive.
  SONO_HD Impulse trace_path(Vec3f d, Vec3f normal) const {
    const float range = fast_max(std::sqrt(dot(d, d)), 1), inverse_range = 1 / range;
    const float cosine = fast_max(dot(d, normal) * inverse_range, 0);
    // The divisor is the series of 1 / sinc(pi * width * sin(angle) / wavelength): the element's main lobe.
    const float u = directivity * (1 - cosine * cosine);
    const float gain = cosine * reference_range * inverse_range / (1 + u * (1 + 0.7F * u));
    const float turns = range * turns_per_tick;
    const auto [re, im] = phasor(static_cast<float>(static_cast<int>(turns)) + 0.5F - turns);
    return {range, -gain * re, -gain * im};  // the negation cancels the phase offset of 0.5 turns
  }
};

// Adds `impulse` to the two adjacent ticks of `train` with linear weights. Requires impulse.ticks >= 0.
SONO_HD void add_impulse(Complex* train, Impulse impulse) {
  const int index = static_cast<int>(impulse.ticks);
  const float fraction = impulse.ticks - static_cast<float>(index), complement = 1 - fraction;
  train[index].re += impulse.re * complement;
  train[index].im += impulse.im * complement;
  train[index + 1].re += impulse.re * fraction;
  train[index + 1].im += impulse.im * fraction;
}

struct EchoTransmit {
  bool is_firing = true;     // if false, the scatterers emit at time 0
  Impulse record_transform;  // converts transmit time to record ticks, and applies the demodulation phase
};

struct EchoSizes {
  int element_count = 0, segment_count = 1;  // a line element is split into `segment_count` segments
  int transmit_count = 0, channel_count = 0, sample_count = 0;
  int ticks_per_sample = 1, half_pulse_tick_count = 0;
  int record_tick_count = 0;  // sample n is centred on tick n * ticks_per_sample + half_pulse_tick_count
  int wave_tick_count = 0;    // the maximum length of an incident wave

  SONO_HD int64_t get_record_count() const { return int64_t{transmit_count} * channel_count; }
  SONO_HD int64_t get_frame_size() const { return get_record_count() * sample_count; }
};

// The plans of this job are synchronous. Both members of `Args` refer to host memory.
struct EchoJob {
  struct Args {
    std::span<const std::vector<Scatterer>> frames;  // the scatterers of each frame; all of equal size
    Sample* output;                                  // baseband IQ, [frame][transmit][channel][sample]
  };

  EchoSizes sizes;
  Medium medium;
  double ticks_per_metre = 0;
  bool is_peak_only = false;            // use only the incident wave's strongest arrival; CPU only
  std::vector<Vec3f> positions;         // [segment][element]
  std::vector<Vec3f> normals;           // [element]
  std::vector<EchoTransmit> transmits;  // [transmit]
  std::vector<Impulse> drives;          // [transmit][element]; the gain is 0 for an inactive element
  std::vector<int> channel_elements;    // [transmit][channel]: the element index, or -1
  std::vector<float> pulse;             // the envelope, with 2 * half_pulse_tick_count + 1 taps
};

// `acquisition` must have a non-zero `center_frequency` and `bandwidth`.
EchoJob make_echo_job(const Acquisition& acquisition, int64_t sample_count);

// Returns the firing time of `element`, relative to the time origin of `transmit`.
double compute_firing_time(const Acquisition& acquisition, const Transmit& transmit, size_t element);

}  // namespace sono
