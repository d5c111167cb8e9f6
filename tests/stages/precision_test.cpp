// Power Doppler with the default precision, under strong clutter in the channel data.
#include <gmock/gmock.h>

#include "tests/reference/das.hpp"
#include "tests/reference/svd.hpp"
#include "tests/stages/das_check.hpp"
#include "tests/support/harness.hpp"

namespace sono::test {
namespace {

constexpr int64_t kFrameCount = 48;
constexpr const char* kBeamformer = "sonodas x=-3:3:32 z=4:9:24";

Tensor simulate_tissue(double motion_wavelengths) {
  return run_source(
             concat(
                 "sonotestsrc phantom=speckle scatterers=1500 noise=0 num-buffers=1 seed=31 ensemble-size=",
                 kFrameCount, " tissue-motion=", motion_wavelengths))
      .outputs.at(0);
}

// `clutter_db` is the mean power of the tissue over that of the noise.
Tensor add_noise(const Tensor& tissue, double clutter_db, DataType type = DataType::complex64) {
  std::vector<ComplexDouble> values = tissue.get_values();
  double energy = 0;
  for (const ComplexDouble value : values) energy += std::norm(value);
  const double clutter_rms = 2000;
  const double gain = clutter_rms / std::sqrt(energy / static_cast<double>(values.size()));
  const auto noise =
      make_random_values(std::ssize(values), 5, clutter_rms * std::pow(10, -clutter_db / 20) / std::sqrt(2));
  for (size_t i = 0; i < values.size(); ++i) values[i] = gain * values[i] + noise[i];
  Stream stream = tissue.stream;
  stream.type = type;
  return make_tensor(stream, values);
}

std::vector<ComplexDouble> compute_filtered_reference_power(const Tensor& channels, const Grid& grid,
                                                            int rank) {
  const auto filtered_values =
      ReferenceSvd(compute_reference_das(channels, grid, {}, list_all_voxels(grid)), kFrameCount)
          .apply_filter(rank);
  std::vector<ComplexDouble> power(grid.get_voxel_count());
  for (size_t i = 0; i < filtered_values.size(); ++i)
    power[i / kFrameCount] += std::norm(filtered_values[i]) / kFrameCount;
  return power;
}

class DefaultPrecision : public Accuracy {
 protected:
  std::string describe_chain(const std::string& precision, const std::string& das_properties) const {
    return concat(with_device("sonoreorder precision=" + precision), " ! ", with_device(kBeamformer), " ",
                  das_properties, " ! ", with_device("sonosvd tissue-rank=6"), " ! sonopowerdoppler");
  }
};
SONO_ON_EACH_DEVICE(DefaultPrecision);

TEST_P(DefaultPrecision, MatchesFloat64PowerWithinOnePercent) {
  for (const double motion_wavelengths : {0.0, 0.1, 1.0}) {
    const Tensor tissue = simulate_tissue(motion_wavelengths);
    for (const double clutter_db : {40, 50, 53, 56, 60, 70, 80}) {
      if (GetParam() == "cpu" && clutter_db != 80) continue;  // the CPU always uses fp32
      const Tensor input = add_noise(tissue, clutter_db);
      const PipelineResult result =
          run_chain(concat(with_device(kBeamformer), " ! sonosvd ! sonopowerdoppler"), {input});
      const Tensor& power = result.outputs.at(0);
      const auto rank =
          g_value_get_int64(gst_structure_get_value(result.messages.at(0).get(), "tissue-rank"));
      const auto expected =
          compute_filtered_reference_power(input, power.stream.grid.value_or(Grid{}), static_cast<int>(rank));
      double ratio_sum = 0;
      for (size_t i = 0; i < expected.size(); ++i) ratio_sum += power.as<float>()[i] / expected[i].real();
      const std::string name = concat(clutter_db, " dB, motion ", motion_wavelengths, ", rank ", rank);
      expect_within(std::abs(ratio_sum / static_cast<double>(expected.size()) - 1), 0.01, "mean power", name);
      if (clutter_db >= 56)
        expect_within(compute_relative_error(power.get_values(), expected), 0.01, "power map", name);
    }
  }
}

TEST_P(DefaultPrecision, MatchesFp32WithEveryKernelAndOption) {
  const Tensor tissue = simulate_tissue(0.1);
  std::vector<std::string> options{"", "interpolation=cubic", "transmits=0,2", "compound=false",
                                   "device=cpu"};
  if (GetParam() != "cpu")
    options.insert(options.end(), {"kernel=mma", "kernel=frame-inner", "kernel=direct"});
  for (const DataType type : {DataType::complex64, DataType::complex_int16}) {
    const Tensor input = add_noise(tissue, 70, type);
    for (const std::string& option : options)
      expect_within(
          compute_relative_error(run_single_buffer(describe_chain("auto", option), input).get_values(),
                                 run_single_buffer(describe_chain("fp32", option), input).get_values()),
          0.01, "power map", concat(to_string(type), " ", option));
  }
}

TEST_P(DefaultPrecision, SelectsPrecisionPerEnsemble) {
  const Tensor tissue = simulate_tissue(0.1);
  const std::vector inputs{add_noise(tissue, 80), add_noise(tissue, 40)};
  const bool has_tensor_cores = get_device().has_tensor_cores();
  EXPECT_TRUE(run_single_buffer(describe_chain("auto", ""), inputs[1]).bytes ==
              run_single_buffer(describe_chain(has_tensor_cores ? "fp16" : "fp32", ""), inputs[1]).bytes);
  expect_repeatable(describe_chain("auto", ""), inputs);
}

TEST_P(DefaultPrecision, UsesFp16UpTo50DecibelsOfClutter) {
  if (!get_device().has_tensor_cores()) GTEST_SKIP() << "precision=auto is fp32 without tensor cores";
  Tensor tissue = simulate_tissue(0);
  const int64_t frame_size = tissue.stream.get_stride("frame");
  const std::vector<ComplexDouble> frame = make_random_values(frame_size, 9);
  std::vector<ComplexDouble> values(tissue.stream.values());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = frame[i % frame_size];
  tissue = make_tensor(tissue.stream, values);
  for (const double clutter_db : {50, 55}) {
    const Tensor input = add_noise(tissue, clutter_db);
    EXPECT_EQ(run_single_buffer(describe_chain("auto", ""), input).bytes ==
                  run_single_buffer(describe_chain("fp16", ""), input).bytes,
              clutter_db == 50);
  }
}

}  // namespace
}  // namespace sono::test
