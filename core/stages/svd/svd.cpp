#include "core/stages/svd/svd.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "core/base/error.hpp"
#include "core/stages/labels.hpp"

namespace sono {
namespace {

const Svd::Settings& validate_settings(const Svd::Settings& settings, int64_t frame_count) {
  if (frame_count > Svd::kMaxFrameCount)
    fail(Fault::settings, "the ensemble has ", frame_count, " frames, but the SVD filter supports at most ",
         Svd::kMaxFrameCount, "; lower ensemble-size on the source");
  if (settings.is_automatic() && settings.noise_rank + 1 >= frame_count)
    fail(Fault::settings, "an automatic rank with noise-rank=", settings.noise_rank, " needs ",
         settings.noise_rank + 2, " frames or more, not ", frame_count,
         "; lower noise-rank, or regroup frames with sonoensemble");
  if (settings.tissue_rank + settings.noise_rank >= frame_count)
    fail(Fault::settings, "tissue-rank=", settings.tissue_rank, " and noise-rank=", settings.noise_rank,
         " remove all ", frame_count, " components; keep their sum at or below ", frame_count - 1);
  if (!settings.is_automatic() && settings.tissue_energy > 0)
    fail(Fault::settings, "tissue-rank=", settings.tissue_rank, " and tissue-energy=", settings.tissue_energy,
         " both set the rank; use tissue-rank=-1 or tissue-energy=0");
  if (settings.tissue_energy >= 1)
    fail(Fault::settings, "tissue-energy=", settings.tissue_energy,
         " removes all components; use a fraction below 1, such as 0.99");
  if (settings.get_block_count() > BlockPartition::kMaxBlockCount)
    fail(Fault::settings, "blocks-x, blocks-y and blocks-z specify ", settings.get_block_count(),
         " blocks; use at most ", BlockPartition::kMaxBlockCount);
  return settings;
}

// Returns the mean tissue rank, rounded up. It applies to the spectrum summed over all blocks.
int compute_mean_rank(const std::vector<Ranks>& ranks) {
  int64_t rank_sum = 0;
  for (const Ranks& block : ranks) rank_sum += block.tissue;
  return static_cast<int>(ceil_div(rank_sum, std::ssize(ranks)));
}

}  // namespace

Svd::Svd(Device& device, const Stream& input, const Settings& settings)
    : device_(device),
      settings_(validate_settings(settings, input.size("frame"))),
      block_count_(settings.get_block_count()),
      frame_count_(input.size("frame")),
      voxel_count_(input.values() / frame_count_),
      block_voxel_count_(count_block_voxels(input, settings)),
      plan_(plan_blocks(device, input, settings, settings.route)),
      full_plan_(block_count_ > 1 ? plan_blocks(device, input, {}, settings.route) : nullptr),
      energies_(device.allocate((block_count_ + 1) * frame_count_ * sizeof(double))),
      traces_(device.allocate(block_count_ * sizeof(double), MemoryLocation::host)),
      totals_ready_(device.make_event()),
      change_meter_(device, voxel_count_, frame_count_),
      vessel_mask_(device, voxel_count_, static_cast<int>(frame_count_)),
      readback_(add_readback(
          {device, sizeof(RecordHeader) + block_count_ * (sizeof(Ranks) + frame_count_ * sizeof(double)),
           std::bind_front(&Svd::post_report, this)})),
      underflow_check_(device) {
  prepare_vessel_finder(settings);
  update_output(input);
}

void Svd::prepare_vessel_finder(const Settings& settings) {
  if (settings.is_automatic() && !vessel_finder_)
    vessel_finder_ = std::make_unique<VesselFinder>(device_, voxel_count_, static_cast<int>(frame_count_));
}

// The provenance omits the ranks, because they may differ between ensembles; the reports contain them.
void Svd::update_output(const Stream& input) {
  output_ = clutter_filtered(input, block_count_ == 1 ? "SVD" : concat("SVD in ", block_count_, " blocks"));
}

// The frozen ranks are retained across a change of sound speed, or of the grid if its size is unchanged.
bool Svd::reconfigure(const Stream& input, const Settings& settings) {
  if (input.axes != output_.axes) return false;
  validate_settings(settings, frame_count_);
  if (settings.route != settings_.route || !settings_.BlockPartition::operator==(settings)) return false;
  prepare_vessel_finder(settings);
  settings_.noise_rank = settings.noise_rank;  // a change of noise_rank must not restart the warm-up
  if (!settings_.RankPolicy::operator==(settings)) restart_warm_up();
  settings_ = settings;
  update_output(input);
  return true;
}

void Svd::restart_warm_up() {
  history_ = {};
  tissue_ranks_.clear();
  vessel_mask_.clear();
}

bool Svd::is_warming_up() const {
  return settings_.is_automatic() && !settings_.track && history_.get_count() < settings_.warm_up;
}

void Svd::process(Queue& queue, StageInputs inputs, StageContext& context) {
  const auto& [input, timing] = inputs[0];
  underflow_check_(queue, input, output_.values());
  BufferTiming output_timing = timing;
  context.emit(output_timing, [&](void* output) {
    change_meter_.enqueue(queue, input, frame_count_, vessel_mask_.get_weights());
    const SvdJob::Args args{.input = static_cast<const Complex*>(input),
                            .output = static_cast<Complex*>(output),
                            .weights = vessel_mask_.get_weights(),
                            .energies = energies_.data<double>(),
                            .totals = traces_.data<double>(),
                            .totals_ready = totals_ready_.get()};
    const bool is_tracking = settings_.track && settings_.is_automatic();
    if (is_warming_up() || is_tracking) return filter_with_new_ranks(queue, args, output_timing, context);
    filter_with_known_ranks(queue, args, output_timing, context);
  });
}

// Flags an all-zero or non-finite ensemble, or else adds it to `detector_`. Returns whether it requires
// check_motion().
bool Svd::classify_ensemble(BufferTiming& timing, Reporter& reporter) {
  readback_.poll(reporter);  // posts the reports of earlier ensembles while the GPU is busy
  totals_ready_->wait();
  const double energy = std::accumulate(traces_.data<double>(), traces_.data<double>() + block_count_, 0.0);
  if (energy == 0) OutlierDetector::flag_content(EnsembleContent::zeros, timing, reporter);
  if (!std::isfinite(energy)) OutlierDetector::flag_content(EnsembleContent::non_finite, timing, reporter);
  const auto duration = output_.provenance.get<double>(kClutterWindowDuration);
  return !timing.is_outlier && detector_.begin_ensemble(timing, duration, change_meter_.read());
}

void Svd::filter_with_known_ranks(Queue& queue, SvdJob::Args args, BufferTiming& timing, Reporter& reporter) {
  const std::vector<Ranks> ranks = limit_ranks(tissue_ranks_);
  args.ranks = ranks.data();
  plan_->run(queue, args);
  const bool needs_check = classify_ensemble(timing, reporter);
  enqueue_report(queue, ranks, timing, reporter);
  if (!needs_check) return;
  readback_.drain(reporter);
  detector_.check_motion(compute_mean_rank(ranks), timing, reporter);
}

void Svd::filter_with_new_ranks(Queue& queue, SvdJob::Args args, BufferTiming& timing, Reporter& reporter) {
  plan_->run(queue, args);
  const bool needs_check = classify_ensemble(timing, reporter);
  args.totals = nullptr;
  args.totals_ready = nullptr;
  RankProposal proposal;
  if (!timing.is_outlier) {
    const std::vector<double> energies = download_energies(queue, 0, block_count_);
    proposal = propose_ranks(queue, args, energies);
    if (needs_check) check_proposal(proposal, energies, timing, reporter);
  }
  if (!timing.is_outlier) {
    const float* previous_weights = args.weights;
    const bool needs_mask = proposal.ends_at_vessel && !args.weights && !full_plan_;
    if (needs_mask || args.weights != vessel_mask_.get_weights())
      proposal = mask_vessels(queue, args, proposal);
    history_.add(proposal);
    const std::vector<int> previous_ranks = std::exchange(
        tissue_ranks_, settings_.track ? proposal.ranks : history_.compute_frozen_ranks(tissue_ranks_));
    timing.rank_changed |= !settings_.track && !previous_ranks.empty() &&
                           (previous_ranks != tissue_ranks_ || previous_weights != args.weights);
  }
  const std::vector<Ranks> ranks = limit_ranks(tissue_ranks_);
  args.should_decompose = false;
  args.ranks = ranks.data();
  plan_->run(queue, args);
  enqueue_report(queue, ranks, timing, reporter);
}

// Tests for motion at a rank that motion bursts have not inflated: the median rank, or that of `proposal` if
// it is lower, as it is when most earlier ensembles were bursts.
void Svd::check_proposal(const RankProposal& proposal, std::span<const double> energies, BufferTiming& timing,
                         Reporter& reporter) {
  readback_.drain(reporter);
  detector_.set_spectrum(proposal.ensemble_index, compute_spectrum(energies));
  history_.add(proposal);
  const int rank = std::min(compute_mean_rank(limit_ranks(history_.compute_median_ranks())),
                            compute_mean_rank(limit_ranks(proposal.ranks)));
  history_.remove(proposal.ensemble_index);
  for (const int64_t index : detector_.check_motion(rank, timing, reporter)) {
    history_.remove(index);
    if (vessel_mask_.is_built_from(index)) vessel_mask_.clear();
  }
}

// Decomposes the ensemble again: with a mask built from it if the unmasked proposal ends at a vessel, and
// otherwise without a mask.
RankProposal Svd::mask_vessels(Queue& queue, SvdJob::Args& args, const RankProposal& proposal) {
  const auto decompose_again = [&] {
    args.weights = vessel_mask_.get_weights();
    plan_->run(queue, args);
    return propose_ranks(queue, args, download_energies(queue, 0, 1));
  };
  RankProposal unmasked_proposal = args.weights ? decompose_again() : proposal;
  if (!unmasked_proposal.ends_at_vessel) return unmasked_proposal;
  const Ranks ranks{unmasked_proposal.ranks[0], 0};
  SvdJob::Args filter_args = args;
  filter_args.should_decompose = false;
  filter_args.ranks = &ranks;
  plan_->run(queue, filter_args);
  vessel_mask_.build(queue, args.output, proposal.ensemble_index);
  if (!vessel_mask_.get_weights()) return unmasked_proposal;
  history_ = {};  // the previous proposals were computed without the mask
  return decompose_again();
}

std::vector<double> Svd::download_energies(Queue& queue, int64_t first_block, int64_t block_count) {
  std::vector<double> energies(block_count * frame_count_);
  queue.download(energies.data(), energies_.data<double>() + first_block * frame_count_,
                 energies.size() * sizeof(double));
  queue.synchronize();
  return energies;
}

// A block that contains one thin vessel has a spectrum as steep as that of tissue. A block cannot have more
// tissue components than the full image, so the rank of the full image is an upper limit.
RankProposal Svd::propose_ranks(Queue& queue, SvdJob::Args args, std::span<const double> energies) {
  RankProposal proposal{.ensemble_index = detector_.get_ensemble_index()};
  for (int64_t block = 0; block < block_count_; ++block) {
    const auto spectrum = energies.subspan(block * frame_count_, std::min(frame_count_, block_voxel_count_));
    const double fraction = settings_.tissue_energy;
    proposal.ranks.push_back(fraction > 0 ? find_energy_rank(spectrum, fraction) : find_knee(spectrum));
  }
  if (settings_.tissue_energy > 0) return proposal;

  auto full_energies = energies.first(std::min(frame_count_, voxel_count_)) | std::ranges::to<std::vector>();
  if (full_plan_) {
    args.energies += block_count_ * frame_count_;
    full_plan_->run(queue, args);
    full_energies = download_energies(queue, block_count_, 1);
  }
  const int knee = find_knee(full_energies);
  Plan<SvdJob>& plan = full_plan_ ? *full_plan_ : *plan_;
  const int max_rank = vessel_finder_->limit_rank(queue, plan, args, full_energies, knee);
  for (int& rank : proposal.ranks) rank = std::min(rank, max_rank);
  proposal.ends_at_vessel = max_rank < knee;
  return proposal;
}

// Returns the ranks to apply: `tissue_ranks`, limited so that one component remains, or
// `settings_.tissue_rank` if `tissue_ranks` is empty.
std::vector<Ranks> Svd::limit_ranks(const std::vector<int>& tissue_ranks) const {
  std::vector<Ranks> ranks(block_count_, {std::max(settings_.tissue_rank, 0), settings_.noise_rank});
  const int max_rank = static_cast<int>(frame_count_) - 1 - settings_.noise_rank;
  for (auto&& [block, rank] : std::views::zip(ranks, tissue_ranks)) block.tissue = std::min(rank, max_rank);
  return ranks;
}

// Returns the mean power of each component over all blocks.
std::vector<double> Svd::compute_spectrum(std::span<const double> energies) const {
  const auto value_count = static_cast<double>(block_count_ * block_voxel_count_ * frame_count_);
  std::vector<double> spectrum(frame_count_);
  for (int64_t i = 0; i < std::ssize(energies); ++i)
    spectrum[i % frame_count_] += std::max(energies[i], 0.0) / value_count;
  return spectrum;
}

void Svd::enqueue_report(Queue& queue, std::span<const Ranks> ranks, const BufferTiming& timing,
                         Reporter& reporter) {
  readback_.enqueue(queue, timing, reporter, [&](void* record) {
    auto* header = static_cast<RecordHeader*>(record);
    header->ensemble_index = timing.is_outlier ? -1 : detector_.get_ensemble_index();
    Ranks* ranks_end = std::ranges::copy(ranks, reinterpret_cast<Ranks*>(header + 1)).out;
    queue.download(ranks_end, energies_.data(), block_count_ * frame_count_ * sizeof(double));
  });
}

void Svd::post_report(const BufferTiming& timing, const void* record, Reporter& reporter) {
  const auto* header = static_cast<const RecordHeader*>(record);
  const std::span ranks(reinterpret_cast<const Ranks*>(header + 1), block_count_);
  const std::span energies(reinterpret_cast<const double*>(ranks.data() + block_count_),
                           block_count_ * frame_count_);
  detector_.set_spectrum(header->ensemble_index, compute_spectrum(energies));
  std::vector<double> singular_values;
  for (const double energy : energies) singular_values.push_back(energy < 0 ? 0 : std::sqrt(energy));
  std::vector<double> tissue_ranks;
  for (const Ranks& block : ranks) tissue_ranks.push_back(block.tissue);
  const auto max_rank = static_cast<int64_t>(std::ranges::max(tissue_ranks));
  const bool is_finite =
      std::ranges::all_of(singular_values, [](double value) { return std::isfinite(value); });
  non_finite_monitor_.update(!is_finite, timing, reporter);
  reporter.report("sonosvd", {{"sequence", timing.sequence},
                              {"time", timing.time},
                              {"tissue-rank", max_rank},
                              {"noise-rank", int64_t{ranks[0].noise}},
                              {"block-ranks", std::move(tissue_ranks)},
                              {"singular-values", std::move(singular_values)}});
}

void Svd::reset() {
  detector_ = {};
  restart_warm_up();
}

}  // namespace sono
