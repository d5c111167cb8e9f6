// Delay-and-sum on the CPU. One thread sums each tile in a fixed order, so results are deterministic.
//
// Each record has one tap per voxel of a tile. With few frames, computing the taps costs as much as the sums,
// so the plan caches them if they fit. Cached and recomputed taps give bit-identical output.
#include "core/stages/reorder/cpu.hpp"

#include <algorithm>
#include <bit>
#include <mutex>
#include <numeric>

#include "core/base/parallel.hpp"
#include "core/stages/das/cpu_sums.hpp"

namespace sono {
namespace {

// Above these limits caching gains little: the geometry is a small fraction of the work for many frames, and
// many transmits reuse the same receive paths.
constexpr int kMaxCachedFrameCount = 128, kMaxCachedTransmitCount = 2;
// A process-wide limit, because a stage may have one plan per transmit.
constexpr int64_t kMaxCachedRecordCount = (256 << 20) / sizeof(Taps);
std::atomic<int64_t> cached_record_count;

template <class Body>
void for_each_tile(const TiledDas& das, const Body& body) {
  parallel_for(das.get_tile_count(), 1, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) body(index);
  });
}

// The taps of all tiles, stored contiguously in tile order.
class TapCache {
 public:
  // Returns null if the taps exceed the remaining cache capacity or 1/8 of the free memory.
  static std::unique_ptr<TapCache> try_create(Device& device, const TiledDas& das) {
    static std::mutex mutex;  // prevents two plans from reserving the same capacity
    const std::scoped_lock lock(mutex);
    const int64_t capacity = std::min<int64_t>(kMaxCachedRecordCount - cached_record_count,
                                               device.get_free_bytes() / 8 / sizeof(Taps));
    if (das.get_tile_count() > capacity) return nullptr;
    std::vector<int64_t> offsets(das.get_tile_count() + 1);
    std::atomic<int64_t> record_count = 0;
    for_each_tile(das, [&](int64_t index) {
      if (record_count > capacity) return;
      Taps taps;
      trace_tile(das, index, &taps, [&] {
        ++offsets[index + 1];
        return &taps;
      });
      record_count += offsets[index + 1];
    });
    if (record_count > capacity) return nullptr;
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    return std::make_unique<TapCache>(device, das, std::move(offsets));
  }

  TapCache(Device& device, const TiledDas& das, std::vector<int64_t> offsets)
      : offsets_(std::move(offsets)), memory_(device.allocate(offsets_.back() * sizeof(Taps))) {
    cached_record_count += offsets_.back();
    for_each_tile(das, [&](int64_t index) {
      Taps taps, *destination = memory_.data<Taps>() + offsets_[index];
      trace_tile(das, index, &taps, [&] {
        *destination++ = taps;
        return &taps;
      });
    });
  }
  ~TapCache() { cached_record_count -= offsets_.back(); }

  void accumulate(int64_t tile, TileSums& sums) const {
    const std::span<const Taps> taps(memory_.data<Taps>(), offsets_.back());
    for (size_t i = offsets_[tile], end = offsets_[tile + 1]; i < end; i += sums.get_batch_size()) {
      const size_t batch_size = std::min(sums.get_batch_size(), end - i);
      sums.add(taps.subspan(i, batch_size), taps.subspan(i + batch_size));
    }
  }

 private:
  std::vector<int64_t> offsets_;  // [tile]: index of its first Taps; the last entry is the total count
  Memory memory_;
};

// Computes the taps one batch ahead of the sums, so that TileSums::add() can prefetch the next batch.
void trace_and_accumulate(const TiledDas& das, int64_t index, TileSums& sums) {
  Taps batches[2][kBatchSize];
  std::span<Taps> pending_batch, open_batch(batches[0], 0);
  const auto advance_batch = [&] {
    if (!pending_batch.empty()) sums.add(pending_batch, open_batch);
    pending_batch = open_batch;
    open_batch = {batches[open_batch.data() == batches[0] ? 1 : 0], 0};
  };
  const auto get_next_slot = [&] {
    open_batch = {open_batch.data(), open_batch.size() + 1};
    if (open_batch.size() == sums.get_batch_size()) advance_batch();
    return open_batch.data() + open_batch.size();
  };
  trace_tile(das, index, batches[0], std::cref(get_next_slot));
  advance_batch();
  advance_batch();
}

// Sets job.layout to what the kernel reads: fp32, in one block or in blocks of kMaxBlockFrameCount frames.
DasJob convert_job_layout(DasJob job) {
  job.layout.storage = Storage::fp32;
  job.layout.has_remainder = false;
  job.layout.frames_per_block =
      std::min(static_cast<int>(std::bit_ceil<unsigned>(job.layout.frame_count)), kMaxBlockFrameCount);
  return job;
}

class DasPlan final : public Plan<DasJob> {
 public:
  DasPlan(Device& device, const DasJob& job) : input_layout_(job.layout), das_(convert_job_layout(job)) {
    const ReorderedLayout& layout = das_.get_job().layout;
    if (input_layout_.storage != layout.storage || input_layout_.frames_per_block != layout.frames_per_block)
      fp32_input_ = device.allocate(layout.bytes());
    if (job.kernel != DasKernel::direct && layout.frame_count <= kMaxCachedFrameCount &&
        layout.transmit_count <= kMaxCachedTransmitCount)
      tap_cache_ = TapCache::try_create(device, das_);
  }

  void run(Queue& /*queue*/, const TransformArgs& args) override {
    const ReorderedLayout& layout = das_.get_job().layout;
    if (fp32_input_.data()) convert_reordered(input_layout_, args.input, layout, fp32_input_.data());
    const TransformArgs fp32_args{fp32_input_.data() ? fp32_input_.data() : args.input, args.output};
    for_each_tile(das_, [&](int64_t index) {
      for (int frame = 0; frame < layout.frame_count; frame += kFramesPerPass) {
        TileSums sums(das_, fp32_args, index, frame);
        tap_cache_ ? tap_cache_->accumulate(index, sums) : trace_and_accumulate(das_, index, sums);
        sums.write();
      }
    });
  }

 private:
  ReorderedLayout input_layout_;
  TiledDas das_;
  Memory fp32_input_;
  std::unique_ptr<TapCache> tap_cache_;
};

const bool is_registered = get_cpu_registry().add<DasJob, DasPlan>();

}  // namespace
}  // namespace sono
