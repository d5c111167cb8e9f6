// The SVD clutter filter.
#pragma once

#include "core/stages/common/non_finite_monitor.hpp"
#include "core/stages/common/outlier_detector.hpp"
#include "core/stages/common/underflow_check.hpp"
#include "core/stages/svd/blocks.hpp"
#include "core/stages/svd/rank.hpp"
#include "core/stages/svd/vessels.hpp"

namespace sono {

// Once the ranks are frozen, the host waits only for the covariance of an ensemble, which usually suffices to
// set `is_outlier`. It waits for the spectrum during the warm-up, and after an increase in tissue motion.
class Svd final : public Stage {
 public:
  static constexpr int kMaxFrameCount = 4096;

  struct Settings : RankPolicy, BlockPartition {
    GramRoute route = GramRoute::automatic;
  };

  Svd(Device& device, const Stream& input, const Settings& settings);
  bool reconfigure(const Stream& input, const Settings& settings);
  void process(Queue& queue, StageInputs inputs, StageContext& context) override;
  void reset() override;
  bool can_skip_input() const override { return !is_warming_up(); }

 private:
  // The start of a readback record, written by the host. The ranks and energies of each block follow.
  struct RecordHeader {
    int64_t ensemble_index;  // in `detector_`; -1 for an ensemble that was already flagged as an outlier
  };

  void update_output(const Stream& input);
  bool is_warming_up() const;
  void filter_with_known_ranks(Queue& queue, SvdJob::Args args, BufferTiming& timing, Reporter& reporter);
  void filter_with_new_ranks(Queue& queue, SvdJob::Args args, BufferTiming& timing, Reporter& reporter);
  void check_proposal(const RankProposal& proposal, std::span<const double> energies, BufferTiming& timing,
                      Reporter& reporter);
  RankProposal mask_vessels(Queue& queue, SvdJob::Args& args, const RankProposal& proposal);
  void prepare_vessel_finder(const Settings& settings);
  void restart_warm_up();
  bool classify_ensemble(BufferTiming& timing, Reporter& reporter);
  std::vector<double> download_energies(Queue& queue, int64_t first_block, int64_t block_count);
  RankProposal propose_ranks(Queue& queue, SvdJob::Args args, std::span<const double> energies);
  std::vector<Ranks> limit_ranks(const std::vector<int>& tissue_ranks) const;
  std::vector<double> compute_spectrum(std::span<const double> energies) const;
  void enqueue_report(Queue& queue, std::span<const Ranks> ranks, const BufferTiming& timing,
                      Reporter& reporter);
  void post_report(const BufferTiming& timing, const void* record, Reporter& reporter);

  Device& device_;
  Settings settings_;
  int64_t block_count_, frame_count_, voxel_count_, block_voxel_count_;
  PlanPtr<SvdJob> plan_;
  PlanPtr<SvdJob> full_plan_;  // decomposes the full image to limit the block ranks; null with one block
  Memory energies_;            // [block][frame], followed by the energies from `full_plan_`
  Memory traces_;              // [block]: total energy, in host memory
  std::unique_ptr<Event> totals_ready_;
  ChangeMeter change_meter_;
  std::unique_ptr<VesselFinder> vessel_finder_;  // null until tissue_rank is first automatic
  VesselMask vessel_mask_;
  OutlierDetector detector_;
  RankHistory history_;
  std::vector<int> tissue_ranks_;  // [block]: the automatic ranks; empty before the first proposal
  NonFiniteMonitor non_finite_monitor_;
  Readback& readback_;
  UnderflowCheck underflow_check_;
};

}  // namespace sono
