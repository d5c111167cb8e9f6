#include "core/stages/velocity/velocity.hpp"

#include <algorithm>

#include "core/base/error.hpp"
#include "core/model/continuity.hpp"
#include "core/model/echo_spectrum.hpp"

namespace sono {
namespace {

// Returns one pass per axis on which the Gaussian covers a neighbour. It is truncated at 1/512 of its peak.
std::vector<Smooth> plan_smoothing(const Stream& map, double width_mm) {
  constexpr double kMaxRadius = 256;
  if (width_mm == 0) return {};
  const Grid& grid = map.grid.value();
  if (grid.shape == GridShape::points)
    fail(Fault::settings, "smoothing needs a grid, not a list of points; set smoothing=0, or use a grid");
  if (map.values() > kMaxVoxelCount)
    fail(Fault::memory, "smoothing supports at most ", kMaxVoxelCount, " values; use a smaller grid");
  const double lateral_scale = grid.shape == GridShape::sector ? (grid.z.first + grid.z.last) / 2 : 1;
  std::vector<Smooth> passes;
  for (const auto& [axis, step] : {std::pair{"x", grid.x.get_step() * lateral_scale},
                                   {"y", grid.y.get_step() * lateral_scale},
                                   {"z", grid.z.get_step()}}) {
    if (step == 0) continue;
    const double width = width_mm * 1e-3 / std::abs(step);
    const double radius = std::min(std::floor(1.5 * width + 1e-6), static_cast<double>(map.size(axis) - 1));
    if (radius > kMaxRadius)
      fail(Fault::settings, "smoothing=", width_mm, " has a radius of more than ", kMaxRadius,
           " voxels along ", axis, "; use a smaller width, in mm");
    if (radius >= 1)
      passes.push_back({.count = map.values(),
                        .length = static_cast<unsigned>(map.size(axis)),
                        .stride = static_cast<unsigned>(map.get_stride(axis)),
                        .radius = static_cast<int>(radius),
                        .falloff = static_cast<float>(4 / (width * width))});
  }
  return passes;
}

}  // namespace

Velocity::Velocity(Device& device, const Stream& input, const Settings& settings)
    : device_(device), settings_(settings), input_(input), passes_(device), peak_finder_(device) {
  const Acquisition& acquisition = input.acquisition;
  if (acquisition.frame_rate <= 0)
    fail(Fault::format,
         "velocity needs the frame rate; set frame-rate on the source, or frame_rate in its acquisition");
  if (acquisition.get_carrier_frequency() == 0)
    fail(Fault::format,
         "velocity needs the centre frequency; set center-frequency on the source, or center_frequency in "
         "its acquisition");
  if (const int64_t frame_count = get_nominal_frame_count(input); settings.lag >= frame_count)
    fail(Fault::settings, "lag=", settings.lag, " must be less than the ensemble's ", frame_count,
         " frames; lower lag, or raise ensemble-size on the source");
  const double frequency = get_echo_frequency(acquisition) * (is_spectrum_inverted(acquisition) ? -1 : 1);
  const double nyquist_velocity =
      acquisition.sound_speed * acquisition.frame_rate / (4 * frequency * settings.lag);
  speed_per_radian_ = static_cast<float>(nyquist_velocity / kPi);
  output_ = make_map_stream(input, Kind::velocity);
  output_.provenance.added[kVelocityLag] = static_cast<double>(settings.lag);
  output_.provenance.added[kNyquistVelocity] = std::abs(nyquist_velocity);
  reconfigure(input, settings);
}

// The map of a partial ensemble has the same description as the maps before it.
bool Velocity::reconfigure(const Stream& input, const Settings& settings) {
  if (input != input_ && !differ_only_in_length(input_, input)) return false;
  if (settings.lag != settings_.lag) return false;
  std::vector<Smooth> smoothing = plan_smoothing(output_, settings.smoothing);
  const auto allocate_if = [&](Memory& memory, bool is_needed) {
    if (is_needed && memory.bytes() == 0) memory = device_.allocate(output_.values() * sizeof(Correlation));
  };
  allocate_if(correlations_, !smoothing.empty() || settings.power_threshold > 0);
  allocate_if(scratch_, !smoothing.empty());
  smoothing_ = std::move(smoothing);
  settings_ = settings;
  input_ = input;
  if (input.nominal_frame_count == 0) output_.nominal_frame_count = 0;
  return true;
}

void Velocity::run(Queue& queue, const Complex* input, float* velocities, int* non_finite_flag) {
  const int64_t voxel_count = output_.values();
  const bool has_threshold = settings_.power_threshold > 0;
  const bool is_single_pass = smoothing_.empty() && !has_threshold;
  auto *correlations = correlations_.data<Correlation>(), *scratch = scratch_.data<Correlation>();
  passes_(queue, Autocorrelate{voxel_count, input, static_cast<int>(input_.size("frame")), settings_.lag,
                               speed_per_radian_, velocities, is_single_pass ? nullptr : correlations,
                               non_finite_flag});
  if (is_single_pass) return;
  for (Smooth pass : smoothing_) {
    pass.source = correlations;
    pass.destination = scratch;
    passes_(queue, pass);
    std::swap(correlations, scratch);
  }
  constexpr int64_t kStride = sizeof(Correlation) / sizeof(float);
  const float* peak =
      has_threshold ? peak_finder_.find(queue, &correlations->power, voxel_count, kStride) : nullptr;
  const auto threshold = static_cast<float>(std::pow(10, -settings_.power_threshold / 10));
  passes_(queue, ToVelocity{voxel_count, correlations, peak, threshold, speed_per_radian_, velocities});
}

void Velocity::process(Queue& queue, StageInputs inputs, StageContext& context) {
  const auto& [input, timing] = inputs[0];
  if (input_.size("frame") <= settings_.lag)
    return context.warn(concat("skipped a partial ensemble, whose ", input_.size("frame"),
                               " frames are too few for lag=", settings_.lag));
  underflow_check_(queue, input, input_.values());
  non_finite_flags_.enqueue(queue, timing, context, [&](void* flag) {
    context.emit(timing, [&](void* output) {
      run(queue, static_cast<const Complex*>(input), static_cast<float*>(output), static_cast<int*>(flag));
    });
  });
}

}  // namespace sono
