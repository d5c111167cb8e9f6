// Input data shared by the velocity and activation tests.
#pragma once

#include "tests/support/tensor.hpp"

namespace sono::test {

inline constexpr double kFrequency = 5e6, kSoundSpeed = 1540, kFrameRate = 1000;
inline const Grid kVolume = make_cartesian_grid({0, 0.004, 9}, {0, 0.001, 5}, {0.01, 0.016, 7});

inline Stream make_ensemble_stream(const Grid& grid, int64_t frame_count) {
  return make_beamformed_stream({.center_frequency = kFrequency, .frame_rate = kFrameRate}, grid,
                                frame_count);
}

inline std::vector<double> get_real_values(const Tensor& map) {
  return {map.as<float>().begin(), map.as<float>().end()};
}

// Simulates one scatterer that passes a depth of 20 mm while moving towards the probe at `speed` m/s.
inline Tensor simulate_moving_target(double speed, DataType type, int iq_sign,
                                     double demodulation_frequency) {
  constexpr int kFrameCount = 8, kChannelCount = 12, kSampleCount = 128;
  constexpr double kSamplingFrequency = 4 * kFrequency,
                   kStartTime = 2 * 0.02 / kSoundSpeed - kSampleCount / kSamplingFrequency / 2;
  const Acquisition acquisition{.elements = make_linear_probe(kChannelCount, 3e-4),
                                .transmits = {{.start_time = kStartTime}},
                                .sampling_frequency = kSamplingFrequency,
                                .center_frequency = kFrequency,
                                .demodulation_frequency = demodulation_frequency,
                                .iq_sign = iq_sign,
                                .frame_rate = kFrameRate};
  std::vector<ComplexDouble> values;
  for (int frame = 0; frame < kFrameCount; ++frame) {
    const Vec3 target{0, 0, 0.02 - speed * (frame - 3.5) / kFrameRate};
    for (const Element& element : acquisition.elements) {
      for (int sample = 0; sample < kSampleCount; ++sample) {
        const double time = kStartTime + sample / kSamplingFrequency;
        const double phase_cycles =
            (time - (target.z + norm(target - element.position)) / kSoundSpeed) * kFrequency;
        const double signed_cycles = demodulation_frequency < 0 ? -phase_cycles : phase_cycles;
        const ComplexDouble echo = std::polar(std::exp(-phase_cycles * phase_cycles / 8),
                                              2 * kPi * (signed_cycles - demodulation_frequency * time));
        values.push_back(iq_sign < 0 ? std::conj(echo) : echo);
      }
    }
  }
  return make_tensor(make_channel_stream(acquisition, type, kFrameCount, kSampleCount), values);
}

}  // namespace sono::test
