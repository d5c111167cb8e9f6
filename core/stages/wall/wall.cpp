#include "core/stages/wall/wall.hpp"

#include <bit>
#include <numeric>

#include "core/base/error.hpp"
#include "core/stages/labels.hpp"

namespace sono {
namespace {

// Returns [frame][term]. Each polynomial is the previous one times time, orthonormalized by Gram-Schmidt.
std::vector<float> make_polynomial_basis(int64_t frame_count, int degree, int term_count) {
  std::vector<float> basis(frame_count * term_count);
  std::vector<std::vector<double>> polynomials;
  std::vector<double> polynomial(frame_count, 1);
  const auto dot_with = [&](const std::vector<double>& other) {
    return std::inner_product(polynomial.begin(), polynomial.end(), other.begin(), 0.0);
  };
  for (int k = 0; k <= degree; ++k) {
    for (const std::vector<double>& previous : polynomials) {
      const double projection = dot_with(previous);
      for (int64_t f = 0; f < frame_count; ++f) polynomial[f] -= projection * previous[f];
    }
    const double norm = std::sqrt(dot_with(polynomial));
    for (int64_t f = 0; f < frame_count; ++f)
      basis[f * term_count + k] = static_cast<float>(polynomial[f] /= norm);
    polynomials.push_back(polynomial);
    for (int64_t f = 0; f < frame_count; ++f) polynomial[f] *= static_cast<double>(2 * f + 1 - frame_count);
  }
  return basis;
}

}  // namespace

Wall::Wall(Device& device, const Stream& input, const Settings& settings)
    : settings_(settings),
      input_(input),
      continuity_(input),
      input_meter_(device, input.values() / input.size("frame"), get_nominal_frame_count(input)),
      output_meter_(device, input.values() / input.size("frame"), get_nominal_frame_count(input)),
      peak_finder_(device),
      scalars_(device.allocate(sizeof(Scalars), MemoryLocation::host)) {
  const int64_t voxel_count = input.values() / input.size("frame");
  if (settings.mode == WallMode::butterworth) {
    design_high_pass(settings);
    filter_memory_ = device.allocate((1 + 2 * args_.section_count) * voxel_count * sizeof(Complex));
    args_.state = filter_memory_.data<Complex>();
  } else {
    design_regression(device, settings.mode == WallMode::mean ? 0 : settings.order);
  }
  plan_ = device.make_plan(WallJob{voxel_count});
  update_output();
}

void Wall::design_regression(Device& device, int degree) {
  const int64_t frame_count = input_.size("frame");
  if (degree + 1 >= frame_count)
    fail(Fault::settings, settings_.mode == WallMode::mean ? "mode=mean" : concat("order=", degree),
         " removes all signal from an ensemble of ", frame_count, " frames; the filter needs ", degree + 2,
         " or more, so lower order or regroup frames with sonoensemble");
  args_.term_count = static_cast<int>(std::bit_ceil(static_cast<unsigned>(degree + 1)));
  filter_memory_ = device.upload_table(make_polynomial_basis(frame_count, degree, args_.term_count));
  args_.basis = filter_memory_.data<float>();
}

// The bilinear transform of the analogue filter, prewarped so that the gain at the cutoff is -3 dB.
void Wall::design_high_pass(const Settings& settings) {
  const double frame_rate = input_.acquisition.frame_rate;
  if (frame_rate == 0)
    fail(Fault::settings,
         "mode=butterworth needs the frame rate; set frame-rate on the source, or use mode=polynomial");
  if (settings.order < 1 || settings.order > 2 * WallJob::kMaxSections)
    fail(Fault::settings, "order=", settings.order, " is out of range for mode=butterworth; use 1 to ",
         2 * WallJob::kMaxSections);
  if (settings.cutoff_frequency <= 0 || settings.cutoff_frequency >= frame_rate / 2)
    fail(Fault::settings, "cutoff-frequency=", settings.cutoff_frequency,
         " is out of range; use more than 0 and less than half the frame rate, ", frame_rate / 2, " Hz");
  const double omega = std::tan(kPi * settings.cutoff_frequency / frame_rate);
  args_.section_count = ceil_div(settings.order, 2);
  for (int k = 0; k < args_.section_count; ++k) {
    const bool is_first_order = 2 * k + 1 == settings.order;
    const double damping = is_first_order ? 1 : omega + 2 * std::sin(kPi * (k + 0.5) / settings.order);
    args_.sections[k] = {static_cast<float>(damping), static_cast<float>(1 / (1 + omega * damping)),
                         static_cast<float>(omega), static_cast<float>(is_first_order ? 0 : omega)};
  }
}

void Wall::update_output() {
  const auto [mode, order, cutoff] = settings_;
  std::string filter = "Mean removal";
  if (mode == WallMode::polynomial) filter = concat("Polynomial regression, degree ", order);
  if (mode == WallMode::butterworth)
    filter = concat("Butterworth high-pass, order ", order, ", ", cutoff, " Hz");
  output_ = clutter_filtered(input_, filter);
}

// The filter state is retained across a change of `cutoff_frequency`, which avoids a transient.
bool Wall::reconfigure(const Stream& input, const Settings& settings) {
  if (settings.mode != settings_.mode || settings.order != settings_.order) return false;
  const bool is_butterworth = settings.mode == WallMode::butterworth;
  if (input != input_ && !(is_butterworth && differ_only_in_length(input_, input))) return false;
  if (is_butterworth) design_high_pass(settings);
  settings_ = settings;
  input_ = input;
  update_output();
  return true;
}

void Wall::process(Queue& queue, StageInputs inputs, StageContext& context) {
  const auto& [input, timing] = inputs[0];
  BufferTiming output_timing = timing;
  context.emit(output_timing, [&](void* output) {
    *scalars_.data<Scalars>() = {};
    args_.input = static_cast<const Complex*>(input);
    args_.output = static_cast<Complex*>(output);
    args_.frame_count = input_.size("frame");
    args_.non_finite_flag = &scalars_.data<Scalars>()->has_non_finite;
    args_.is_restart = continuity_.classify_boundary(timing, args_.frame_count) != BufferBoundary::contiguous;
    plan_->run(queue, args_);
    input_meter_.enqueue(queue, input, args_.frame_count);
    output_meter_.enqueue(queue, output, args_.frame_count);
    queue.synchronize();
    flag_outlier(queue, output_timing, context);
  });
}

void Wall::flag_outlier(Queue& queue, BufferTiming& timing, Reporter& reporter) {
  Scalars& scalars = *scalars_.data<Scalars>();
  const bool is_finite = scalars.has_non_finite == 0;
  non_finite_monitor_.update(!is_finite, timing, reporter);
  // Until an ensemble is entirely finite, NaN is treated as a voxel mask and the other voxels are valid.
  has_seen_finite_ |= is_finite;
  const EnsembleContent content = is_finite ? EnsembleContent::zeros : EnsembleContent::non_finite;
  if (!is_finite && has_seen_finite_) return OutlierDetector::flag_content(content, timing, reporter);
  const ChangeStatistics stats = input_meter_.read();
  if (stats.power == 0) {  // the sampled voxels are zero, so check all voxels
    peak_finder_.find(queue, &args_.input->re, 2 * input_.values(), 1, &scalars.peak);
    queue.synchronize();
    if (scalars.peak == 0) return OutlierDetector::flag_content(content, timing, reporter);
  }
  if (timing.is_outlier) return;
  const auto duration = output_.provenance.get<double>(kClutterWindowDuration);
  const bool needs_check = detector_.begin_ensemble(timing, duration, stats);
  detector_.set_spectrum(detector_.get_ensemble_index(), {output_meter_.read().power});
  if (needs_check) detector_.check_motion(0, timing, reporter);
}

void Wall::reset() {
  continuity_.reset();
  detector_ = {};
}

}  // namespace sono
