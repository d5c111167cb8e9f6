#include "tests/bench/result_checker.hpp"

#include <Eigen/Dense>
#include <mutex>
#include <random>

#include "core/base/error.hpp"
#include "core/base/parallel.hpp"
#include "tests/reference/das.hpp"

namespace sono::bench {
namespace {

constexpr size_t kSampledVoxelCount = 256;
constexpr double kTolerance = 1e-3;

double check_tolerance(const char* label, double error) {
  if (!(error <= kTolerance)) fail(Fault::device, label, " exceeds the tolerance: relative error ", error);
  return error;
}

// Returns the sum of x x^H over voxels. Noise is well conditioned, so this is as accurate as a direct SVD.
Eigen::MatrixXcd compute_covariance(const Sample& beamformed_image, int64_t frame_count) {
  constexpr int64_t kChunkSize = 512;
  const MappedBuffer mapped_buffer(beamformed_image.buffer.get(), GST_MAP_READ);
  const auto voxel_count = static_cast<int64_t>(mapped_buffer.bytes() / sizeof(Complex)) / frame_count;
  const Eigen::Map<const Eigen::MatrixXcf> x(static_cast<const std::complex<float>*>(mapped_buffer.data()),
                                             frame_count, voxel_count);
  Eigen::MatrixXcd covariance = Eigen::MatrixXcd::Zero(frame_count, frame_count);
  std::mutex mutex;
  parallel_for(voxel_count, 8 * kChunkSize, [&](int64_t begin, int64_t end) {
    Eigen::MatrixXcd partial_covariance = Eigen::MatrixXcd::Zero(frame_count, frame_count);
    for (int64_t first_voxel = begin; first_voxel < end; first_voxel += kChunkSize)
      partial_covariance.selfadjointView<Eigen::Lower>().rankUpdate(
          x.middleCols(first_voxel, std::min(kChunkSize, end - first_voxel))
              .cast<test::ComplexDouble>()
              .eval());
    const std::scoped_lock lock(mutex);
    covariance += partial_covariance;
  });
  return covariance;
}

}  // namespace

ResultChecker::ResultChecker(const Workload& workload, const test::Tensor& channels) : workload_(workload) {
  std::mt19937_64 generator(std::random_device{}());
  while (voxels_.size() < kSampledVoxelCount) {
    const auto voxel = static_cast<int64_t>(generator() % workload.grid.get_voxel_count());
    if (test::is_near_aperture_edge(channels.stream.acquisition, workload.grid.get_position(voxel),
                                    workload.das.f_number))
      continue;
    voxels_.push_back(voxel);
    offsets_.push_back(voxel * workload.get_frame_count());
  }
  expected_image_.resize(kSampledVoxelCount * workload.get_frame_count());
  parallel_for(kSampledVoxelCount, 8, [&](int64_t begin, int64_t end) {
    std::ranges::copy(test::compute_reference_das(channels, workload.grid, workload.das,
                                                  {voxels_.begin() + begin, voxels_.begin() + end}),
                      expected_image_.begin() + begin * workload.get_frame_count());
  });
}

double ResultChecker::check_image(const Sample& result) const {
  return check_tolerance(
      "the image",
      test::compute_relative_error(result.read(offsets_, workload_.get_frame_count()), expected_image_));
}

double ResultChecker::check_power(const Sample& result, const Sample& beamformed_image) {
  const int frame_count = workload_.get_frame_count();
  const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXcd> solver(
      compute_covariance(beamformed_image, frame_count));
  const Eigen::Map<const Eigen::MatrixXcd> x(expected_image_.data(), frame_count, kSampledVoxelCount);
  const Eigen::MatrixXcd retained_components =
      solver.eigenvectors().leftCols(frame_count - workload_.get_tissue_rank()).adjoint() * x;
  std::vector<test::ComplexDouble> expected_power;
  for (const auto& voxel : retained_components.colwise())
    expected_power.emplace_back(voxel.squaredNorm() / frame_count);
  return check_tolerance("the power map",
                         test::compute_relative_error(result.read(voxels_, 1), expected_power));
}

}  // namespace sono::bench
