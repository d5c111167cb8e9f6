// How sonosvd selects, holds and reports ranks, with one block or several.
#include <gmock/gmock.h>

#include <iomanip>

#include "tests/reference/svd.hpp"
#include "tests/stages/accuracy.hpp"
#include "tests/support/harness.hpp"

namespace sono::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr int64_t kFrameCount = 32, kSizeX = 30, kSizeY = 4, kSizeZ = 10,
                  kVoxelCount = kSizeX * kSizeY * kSizeZ;

// White blood signal plus `get_rank(x)` tissue components, whose levels fall from 50 to 15 dB above it.
Tensor make_ensemble(int64_t sequence, const std::function<int(int64_t x)>& get_rank) {
  std::vector<ComplexDouble> values = make_random_values(kVoxelCount * kFrameCount, sequence);
  const auto spatial_modes = make_random_values(kVoxelCount * kFrameCount, 100 + sequence);
  for (int64_t voxel = 0; voxel < kVoxelCount; ++voxel)
    for (int k = 0, rank = get_rank(voxel % kSizeX); k < rank; ++k)
      for (int64_t f = 0; f < kFrameCount; ++f)
        values[voxel * kFrameCount + f] += spatial_modes[voxel * kFrameCount + k] *
                                           std::polar(std::pow(10, 2.5 - 1.75 * k / rank), 0.2 * k * f);
  const Grid grid = make_cartesian_grid({0, 0.01, kSizeX}, {0, 0.01, kSizeY}, {0, 0.01, kSizeZ});
  Tensor tensor = make_tensor(make_beamformed_stream({.frame_rate = 1000}, grid, kFrameCount), values);
  tensor.timing = {sequence * kFrameCount * 1'000'000, kFrameCount * 1'000'000, sequence};
  return tensor;
}

std::vector<Tensor> make_ensembles(const std::vector<int>& ranks) {
  std::vector<Tensor> tensors;
  tensors.reserve(ranks.size());
  for (const int rank : ranks)
    tensors.push_back(make_ensemble(std::ssize(tensors), [&](int64_t) { return rank; }));
  return tensors;
}

std::vector<int64_t> get_reported_values(const PipelineResult& result, const char* field = "tissue-rank") {
  std::vector<int64_t> values;
  values.reserve(result.messages.size());
  for (const auto& message : result.messages)
    if (gst_structure_has_name(message.get(), "sonosvd"))
      values.push_back(g_value_get_int64(gst_structure_get_value(message.get(), field)));
  return values;
}

using SvdRank = Accuracy;
SONO_ON_EACH_DEVICE(SvdRank);

TEST_P(SvdRank, TrackedRankMatchesFixedRankOutput) {
  const auto inputs = make_ensembles({1, 9, 4, 14, 2});
  for (const char* gram_method : {"auto", "fp32-deflated"}) {
    const PipelineResult result =
        run_chain(with_device(concat("sonosvd track=true noise-rank=3 gram=", gram_method)), inputs);
    ASSERT_THAT(get_reported_values(result), ElementsAre(1, 9, 4, 14, 2));
    EXPECT_THAT(get_reported_values(result, "noise-rank"), Each(3));
    EXPECT_THAT(get_reported_values(result, "sequence"), ElementsAre(0, 1, 2, 3, 4));
    const ReferenceSvd reference(inputs[1].get_values(), kFrameCount);
    expect_within(compute_relative_error(result.outputs[1].get_values(), reference.apply_filter(9, 3)), 1e-3,
                  "IQ", gram_method);
    const auto singular_values = get_array_field(result.messages[1], "singular-values");
    ASSERT_EQ(singular_values.size(), kFrameCount);
    for (int k = 0; k < kFrameCount; ++k)
      expect_within(std::abs(singular_values[k] / reference.get_singular_values()[k] - 1), 1e-3,
                    "singular value", gram_method);
  }
}

TEST_P(SvdRank, ContrastIsWithinOneDecibelOfOptimum) {
  for (const auto& [seed, motion] : {std::pair{201, 0.02}, {202, 0.3}}) {
    const auto simulate_image = [&, s = seed, m = motion](const char* properties) {
      return run_source(concat("sonotestsrc num-buffers=1 scatterers=2300 seed=", s, " tissue-motion=", m,
                               " ", properties, " ! ", with_device("sonodas x=-6:6:60 z=2:11:60")))
          .outputs.at(0);
    };
    const Tensor blood_power =
        run_single_buffer("sonopowerdoppler", simulate_image("tissue-level=-200 noise=0 ensemble-size=8"));
    const Tensor input = simulate_image("ensemble-size=48");
    const double peak_power = std::ranges::max(blood_power.as<float>());
    const auto compute_contrast = [&](int rank) {
      const Tensor power =
          run_single_buffer(with_device(concat("sonosvd tissue-rank=", rank)) + " ! sonopowerdoppler", input);
      double vessel_power = 0, background_power = 0;
      for (size_t i = 0; i < power.as<float>().size(); ++i) {
        vessel_power += blood_power.as<float>()[i] > 0.1 * peak_power ? power.as<float>()[i] : 0;
        background_power += blood_power.as<float>()[i] < 1e-3 * peak_power ? power.as<float>()[i] : 0;
      }
      return 10 * std::log10(vessel_power / background_power);
    };
    double max_contrast = compute_contrast(0);
    for (int rank = 1; rank < 12; ++rank) max_contrast = std::max(max_contrast, compute_contrast(rank));
    expect_within(max_contrast - compute_contrast(-1), 1, "contrast lost in dB", concat("seed ", seed));
    EXPECT_GT(max_contrast, compute_contrast(0) + 10);
  }
}

TEST_P(SvdRank, PreservesThinVesselsInSmallBlocks) {
  const Tensor input = run_source("sonotestsrc num-buffers=1 scatterers=2300 ensemble-size=48 ! " +
                                  with_device("sonodas x=-6:6:60 z=2:11:60"))
                           .outputs.at(0);
  const Tensor global_power = run_single_buffer(with_device("sonosvd") + " ! sonopowerdoppler", input);
  const Tensor block_power =
      run_single_buffer(with_device("sonosvd blocks-x=6 blocks-z=6") + " ! sonopowerdoppler", input);
  const float peak_power = std::ranges::max(global_power.as<float>());
  double min_ratio = 1;
  for (size_t i = 0; i < global_power.as<float>().size(); ++i)
    if (global_power.as<float>()[i] > 0.1 * peak_power)
      min_ratio = std::min<double>(min_ratio, block_power.as<float>()[i] / global_power.as<float>()[i]);
  expect_within(-10 * std::log10(min_ratio), 3, "dB lost in a vessel", "36 blocks");
}

TEST_P(SvdRank, HoldsHighestRankNearWarmUpMedian) {
  const PipelineResult result =
      run_chain(with_device("sonosvd warm-up=5"), make_ensembles({3, 3, 9, 4, 3, 7, 1}));
  EXPECT_THAT(get_reported_values(result), ElementsAre(3, 3, 3, 4, 4, 4, 4));
  for (const Tensor& output : result.outputs)
    EXPECT_EQ(output.timing.rank_changed, output.timing.sequence == 3);
  EXPECT_THAT(
      get_reported_values(run_chain(with_device("sonosvd"), make_ensembles({2, 2, 2, 2, 2, 2, 2, 3, 6})))
          .back(),
      3);
}

TEST_P(SvdRank, WarmUpExcludesZeroAndNonFiniteInput) {
  auto inputs = make_ensembles({1, 1, 1, 4, 6});
  std::ranges::fill(inputs[0].bytes, 0);
  reinterpret_cast<Complex*>(inputs[1].bytes.data())[77].re = NAN;
  reinterpret_cast<Complex*>(inputs[2].bytes.data())[78].im = INFINITY;
  for (const char* element : {"sonosvd warm-up=1", "sonosvd warm-up=1 blocks-z=2"}) {
    const PipelineResult result = run_chain(with_device(element), inputs);
    EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("ensemble 1 contains NaN")));
    EXPECT_TRUE(is_zero(result.outputs.at(0)));
    EXPECT_TRUE(is_finite(result.outputs.at(3)));
    EXPECT_THAT(std::span<const int64_t>(get_reported_values(result)).subspan(3), ElementsAre(4, 4));
    for (const Tensor& output : result.outputs)
      EXPECT_EQ(output.timing.is_outlier, output.timing.sequence < 3);
  }
}

TEST_P(SvdRank, RemovesRequestedEnergyFraction) {
  const auto inputs = make_ensembles({7});
  const auto singular_values = ReferenceSvd(inputs[0].get_values(), kFrameCount).get_singular_values();
  std::vector<double> cumulative_energies{0};
  for (const double value : singular_values)
    cumulative_energies.push_back(cumulative_energies.back() + value * value);
  for (const int rank : {1, 3, 20}) {
    const double energy_fraction =
        (cumulative_energies[rank - 1] + cumulative_energies[rank]) / 2 / cumulative_energies.back();
    EXPECT_THAT(
        get_reported_values(run_chain(
            with_device(concat("sonosvd tissue-energy=", std::setprecision(15), energy_fraction)), inputs)),
        ElementsAre(rank));
  }
  EXPECT_THAT(
      get_reported_values(run_chain(with_device("sonosvd tissue-energy=0.9999999999 noise-rank=4"), inputs)),
      ElementsAre(27));
}

TEST_P(SvdRank, SendsAllReportsBeforeEos) {
  Harness harness(with_device("sonosvd"));
  harness.push_all(make_ensembles({2, 2, 2}));
  harness.finish();
  EXPECT_THAT(harness.get_events(), testing::Contains(GST_EVENT_CUSTOM_DOWNSTREAM).Times(3));
  EXPECT_EQ(harness.get_events().back(), GST_EVENT_EOS);
}

TEST_P(SvdRank, SelectsRankPerBlock) {
  const Tensor input = make_ensemble(0, [](int64_t x) { return x < kSizeX / 2 ? 2 : 6; });
  const PipelineResult result =
      run_chain(with_device("sonosvd blocks-x=2 blocks-z=2 block-overlap=0"), {input});
  EXPECT_THAT(get_array_field(result.messages.at(0), "block-ranks"), ElementsAre(2, 6, 2, 6));
  EXPECT_THAT(get_reported_values(result), ElementsAre(6));
  EXPECT_EQ(get_array_field(result.messages[0], "singular-values").size(), 4 * kFrameCount);
}

TEST_P(SvdRank, BlendsBlocksWithHannWeights) {
  constexpr int64_t kBlockLength = 20;  // two blocks with 50% overlap
  const Tensor input = make_ensembles({3})[0];
  std::vector<ComplexDouble> expected(kVoxelCount * kFrameCount);
  std::vector<double> weights(expected.size());
  for (const int64_t first_x : {int64_t{0}, kSizeX - kBlockLength}) {
    const auto to_input_index = [&](int64_t i) {
      return (i / kFrameCount / kBlockLength * kSizeX + first_x) * kFrameCount +
             i % (kFrameCount * kBlockLength);
    };
    std::vector<ComplexDouble> block(kBlockLength * kSizeY * kSizeZ * kFrameCount);
    for (int64_t i = 0; i < std::ssize(block); ++i) block[i] = input.at(to_input_index(i));
    block = ReferenceSvd(block, kFrameCount).apply_filter(5);
    for (int64_t i = 0; i < std::ssize(block); ++i) {
      const int64_t x = i / kFrameCount % kBlockLength;
      const double weight = 1 - std::cos(2 * kPi * (static_cast<double>(x) + 0.5) / kBlockLength);
      expected[to_input_index(i)] += weight * block[i];
      weights[to_input_index(i)] += weight;
    }
  }
  for (size_t i = 0; i < expected.size(); ++i) expected[i] /= weights[i];
  const std::string element = with_device("sonosvd blocks-x=2 tissue-rank=5");
  expect_within(compute_relative_error(run_single_buffer(element, input).get_values(), expected), 1e-3, "IQ",
                element);
}

TEST_P(SvdRank, BlocksHaveUnitWeightAndAreDeterministic) {
  const auto inputs = make_ensembles({3, 5});
  for (const double overlap : {0.0, 0.3, 0.5, 0.9}) {
    const std::string element =
        with_device(concat("sonosvd tissue-rank=0 blocks-x=4 blocks-y=2 blocks-z=3 block-overlap=", overlap));
    expect_within(
        compute_relative_error(run_single_buffer(element, inputs[0]).get_values(), inputs[0].get_values()),
        1e-6, "IQ", element);
  }
  expect_repeatable(with_device("sonosvd track=true blocks-x=4 blocks-z=3"), inputs);
}

TEST_P(SvdRank, RejectsInvalidSettings) {
  const auto inputs = make_ensembles({1});
  for (const auto& [properties, expected_error] :
       {std::pair{"tissue-rank=2 tissue-energy=0.9", "both set the rank"},
        {"tissue-energy=1", "below 1"},
        {"noise-rank=31", "needs 33 frames"},
        {"blocks-y=5", "use 1 to 4"},
        {"blocks-x=30 blocks-z=10", "fewer blocks"},
        {"blocks-x=4096 blocks-y=4096 blocks-z=4096", "at most 4096"}})
    EXPECT_THAT(get_single_error(run_chain(with_device(concat("sonosvd ", properties)), inputs)),
                HasSubstr(expected_error));
}

}  // namespace
}  // namespace sono::test
