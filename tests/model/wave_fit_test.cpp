#include "core/model/wave_fit.hpp"

#include <gtest/gtest.h>

#include <functional>

namespace sono::test {
namespace {

constexpr double kSoundSpeed = 1540;

Transmit fit_delays(std::vector<Element> elements, const std::function<double(Vec3)>& get_path_length) {
  const Acquisition acquisition{
      .elements = std::move(elements), .sampling_frequency = 2e7, .center_frequency = 5e6};
  Transmit transmit{.wave = Wave::delays};
  for (const Element& element : acquisition.elements)
    transmit.delays.push_back(1e-5 + get_path_length(element.position) / kSoundSpeed);
  return fit_wave(acquisition, transmit);
}

TEST(WaveFit, FindsPlaneWaves) {
  for (const auto& [probe, elevation] : {std::pair{make_linear_probe(64, 3e-4), 0.0},
                                         {make_matrix_probe(8, 12, 3e-4, 3e-4), -0.1},
                                         {make_convex_probe(64, 5e-4, 0.05), 0.0}}) {
    const Vec3 direction = compute_direction(0.2, elevation);
    const Transmit wave = fit_delays(probe, [&](Vec3 p) { return dot(p, direction); });
    EXPECT_EQ(wave.wave, Wave::plane);
    EXPECT_LT(norm(wave.direction - direction), 1e-9);
    EXPECT_NEAR(wave.time, 1e-5, 1e-14);
  }
}

TEST(WaveFit, FindsSourcesAndFoci) {
  for (const auto& probe : {make_linear_probe(64, 3e-4), make_matrix_probe(16, 12, 3e-4, 3e-4),
                            make_convex_probe(64, 5e-4, 0.05)})
    for (const double sign : {1, -1}) {
      const Vec3 source{2e-3, 0, -sign * 0.015};
      const Transmit wave = fit_delays(probe, [&](Vec3 p) { return sign * norm(p - source); });
      EXPECT_EQ(wave.wave, sign > 0 ? Wave::diverging : Wave::focused);
      EXPECT_LT(norm(wave.source - source), 1e-7);
      EXPECT_NEAR(wave.time, 1e-5, 1e-10);
    }
}

TEST(WaveFit, PreservesArbitraryDelays) {
  EXPECT_EQ(fit_delays(make_linear_probe(64, 3e-4), [](Vec3 p) { return 3e-4 * std::sin(p.x * 800); }).wave,
            Wave::delays);
}

}  // namespace
}  // namespace sono::test
