#include "core/stages/svd/rank.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace sono {
namespace {

constexpr double kRoundingFloor = 1e-14;  // fp32 rounding noise, relative to the largest energy
constexpr size_t kEarlyProposalCount = 3;
constexpr size_t kMaxProposalCount = 256;

// Returns the first index after which the spectrum stays above a falling line for 2 + n / 32 of n components.
// A later index with that property would be the start of the noise floor. Per component, the line falls by
// `slope` dB, or by `fraction` of the spectrum's mean slope so far if that is greater.
int find_plateau_start(std::span<const double> energies, double slope, double fraction) {
  const auto component_count = static_cast<int>(energies.size());
  const double min_step = std::pow(10.0, -slope / 10);
  int plateau_start = 0;
  double threshold = INFINITY;
  double step = 1;
  for (int k = 1; k <= plateau_start + 2 + component_count / 32 && 2 * k <= component_count &&
                  threshold > kRoundingFloor * energies[0];
       ++k) {
    threshold *= step;
    if (energies[k] >= threshold) continue;
    plateau_start = k;
    threshold = energies[k];
    step = fraction > 0 && threshold > 0 ? std::min(min_step, std::pow(threshold / energies[0], fraction / k))
                                         : min_step;
  }
  return plateau_start;
}

}  // namespace

// The spectrum of tissue falls steeply, and that of blood slowly. A coarse rank gives an estimate of blood's
// slope; the knee is where the spectrum is no longer steeper than that slope plus a margin.
int find_knee(std::span<const double> energies) {
  constexpr double kCoarseSlope = 48;  // dB over the full spectrum
  constexpr double kSlopeMargin = 16;
  // In a small image the spectrum of blood also falls steeply, but much less so than that of tissue.
  constexpr double kSlopeFraction = 0.15;
  const auto component_count = static_cast<int>(energies.size());
  if (component_count < 6) return 1;
  const int coarse_rank = find_plateau_start(energies, kCoarseSlope / component_count, kSlopeFraction);
  const int span = component_count < 16 ? 2 : component_count / 8;
  if (energies[coarse_rank + span] <= kRoundingFloor * energies[0]) return coarse_rank;
  const double blood_slope = 10 * std::log10(energies[coarse_rank] / energies[coarse_rank + span]) / span;
  return find_plateau_start(energies, blood_slope + kSlopeMargin / component_count, 0);
}

int find_energy_rank(std::span<const double> energies, double fraction) {
  const double total_energy = std::accumulate(energies.begin(), energies.end(), 0.0);
  double energy_sum = 0;
  int rank = 0;
  while (rank < std::ssize(energies) && energy_sum < fraction * total_energy) energy_sum += energies[rank++];
  return rank;
}

void RankHistory::add(RankProposal proposal) {
  proposals_.push_back(std::move(proposal));
  if (proposals_.size() > kMaxProposalCount) proposals_.pop_front();
  ++proposal_count_;
}

void RankHistory::remove(int64_t ensemble_index) {
  const auto has_index = [&](const auto& proposal) { return proposal.ensemble_index == ensemble_index; };
  proposal_count_ -= static_cast<int64_t>(std::erase_if(proposals_, has_index));
}

std::vector<int> RankHistory::get_sorted_ranks(size_t block) const {
  std::vector<int> ranks(proposals_.size());
  std::ranges::transform(proposals_, ranks.begin(), [&](auto& proposal) { return proposal.ranks[block]; });
  std::ranges::sort(ranks);
  return ranks;
}

std::vector<int> RankHistory::compute_median_ranks() const {
  std::vector<int> medians(proposals_[0].ranks.size());
  for (size_t block = 0; block < medians.size(); ++block)
    medians[block] = get_sorted_ranks(block)[(proposals_.size() - 1) / 2];
  return medians;
}

// A rank that is too low leaves tissue that dominates the image, whereas one that is too high removes little
// blood, so the result is the highest proposal near the median. If most proposals end at a vessel, each
// additional component removes a large fraction of that vessel, so the result is the median. In that case a
// change of 1 after kEarlyProposalCount proposals is ignored, because it would shorten the activation
// baseline.
std::vector<int> RankHistory::compute_frozen_ranks(const std::vector<int>& current_ranks) const {
  const bool ends_at_vessel =
      2 * std::ranges::count(proposals_, true, &RankProposal::ends_at_vessel) >= std::ssize(proposals_);
  std::vector<int> frozen_ranks;
  for (size_t block = 0; block < proposals_[0].ranks.size(); ++block) {
    const std::vector<int> ranks = get_sorted_ranks(block);
    const int median = ranks[ranks.size() / 2];
    const int max_rank = *std::prev(std::ranges::upper_bound(ranks, median + std::max(1, median / 4)));
    const bool keeps_current = !current_ranks.empty() && std::abs(current_ranks[block] - median) <= 1 &&
                               ranks.size() > kEarlyProposalCount;
    frozen_ranks.push_back(!ends_at_vessel ? max_rank
                           : keeps_current ? current_ranks[block]
                                           : ranks[(ranks.size() - 1) / 2]);
  }
  return frozen_ranks;
}

}  // namespace sono
