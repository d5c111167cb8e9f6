#include "core/stages/svd/blocks.hpp"

#include <algorithm>
#include <array>
#include <ranges>

#include "core/base/error.hpp"

namespace sono {
namespace {

int compute_block_length(int64_t axis_size, int block_count, double overlap) {
  const double axis_length_in_blocks = 1 + (block_count - 1) * (1 - overlap);
  return static_cast<int>(std::ceil(static_cast<double>(axis_size) / axis_length_in_blocks));
}

// The blocks along one axis. Their weights are Hann windows, normalized to sum to 1 at every voxel.
class AxisPartition {
 public:
  AxisPartition(Device& device, const Stream& input, const char* axis, int block_count, double overlap)
      : axis_size_(input.size(axis)),
        block_count_(block_count),
        length_(compute_block_length(axis_size_, block_count, overlap)) {
    if (block_count > axis_size_)
      fail(Fault::settings, "blocks-", axis, "=", block_count, " exceeds the axis size; use 1 to ",
           axis_size_);
    const auto get_hann = [&](int index) { return std::pow(std::sin(kPi * (index + 0.5) / length_), 2); };
    std::vector<double> weight_sums(axis_size_);
    for (int block = 0; block < block_count; ++block)
      for (int i = 0; i < length_; ++i) weight_sums[get_block_start(block) + i] += get_hann(i);
    std::vector<float> weights;
    for (int block = 0; block < block_count; ++block)
      for (int i = 0; i < length_; ++i)
        weights.push_back(static_cast<float>(get_hann(i) / weight_sums[get_block_start(block) + i]));
    weights_ = device.upload_table(weights);
  }

  int get_block_count() const { return block_count_; }
  BlockJob::BlockExtent get_extent(int block) const {
    return {axis_size_, get_block_start(block), length_, weights_.data<float>() + int64_t{block} * length_};
  }

 private:
  int get_block_start(int block) const {
    return static_cast<int>((axis_size_ - length_) * block / std::max(block_count_ - 1, 1));
  }

  int64_t axis_size_;
  int block_count_, length_;
  Memory weights_;
};

// One block's eigensolver occupies a small part of a GPU, so blocks are distributed round-robin over several
// queues. They are blended in order on the caller's queue, which makes the sums deterministic.
class BlockedPlan final : public Plan<SvdJob> {
 public:
  BlockedPlan(Device& device, const Stream& input, const BlockPartition& partition, GramRoute route)
      : partitions_{AxisPartition(device, input, "x", partition.blocks_x, partition.block_overlap),
                    AxisPartition(device, input, "y", partition.blocks_y, partition.block_overlap),
                    AxisPartition(device, input, "z", partition.blocks_z, partition.block_overlap)},
        block_count_(static_cast<int>(partition.get_block_count())),
        frame_count_(static_cast<int>(input.size("frame"))),
        ensemble_bytes_(input.bytes()) {
    const int64_t voxel_count = count_block_voxels(input, partition);
    if (voxel_count < frame_count_)
      fail(Fault::settings, "a block has ", voxel_count, " voxels, fewer than the ", frame_count_,
           " frames, so tissue cannot be separated from blood; use fewer blocks or more block-overlap");
    copy_plan_ = device.make_plan(BlockJob{voxel_count, frame_count_});
    const size_t block_bytes = voxel_count * frame_count_ * sizeof(Complex);
    const size_t max_worker_count = device.is_gpu() ? std::min<size_t>(kMaxWorkerCount, block_count_) : 1;
    workers_.resize(std::clamp<size_t>(kMaxScratchBytes / (2 * block_bytes), 1, max_worker_count));
    for (Worker& worker : workers_)
      worker = {device.allocate(block_bytes),
                device.allocate(block_bytes),
                device.make_plan(SvdJob{voxel_count, frame_count_, route}),
                device.make_event(),
                device.make_event(),
                device.make_queue()};
  }

  void run(Queue& queue, const SvdJob::Args& args) override {
    if (args.ranks) queue.fill_zero(args.output, ensemble_bytes_);
    for (Worker& worker : workers_) queue.record(*worker.idle_event);
    for (int block = 0; block < block_count_; ++block) {
      Worker& worker = workers_[block % workers_.size()];
      auto *input = worker.input.data<Complex>(), *output = worker.output.data<Complex>();
      worker.queue->await(*worker.idle_event);
      copy_plan_->run(*worker.queue, make_copy_args(block, args.input, input, false));
      // A worker retains only the decomposition of its last block, so `should_decompose` is always true.
      worker.plan->run(*worker.queue, {.input = input,
                                       .output = output,
                                       .energies = args.energies + int64_t{block} * frame_count_,
                                       .totals = args.totals ? args.totals + block : nullptr,
                                       .ranks = args.ranks ? args.ranks + block : nullptr});
      worker.queue->record(*worker.done_event);
      queue.await(*worker.done_event);
      if (args.ranks) copy_plan_->run(queue, make_copy_args(block, output, args.output, true));
      queue.record(*worker.idle_event);
    }
    if (args.totals_ready) queue.record(*args.totals_ready);
  }

 private:
  static constexpr size_t kMaxWorkerCount = 8, kMaxScratchBytes = size_t{1} << 30;

  struct Worker {
    Memory input, output;
    PlanPtr<SvdJob> plan;
    std::unique_ptr<Event> idle_event, done_event;
    std::unique_ptr<Queue> queue;  // declared last, so that its work completes before the rest is freed
  };

  BlockJob::Args make_copy_args(int block, const Complex* source, Complex* destination, bool is_blend) const {
    BlockJob::Args args{source, destination, is_blend};
    for (auto&& [partition, extent] : std::views::zip(partitions_, args.extents)) {
      extent = partition.get_extent(block % partition.get_block_count());
      block /= partition.get_block_count();
    }
    return args;
  }

  std::array<AxisPartition, 3> partitions_;
  int block_count_, frame_count_;
  size_t ensemble_bytes_;
  PlanPtr<BlockJob> copy_plan_;
  std::vector<Worker> workers_;
};

}  // namespace

int64_t count_block_voxels(const Stream& input, const BlockPartition& partition) {
  const auto [x, y, z, overlap] = partition;
  int64_t voxel_count = input.values() / input.size("frame");
  for (const auto& [axis, block_count] : {std::pair{"x", x}, {"y", y}, {"z", z}})
    voxel_count =
        voxel_count / input.size(axis) * compute_block_length(input.size(axis), block_count, overlap);
  return voxel_count;
}

PlanPtr<SvdJob> plan_blocks(Device& device, const Stream& input, const BlockPartition& partition,
                            GramRoute route) {
  if (partition.get_block_count() > 1) return std::make_unique<BlockedPlan>(device, input, partition, route);
  const int64_t frame_count = input.size("frame");
  return device.make_plan(SvdJob{input.values() / frame_count, static_cast<int>(frame_count), route});
}

}  // namespace sono
