#include "tests/reference/svd.hpp"

#include "tests/conformance/elements.hpp"
#include "tests/stages/das_check.hpp"

namespace sono::test {
namespace {

const ConformanceRegistration kConformanceCases{
    {ElementRole::filter, "sonosvd", make_small_beamformed},
    {ElementRole::filter, "sonosvd blocks-x=2 blocks-z=2", make_small_beamformed}};

constexpr const char* kGramMethods[] = {"auto", "fp64", "fp32-deflated"};

// Returns [row][frame]: white blood signal plus `rank` moving clutter components. Their levels relative to
// the total blood power fall linearly from `max_clutter_db` to `max_clutter_db` / 4.
std::vector<ComplexDouble> make_cluttered_values(int64_t row_count, int frame_count, int rank,
                                                 double max_clutter_db, double blood_amplitude = 1) {
  std::vector<ComplexDouble> values =
      make_random_values(row_count * frame_count, frame_count, blood_amplitude);
  for (int k = 0; k < rank; ++k) {
    const double level_db = max_clutter_db * (1 - 0.75 * k / std::max(rank - 1, 1));
    const auto spatial_mode = make_random_values(
        row_count, 1000 + k, (blood_amplitude > 0 ? blood_amplitude : 1) * std::pow(10, level_db / 20));
    for (int f = 0; f < frame_count; ++f) {
      const ComplexDouble motion =
          std::polar(1.0, 2 * kPi * (k + 0.3) * f / frame_count + 0.4 * std::sin(0.1 * f));
      for (int64_t row = 0; row < row_count; ++row)
        values[row * frame_count + f] += spatial_mode[row] * motion;
    }
  }
  return values;
}

Tensor make_ensemble(const std::vector<ComplexDouble>& values, int frame_count) {
  const int64_t voxel_count = std::ssize(values) / frame_count;
  const Grid grid = make_cartesian_grid({0, voxel_count > 1 ? 0.01 : 0, voxel_count}, {}, {});
  return make_tensor(make_beamformed_stream({}, grid, frame_count), values);
}

std::vector<ComplexDouble> compute_power(const std::vector<ComplexDouble>& values, int64_t frame_count) {
  std::vector<ComplexDouble> power(values.size() / frame_count);
  for (size_t i = 0; i < values.size(); ++i)
    power[i / frame_count] += std::norm(values[i]) / static_cast<double>(frame_count);
  return power;
}

class SvdFilter : public Accuracy {
 protected:
  static std::string format_element(const char* gram_method, int tissue_rank, int noise_rank = 0) {
    return with_device(
        concat("sonosvd gram=", gram_method, " tissue-rank=", tissue_rank, " noise-rank=", noise_rank));
  }

  enum class Comparison { values, power };
  void check_filter(const Tensor& input, const std::vector<std::pair<int, int>>& rank_pairs,
                    Comparison comparison = Comparison::values) {
    const int64_t frame_count = input.stream.size("frame");
    const ReferenceSvd reference(input.get_values(), frame_count);
    for (const auto& [tissue_rank, noise_rank] : rank_pairs) {
      const std::vector<ComplexDouble> expected = reference.apply_filter(tissue_rank, noise_rank);
      for (const char* gram_method : kGramMethods) {
        const std::string chain = format_element(gram_method, tissue_rank, noise_rank);
        const std::string context =
            concat(chain, ", ", input.stream.size("x"), " voxels, ", frame_count, " frames");
        if (comparison == Comparison::values)
          expect_within(compute_relative_error(run_single_buffer(chain, input).get_values(), expected), 1e-3,
                        concat("IQ, ", gram_method), context);
        const Tensor power = run_single_buffer(chain + " ! sonopowerdoppler", input);
        expect_within(compute_relative_error(power.get_values(), compute_power(expected, frame_count)), 1e-3,
                      concat("power, ", gram_method), context);
      }
    }
  }
};
SONO_ON_EACH_DEVICE(SvdFilter);

TEST_P(SvdFilter, RecoversBloodUnder80DecibelsOfClutter) {
  for (const auto& [voxel_count, frame_count, rank] : {std::tuple{3001, 14, 1},
                                                       {1500, 33, 4},
                                                       {40000, 32, 4},
                                                       {1111, 128, 16},
                                                       {900, 200, 25},
                                                       {700, 100, 60}})
    check_filter(make_ensemble(make_cluttered_values(voxel_count, frame_count, rank, 80), frame_count),
                 {{rank, 0}, {rank + 2, 0}, {rank, 3}}, Comparison::power);
}

TEST_P(SvdFilter, SupportsAnyFrameCountAndRank) {
  for (const int frame_count : {2, 3, 7, 14, 33, 70, 100, 199, 250, 300}) {
    const int rank = 1 + frame_count / 16;
    std::vector<std::pair<int, int>> rank_pairs = {{rank, 0}, {frame_count - 1, 0}};
    if (frame_count <= 100)
      rank_pairs.insert(rank_pairs.end(), {{1, 0},
                                           {0, 1},
                                           {0, frame_count - 1},
                                           {frame_count / 2, 0},
                                           {frame_count / 3, frame_count / 2},
                                           {rank, frame_count / 5}});
    check_filter(
        make_ensemble(make_cluttered_values(2 * frame_count + 61, frame_count, rank, 20), frame_count),
        rank_pairs);
  }
}

TEST_P(SvdFilter, SupportsFewerVoxelsThanFrames) {
  check_filter(make_ensemble(make_cluttered_values(1, 9, 1, 20), 9), {{0, 4}});
  check_filter(make_ensemble(make_cluttered_values(5, 40, 1, 30), 40), {{1, 0}, {4, 0}, {1, 20}, {1, 36}});
  check_filter(make_ensemble(make_cluttered_values(67, 130, 3, 40), 130), {{3, 0}, {3, 70}});
}

TEST_P(SvdFilter, SupportsAnyInputScale) {
  for (const double scale : {1e-12, 1e12})
    check_filter(make_ensemble(make_cluttered_values(500, 20, 2, 40, scale), 20), {{2, 0}, {2, 12}});
}

TEST_P(SvdFilter, SupportsRankDeficientInput) {
  const Tensor input = make_ensemble(make_cluttered_values(300, 24, 3, 30, 0), 24);
  check_filter(input, {{1, 0}, {2, 0}, {1, 10}, {0, 21}});
  for (const char* gram_method : kGramMethods)
    for (const int rank : {3, 8, 23}) {
      std::vector<ComplexDouble> removed_values =
          run_single_buffer(format_element(gram_method, rank), input).get_values();
      for (int64_t i = 0; i < std::ssize(removed_values); ++i)
        removed_values[i] = input.at(i) - removed_values[i];
      expect_within(compute_relative_error(removed_values, input.get_values()), 1e-5, "residual",
                    format_element(gram_method, rank));
    }
}

TEST_P(SvdFilter, PreservesZerosAndIsIdentityAtRankZero) {
  const Tensor zeros = make_ensemble(std::vector<ComplexDouble>(1700), 17),
               input = make_ensemble(make_cluttered_values(100, 17, 1, 20), 17);
  for (const char* gram_method : kGramMethods) {
    for (const int rank : {1, 14})
      EXPECT_TRUE(is_zero(run_single_buffer(format_element(gram_method, rank, 2), zeros)))
          << gram_method << rank;
    EXPECT_TRUE(run_single_buffer(format_element(gram_method, 0), input).bytes == input.bytes) << gram_method;
  }
}

TEST_P(SvdFilter, IsDeterministicAfterNonFiniteInput) {
  std::vector<Tensor> ensembles;
  for (const double special_value : {double{NAN}, 1.0, double{INFINITY}, -500.0}) {
    std::vector<ComplexDouble> values = make_cluttered_values(2500, 21, 2, 50);
    values[777] = special_value;
    ensembles.push_back(make_ensemble(values, 21));
  }
  for (const char* gram_method : kGramMethods) {
    EXPECT_TRUE(is_finite(run_single_buffer(format_element(gram_method, 2, 1), ensembles[1]))) << gram_method;
    expect_repeatable(format_element(gram_method, 2, 1), ensembles);
  }
}

TEST_P(SvdFilter, RejectsRanksThatRemoveAllComponents) {
  for (const auto& [tissue_rank, noise_rank] : {std::pair{8, 0}, {0, 8}, {5, 3}, {100, 0}}) {
    const PipelineResult result = run_chain(format_element("auto", tissue_rank, noise_rank),
                                            {make_ensemble(make_cluttered_values(20, 8, 1, 20), 8)});
    EXPECT_NE(get_single_error(result).find("at or below 7"), std::string::npos);
  }
}

TEST_P(SvdFilter, FullChainErrorIsBelowOnePercent) {
  constexpr int kRank = 4;
  const DasCase das_case{.frame_count = 200};
  Stream stream = make_channel_stream(das_case.acquisition, DataType::complex64, das_case.frame_count,
                                      das_case.sample_count);
  std::rotate(stream.axes.begin(), stream.axes.begin() + 1, stream.axes.end());  // frames last
  const Tensor input = make_tensor(
      stream, make_cluttered_values(stream.values() / das_case.frame_count, das_case.frame_count, kRank, 50));
  for (const std::string precision : {"auto", "fp16"}) {
    const Tensor power = run_single_buffer(
        concat(with_device("sonoreorder"), " precision=", precision, " ! ", das_case.format_element(), " ! ",
               format_element("auto", kRank), " ! sonopowerdoppler"),
        input);
    const Grid grid = power.stream.grid.value_or(Grid{});
    const ReferenceSvd reference(compute_reference_das(input, grid, das_case.settings, list_all_voxels(grid)),
                                 das_case.frame_count);
    expect_within(compute_relative_error(power.get_values(),
                                         compute_power(reference.apply_filter(kRank), das_case.frame_count)),
                  0.01, "power, precision=" + precision, das_case.format_description());
  }
}

}  // namespace
}  // namespace sono::test
