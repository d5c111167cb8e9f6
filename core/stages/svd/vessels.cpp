// A large vessel covers few voxels, so its singular values fall as steeply as those of tissue. Its components
// differ from the stronger tissue components by a much higher slow-time frequency and a much smaller spatial
// extent.
#include "core/stages/svd/vessels.hpp"

#include <algorithm>
#include <numeric>

#include "core/base/median.hpp"

namespace sono {
namespace {

constexpr int kMaxComponentCount = 32;  // only the strongest components are tested
constexpr int64_t kMaxSampleCount = 8192;
constexpr double kMinVesselSpeed = 0.1;   // an RMS frequency of 5% of the frame rate
constexpr double kMinSpeedRatio = 4;      // relative to the median of the stronger components
constexpr double kMaxExtentRatio = 0.25;  // relative to the maximum of the stronger components
// Many small vessels form components of larger extent. Equally fast tissue, such as a vibration, has a larger
// extent still.
constexpr double kAbruptSpeedRatio = 20;
constexpr double kMaxAbruptExtentRatio = 0.6;
constexpr double kMaxResidualTissue = 0.25;  // fraction of the energy after the knee

// The energy of the differences between successive frames of a unit vector: 4 sin^2(pi f / frame rate) for a
// frequency f.
double measure_speed(std::span<const Complex> vector) {
  double sum = 0;
  for (size_t frame = 1; frame < vector.size(); ++frame)
    sum += std::pow(vector[frame].re - vector[frame - 1].re, 2) +
           std::pow(vector[frame].im - vector[frame - 1].im, 2);
  return sum;
}

}  // namespace

VesselFinder::VesselFinder(Device& device, int64_t voxel_count, int frame_count)
    : passes_(device),
      sample_{voxel_count, std::min(voxel_count, kMaxSampleCount)},
      frame_count_(frame_count),
      vectors_(device.allocate(sizeof(Complex) * kMaxComponentCount * frame_count)),
      powers_(device.allocate(sizeof(float) * kMaxComponentCount * sample_.count, MemoryLocation::host)) {}

// Returns the participation ratio of each component's power: the effective number of sampled voxels.
std::vector<double> VesselFinder::measure_extents(Queue& queue, const SvdJob::Args& args,
                                                  int component_count) {
  passes_(queue,
          ComponentPower{sample_.count * component_count, args.input, args.weights, sample_, frame_count_,
                         component_count, vectors_.data<Complex>(), powers_.data<float>()});
  queue.synchronize();
  std::vector<double> extents;
  for (int component = 0; component < component_count; ++component) {
    double power_sum = 0;
    double square_sum = 0;
    for (int64_t i = 0; i < sample_.count; ++i) {
      const double power = powers_.data<float>()[i * component_count + component];
      power_sum += power;
      square_sum += power * power;
    }
    extents.push_back(square_sum > 0 ? power_sum * power_sum / square_sum : 0);
  }
  return extents;
}

int VesselFinder::limit_rank(Queue& queue, Plan<SvdJob>& plan, SvdJob::Args args,
                             std::span<const double> energies, int knee) {
  const int candidate_count = std::min(knee, kMaxComponentCount);
  if (candidate_count < 2) return knee;
  args.should_decompose = false;
  args.vectors = vectors_.data<Complex>();
  args.vector_count = candidate_count;
  plan.run(queue, args);
  std::vector<Complex> vectors(static_cast<size_t>(candidate_count) * frame_count_);
  queue.download(vectors.data(), vectors_.data(), vectors.size() * sizeof(Complex));
  queue.synchronize();
  std::vector<double> speeds(candidate_count);
  for (int64_t component = 0; component < candidate_count; ++component)
    speeds[component] = measure_speed(std::span(vectors).subspan(component * frame_count_, frame_count_));

  std::vector<double> extents;
  const auto is_vessel = [&](int component, int tissue_count) {
    const double tissue_speed = compute_median(std::span(speeds).first(tissue_count));
    if (speeds[component] <= std::max(kMinVesselSpeed, kMinSpeedRatio * tissue_speed)) return false;
    if (extents.empty()) extents = measure_extents(queue, args, candidate_count);
    const double upper_median = -compute_median(std::span(speeds).first(tissue_count), std::negate{});
    const bool is_abrupt = speeds[component] > kAbruptSpeedRatio * upper_median;
    const double tissue_extent = std::ranges::max(std::span(extents).first(tissue_count));
    return extents[component] < (is_abrupt ? kMaxAbruptExtentRatio : kMaxExtentRatio) * tissue_extent;
  };
  int first_vessel = 1;
  while (first_vessel < candidate_count && !is_vessel(first_vessel, first_vessel)) ++first_vessel;
  if (first_vessel == candidate_count) return knee;

  // A tissue component weaker than the vessel must also be removed if it is significant relative to
  // `background_energy`.
  const double background_energy = std::accumulate(energies.begin() + knee, energies.end(), 0.0);
  int rank = first_vessel;
  for (int component = first_vessel + 1; component < candidate_count; ++component)
    if (energies[component] > kMaxResidualTissue * background_energy && !is_vessel(component, first_vessel))
      rank = component + 1;
  return rank;
}

VesselMask::VesselMask(Device& device, int64_t voxel_count, int frame_count)
    : voxel_count_(voxel_count),
      frame_count_(frame_count),
      power_plan_(device.make_plan(PowerJob{voxel_count})),
      weights_(device.allocate(voxel_count * sizeof(float))),
      non_finite_flag_(device.allocate(sizeof(int))) {}

void VesselMask::build(Queue& queue, const Complex* filter_output, int64_t ensemble_index) {
  constexpr double kMinPowerRatio = 8;  // relative to the mean power of the other voxels
  power_plan_->run(queue, {.input = filter_output,
                           .frame_count = frame_count_,
                           .mean = weights_.data<float>(),
                           .non_finite_flag = non_finite_flag_.data<int>()});
  std::vector<float> values(voxel_count_);
  queue.download(values.data(), weights_.data(), weights_.bytes());
  queue.synchronize();
  double threshold = INFINITY;
  for (int pass = 0; pass < 2; ++pass) {
    double power_sum = 0;
    double included_count = 0;
    for (const float power : values) {
      power_sum += power <= threshold ? power : 0;
      included_count += power <= threshold ? 1 : 0;
    }
    threshold = kMinPowerRatio * power_sum / included_count;
  }
  for (float& value : values) value = value > threshold ? 0 : 1;
  if (!std::ranges::contains(values, 0.F)) return;
  queue.upload(weights_.data(), values.data(), weights_.bytes());
  queue.synchronize();
  source_index_ = ensemble_index;
}

}  // namespace sono
