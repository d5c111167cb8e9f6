// Chooses the tissue rank of an SVD filter from the spectra of its ensembles. Host code.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

namespace sono {

struct RankPolicy {
  static constexpr int kAutomatic = -1;

  int tissue_rank = kAutomatic;
  int noise_rank = 0;
  double tissue_energy = 0;  // 0: use find_knee()
  int warm_up = 8;
  bool track = false;

  bool is_automatic() const { return tissue_rank == kAutomatic; }
  bool operator==(const RankPolicy&) const = default;
};

// `energies` are the squared singular values, strongest first.
int find_knee(std::span<const double> energies);
// Returns the smallest number of components that contain `fraction` of the total energy.
int find_energy_rank(std::span<const double> energies, double fraction);

// The tissue ranks estimated from one ensemble.
struct RankProposal {
  int64_t ensemble_index = 0;
  std::vector<int> ranks;       // [block]
  bool ends_at_vessel = false;  // the next component belongs to a vessel, so a higher rank would remove blood
};

// The proposals of the warm-up, from which the frozen ranks are computed.
class RankHistory {
 public:
  void add(RankProposal proposal);
  void remove(int64_t ensemble_index);
  int64_t get_count() const { return proposal_count_; }

  // Both functions need at least one proposal and return one rank per block. `current_ranks` may be empty.
  std::vector<int> compute_frozen_ranks(const std::vector<int>& current_ranks) const;
  std::vector<int> compute_median_ranks() const;

 private:
  std::vector<int> get_sorted_ranks(size_t block) const;

  std::deque<RankProposal> proposals_;  // the most recent kMaxProposalCount
  int64_t proposal_count_ = 0;
};

}  // namespace sono
