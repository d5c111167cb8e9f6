// Processes a real recording with the full chain, and compares the results with PyMUST's.
#include <fstream>
#include <numeric>

#include "core/base/error.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/pipeline.hpp"

namespace sono::test {
namespace {

constexpr const char* kPyMustDas =
    "sonodas x=-12.5:12.5:251 z=10:35:251 f-number=1.5 rx-window=boxcar tx-window=none";
constexpr int64_t kPixelCount = int64_t{251} * 251;

// Reads a C-ordered .npy file, skipping its one-line header.
std::vector<ComplexDouble> load_expected(const std::string& name, DataType type) {
  std::ifstream file(find_sample_file("disk/expected/" + name), std::ios::binary);
  file.ignore(10).ignore(1024, '\n');
  return Tensor{{.type = type}, {std::istreambuf_iterator<char>(file), {}}}.get_values();
}

double compute_correlation(const std::vector<ComplexDouble>& a, const std::vector<ComplexDouble>& b) {
  const auto subtract_mean = [](std::vector<ComplexDouble> values) {
    const ComplexDouble mean = std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
    for (ComplexDouble& value : values) value -= mean;
    return values;
  };
  const auto dot = [](const auto& x, const auto& y) {
    return std::inner_product(x.begin(), x.end(), y.begin(), ComplexDouble{}).real();
  };
  const auto x = subtract_mean(a), y = subtract_mean(b);
  return dot(x, y) / std::sqrt(dot(x, x) * dot(y, y));
}

class Disk : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (find_sample_file("disk/PWI_disk.mat").empty()) GTEST_SKIP() << "no sample data";
  }
  static std::string format_source() {
    return concat("sonofilesrc location=", find_sample_file("disk/PWI_disk.mat"));
  }
  static Tensor get_first_output(const std::string& description) {
    return run_source(description).outputs.at(0);
  }
};
SONO_ON_EACH_DEVICE(Disk);

TEST_P(Disk, BeamformedIqMatchesPyMust) {
  Stream stream = get_first_output(format_source() + " frame-count=2").stream;
  stream.type = DataType::complex64;
  const std::vector<ComplexDouble> image = load_expected("das_frames0-3.npy", DataType::complex64);
  std::vector<ComplexDouble> expected_values;
  for (int64_t pixel = 0; pixel < kPixelCount; ++pixel)
    expected_values.insert(expected_values.end(), {image[pixel], image[kPixelCount + pixel]});
  for (const std::string precision : {"auto", "fp16", "fp32"}) {
    const Tensor actual =
        run_single_buffer(with_device("sonoreorder precision=" + precision) + " ! " + kPyMustDas,
                          make_tensor(stream, load_expected("iq_frames0-1.npy", DataType::complex64)));
    const double error = compute_relative_error(actual.get_values(), expected_values);
    std::cout << "  error, " << precision << ": " << error << '\n';
    EXPECT_LT(error, 1e-3) << precision;
  }
}

TEST_P(Disk, PowerMapFromRfMatchesPyMust) {
  const Tensor power = get_first_output(
      concat(format_source(), " ! ", with_device("sonoreorder"), " ! ", kPyMustDas, " ! sonopowerdoppler"));
  ASSERT_EQ(power.stream.values(), kPixelCount);
  const double correlation =
      compute_correlation(power.get_values(), load_expected("power.npy", DataType::float32));
  std::cout << "  correlation: " << correlation << '\n';
  EXPECT_GE(correlation, 0.99);
}

TEST_P(Disk, DefaultSettingsLocateDisk) {
  const Tensor power = get_first_output(concat(format_source(), " ! ", with_device("sonoreorder"),
                                               " ! sonodas ! sonosvd tissue-rank=1 ! sonopowerdoppler"));
  const Grid grid = power.stream.grid.value_or(Grid{});
  double power_sums[2] = {}, voxel_counts[2] = {};  // inside and outside
  for (int64_t voxel = 0; voxel < grid.get_voxel_count(); ++voxel) {
    const double radius = norm(grid.get_position(voxel) - Vec3{-0.8e-3, 0, 22.6e-3});
    if (radius < 9.5e-3 || radius > 11.5e-3) {
      power_sums[radius > 10e-3] += power.at(voxel).real();
      ++voxel_counts[radius > 10e-3];
    }
  }
  EXPECT_GT(10 * std::log10(power_sums[0] / voxel_counts[0] / (power_sums[1] / voxel_counts[1])), 15);
}

// Returns the least-squares slope of velocity along x, within 8 mm of the disk's centre.
double compute_velocity_slope(const Tensor& map) {
  const Grid grid = map.stream.grid.value_or(Grid{});
  double voxel_count = 0, x = 0, v = 0, xx = 0, xv = 0;
  for (int64_t voxel = 0; voxel < grid.get_voxel_count(); ++voxel) {
    const Vec3 p = grid.get_position(voxel) - Vec3{-0.8e-3, 0, 22.6e-3};
    const double velocity = map.at(voxel).real();
    if (norm(p) < 8e-3) {
      voxel_count += 1;
      x += p.x;
      v += velocity;
      xx += p.x * p.x;
      xv += p.x * velocity;
    }
  }
  return (voxel_count * xv - x * v) / (voxel_count * xx - x * x);
}

TEST_P(Disk, MeasuresRotationRateUnderClutter) {
  const Tensor clutter_free_input =
      get_first_output(concat(format_source(), " ! ", with_device("sonoreorder"), " ! sonodas"));
  std::vector<ComplexDouble> values = clutter_free_input.get_values();
  const int64_t frame_count = clutter_free_input.stream.size("frame");
  for (int64_t i = 0; i < std::ssize(values); ++i)
    values[i] += 100.0 * clutter_free_input.at(i - i % frame_count);
  const Tensor cluttered_input = make_tensor(clutter_free_input.stream, values);
  const auto measure_slope = [&](const std::string& filter, const Tensor& input) {
    const double slope =
        compute_velocity_slope(run_single_buffer(with_device(filter) + " ! sonocolordoppler", input));
    std::cout << "  dv/dx after " << filter << ": " << slope << '\n';
    return slope;
  };
  EXPECT_NEAR(measure_slope("sonoupload", clutter_free_input), -61.5, 2);
  EXPECT_NEAR(measure_slope("sonoupload", cluttered_input), 0, 2);
  for (const char* filter : {"sonosvd", "sonosvd tissue-rank=1", "sonowallfilter", "sonowallfilter mode=mean",
                             "sonowallfilter mode=polynomial order=1",
                             "sonowallfilter mode=butterworth order=2 cutoff-frequency=500"})
    EXPECT_NEAR(measure_slope(filter, cluttered_input), -61.5, 2) << filter;
}

TEST(CorruptFile, PostsOneErrorWithPathAndRemedy) {
  const auto source_path = find_sample_file("disk/PWI_disk.mat"), directory = make_temp_directory();
  if (source_path.empty()) GTEST_SKIP() << "no sample data";
  std::ifstream file(source_path, std::ios::binary);
  const std::string bytes{std::istreambuf_iterator<char>(file), {}};
  std::string corrupted_bytes = bytes;
  corrupted_bytes[bytes.size() / 2] ^= 0x10;
  for (const auto& [content, remedy] : {std::pair{bytes.substr(0, bytes.size() / 2), "copy or save it again"},
                                        {corrupted_bytes, "copy or save it again"},
                                        {"", "copy or save it again"},
                                        {"some text", "known format"}}) {
    std::ofstream(directory / "scan.mat", std::ios::binary) << content;
    const std::string error =
        get_single_error(run_source(concat("sonofilesrc location=", directory / "scan.mat", " ! sonodas")));
    EXPECT_NE(error.find("scan.mat"), std::string::npos) << error;
    EXPECT_NE(error.find(remedy), std::string::npos) << error;
  }
  EXPECT_NE(get_single_error(run_source(concat("sonofilesrc location=", directory / "absent.mat")))
                .find("check location"),
            std::string::npos);
}

}  // namespace
}  // namespace sono::test
