// sonocolordoppler.
#include <gmock/gmock.h>

#include "core/base/error.hpp"
#include "tests/conformance/elements.hpp"
#include "tests/stages/doppler_data.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/pipeline.hpp"

namespace sono::test {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;

const ConformanceRegistration kConformanceCases{
    {ElementRole::filter, "sonocolordoppler smoothing=0.5 power-threshold=3", make_small_beamformed}};

constexpr double kNyquistSpeed = kSoundSpeed * kFrameRate / (4 * kFrequency);

// Follows docs/guides/doppler.md. The Gaussian is applied as a direct 3D sum, not as a separable filter.
std::vector<double> compute_reference_velocity(const Tensor& input, int lag, double smoothing,
                                               double threshold) {
  const Grid grid = input.stream.grid.value_or(Grid{});
  const int64_t frame_count = input.stream.size("frame"), voxel_count = grid.get_voxel_count();
  std::vector<ComplexDouble> local_products(voxel_count), products(voxel_count);
  std::vector<double> local_power(voxel_count), power(voxel_count), velocities;
  for (int64_t i = 0; i < voxel_count * frame_count; ++i) {
    local_power[i / frame_count] += std::norm(input.at(i));
    if (i % frame_count + lag < frame_count)
      local_products[i / frame_count] += input.at(i + lag) * std::conj(input.at(i));
  }
  for (int64_t a = 0; a < voxel_count; ++a) {
    double weight_sum = 0;
    for (int64_t b = 0; b < voxel_count; ++b) {
      const Vec3 d = (grid.get_position(a) - grid.get_position(b)) * (1e3 / std::max(smoothing, 1e-9));
      if (std::max({std::abs(d.x), std::abs(d.y), std::abs(d.z)}) > 1.5) continue;
      const double weight = std::exp2(-4 * dot(d, d));
      products[a] += weight * local_products[b];
      power[a] += weight * local_power[b];
      weight_sum += weight;
    }
    power[a] /= weight_sum;
  }
  const double min_power =
      threshold > 0 ? *std::ranges::max_element(power) * std::pow(10, -threshold / 10) : 0;
  for (int64_t a = 0; a < voxel_count; ++a)
    velocities.push_back(power[a] < min_power ? 0 : std::arg(products[a]) / kPi * kNyquistSpeed / lag);
  return velocities;
}

using ColourDoppler = OnEachDevice;
SONO_ON_EACH_DEVICE(ColourDoppler);

TEST_P(ColourDoppler, MatchesReferenceForAnyFrameCount) {
  for (const int frame_count : {2, 7, 14, 32, 100, 199, 250, 1100}) {
    const Tensor input = make_random_tensor(make_ensemble_stream(kVolume, frame_count), frame_count);
    const int lag = std::min(frame_count - 1, 1 + frame_count % 3);
    const Tensor map = run_single_buffer(with_device(concat("sonocolordoppler lag=", lag)), input);
    EXPECT_EQ(map.stream.kind, Kind::velocity);
    EXPECT_THAT(get_real_values(map),
                Pointwise(DoubleNear(1e-4 * kNyquistSpeed), compute_reference_velocity(input, lag, 0, 0)))
        << frame_count;
  }
}

TEST_P(ColourDoppler, AppliesLiveSmoothingAndThreshold) {
  const Tensor input = make_random_tensor(make_ensemble_stream(kVolume, 6), 1);
  Pipeline pipeline("appsrc name=in format=time ! " + with_device("sonocolordoppler name=c") +
                    " ! appsink name=out sync=false");
  pipeline.play();
  for (const auto& [smoothing, threshold] : {std::pair{0.0, 4.0}, {1.1, 0.0}, {0.7, 2.0}, {0.0, 0.0}}) {
    g_object_set(pipeline.get_element("c"), "smoothing", smoothing, "power-threshold", threshold, nullptr);
    pipeline.push(input);
    const auto expected = compute_reference_velocity(input, 1, smoothing, threshold);
    EXPECT_EQ(std::ranges::count(expected, 0.0) > 20, threshold > 0);
    EXPECT_THAT(get_real_values(pipeline.pull().value_or(Tensor{})),
                Pointwise(DoubleNear(1e-4 * kNyquistSpeed), expected));
  }
}

TEST_P(ColourDoppler, MeasuresSignedVelocityAtEachLagAndIqSign) {
  const std::string das_element = with_device("sonodas x=0:0:1 z=20:20:1");
  for (const double speed : {0.02, -0.012}) {
    for (const Tensor& echoes : {simulate_moving_target(speed, DataType::float32, 1, 0),
                                 simulate_moving_target(speed, DataType::complex64, 1, kFrequency),
                                 simulate_moving_target(speed, DataType::complex64, -1, kFrequency),
                                 simulate_moving_target(speed, DataType::complex64, 1, -kFrequency),
                                 simulate_moving_target(speed, DataType::complex64, 1, 0.9 * kFrequency)}) {
      const Tensor image = run_single_buffer(das_element, echoes);
      for (const int lag : {1, 2, 3})
        EXPECT_NEAR(
            run_single_buffer(with_device(concat("sonocolordoppler lag=", lag)), image).at(0).real() / speed,
            1, 0.02)
            << "lag " << lag << " of " << to_json(echoes.stream);
      const auto powers =
          get_real_values(run_single_buffer(with_device("sonopowerdoppler direction=apart"), image));
      EXPECT_EQ(powers[0] > powers[1], speed > 0);
    }
  }
}

TEST_P(ColourDoppler, PreservesZerosAndConfinesNanToOneVoxel) {
  const Stream stream = make_ensemble_stream(kVolume, 9);
  std::vector<ComplexDouble> values(stream.values());
  const Tensor zeros = make_tensor(stream, values);
  values[100 * 9 + 8] = NAN;
  for (const std::string properties : {"", " smoothing=1 power-threshold=20"}) {
    const PipelineResult result =
        run_chain(with_device("sonocolordoppler" + properties), {zeros, make_tensor(stream, values), zeros});
    EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("NaN")));
    for (size_t i = 0; i < 3; ++i) {
      std::vector<double> map = get_real_values(result.outputs.at(i));
      EXPECT_EQ(std::isnan(map[100]), i == 1);
      if (i == 1) map[100] = 0;
      EXPECT_THAT(map, Each(0.0));
    }
  }
}

TEST_P(ColourDoppler, AcceptsPartialEnsembleLongerThanLag) {
  const Tensor full_ensemble = make_random_tensor(make_ensemble_stream(kVolume, 8), 1);
  Tensor partial_ensemble = make_random_tensor(make_ensemble_stream(kVolume, 3), 2);
  partial_ensemble.stream.nominal_frame_count = 8;
  const PipelineResult accepted_result =
      run_chain(with_device("sonocolordoppler lag=2"), {full_ensemble, partial_ensemble});
  EXPECT_EQ(accepted_result.outputs.at(1).stream, accepted_result.outputs[0].stream);
  EXPECT_THAT(
      get_real_values(accepted_result.outputs[1]),
      Pointwise(DoubleNear(1e-4 * kNyquistSpeed), compute_reference_velocity(partial_ensemble, 2, 0, 0)));
  const PipelineResult skipped_result =
      run_chain(with_device("sonocolordoppler lag=3"), {full_ensemble, partial_ensemble});
  EXPECT_EQ(skipped_result.outputs.size(), 1U);
  EXPECT_THAT(skipped_result.warnings, ElementsAre(HasSubstr("too few")));
}

TEST_P(ColourDoppler, RejectsUnknownFrameRateAndExcessiveLag) {
  Stream stream = make_ensemble_stream(kVolume, 4);
  EXPECT_THAT(
      get_single_error(run_chain(with_device("sonocolordoppler lag=4"), {make_random_tensor(stream, 1)})),
      HasSubstr("lower lag"));
  stream.acquisition.frame_rate = 0;
  EXPECT_THAT(get_single_error(run_chain(with_device("sonocolordoppler"), {make_random_tensor(stream, 1)})),
              HasSubstr("set frame-rate"));
}

}  // namespace
}  // namespace sono::test
