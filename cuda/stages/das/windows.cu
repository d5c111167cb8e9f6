#include <algorithm>
#include <utility>

#include "cuda/stages/das/windows.cuh"

namespace sono::cuda {
namespace {

constexpr int kThreadCount = 128;

// Each entry is the minimum (x) and maximum (y) delay over the voxels of a tile that have nonzero weight.
// x > y if there is no such voxel.
struct BoundTables {
  float2* delays;  // [tile][transmit_count + 1], in the order of the tile's waves
  float2* ranges;  // [tile][element]
  bool is_exact;   // bound each voxel's total delay, which is tighter but slower than adding two bounds
};

__device__ void extend_bounds(float2& bounds, Path path) {
  if (path.weight != 0) bounds = {fminf(bounds.x, path.delay), fmaxf(bounds.y, path.delay)};
}

// One block per tile, and one thread per element.
__global__ void compute_range_bounds(Geometry geometry, BoundTables bounds) {
  extern __shared__ Voxel voxels[];
  for (int i = threadIdx.x; i < geometry.tile_size; i += kThreadCount)
    voxels[i] = geometry.voxels[int64_t{blockIdx.x} * geometry.tile_size + i];
  __syncthreads();
  for (int element = threadIdx.x; element < geometry.receiver_count; element += kThreadCount) {
    const Receiver receiver = geometry.receivers[element];
    float2 range{INFINITY, -INFINITY};
    for (int i = 0; i < geometry.tile_size; ++i)
      extend_bounds(range, geometry.get_rx_path(receiver, voxels[i].position));
    bounds.ranges[int64_t{blockIdx.x} * geometry.receiver_count + element] = range;
  }
}

// The voxel positions and transmit delays of one tile and wave. Each warp has one instance.
struct Arrivals {
  float4 voxels[kWgmmaTileSize];  // position and delay; the delay is NaN if the weight is 0

  __device__ void load(const Geometry& geometry, int64_t tile, int transmit) {
    __syncwarp();
    for (int i = threadIdx.x % 32; i < geometry.tile_size; i += 32) {
      const Voxel voxel = geometry.voxels[tile * geometry.tile_size + i];
      const Path path = geometry.get_tx_path(transmit, voxel);
      voxels[i] = {voxel.position.x, voxel.position.y, voxel.position.z, path.weight != 0 ? path.delay : NAN};
    }
    __syncwarp();
  }
  __device__ float2 compute_bounds(const Geometry& geometry, const Receiver receiver) const {
    float2 delay_bounds{INFINITY, -INFINITY};
    for (int i = 0; i < geometry.tile_size; ++i) {
      const float4 voxel = voxels[i];
      const Path rx = geometry.get_rx_path(receiver, {voxel.x, voxel.y, voxel.z});
      extend_bounds(delay_bounds, {rx.delay + voxel.w, rx.weight});
    }
    return delay_bounds;
  }
};

// The numbers of paired and unpaired windows of one tile and wave.
struct WindowCounts {
  int paired_count = 0, unpaired_count = 0;
};

// One warp calls visit(slot, window) for each window of one tile and wave. The slots of paired windows ascend
// from 0, and those of unpaired windows descend from -1.
template <class Visit>
__device__ WindowCounts enumerate_windows(const Geometry& geometry, const BoundTables& bounds, int64_t tile,
                                          int transmit, float2 tx_bounds, Visit visit) {
  __shared__ Arrivals warp_arrivals[kThreadCount / 32];
  const int lane = threadIdx.x % 32;
  if (bounds.is_exact) warp_arrivals[threadIdx.x / 32].load(geometry, tile, transmit);
  const float2* ranges = bounds.ranges + tile * geometry.receiver_count;
  const auto get_rank = [lane](unsigned lane_mask) { return __popc(lane_mask & ((1U << lane) - 1)); };
  WindowCounts counts;
  for (int channel = lane; channel - lane < geometry.layout.channel_count; channel += 32) {
    const int element =
        channel < geometry.layout.channel_count ? geometry.get_element(transmit, channel) : -1;
    const float2 range = element >= 0 ? ranges[element] : float2{INFINITY, -INFINITY};
    float2 delay_bounds{tx_bounds.x + range.x, tx_bounds.y + range.y};
    if (bounds.is_exact && range.x <= range.y)
      delay_bounds = warp_arrivals[threadIdx.x / 32].compute_bounds(geometry, geometry.receivers[element]);
    const SampleRange samples(delay_bounds.x, delay_bounds.y, geometry.layout.sample_count);
    int first_sample = samples.first;
    const auto emit_window = [&](int slot) {
      visit(slot, Window{static_cast<uint16_t>(channel), static_cast<uint16_t>(first_sample)});
      first_sample += kWindowSize;
    };
    while (const unsigned pair_mask = __ballot_sync(kAllLanes, first_sample + kWindowSize <= samples.last)) {
      if (pair_mask >> lane & 1)
        for (int i = 0; i < 2; ++i) emit_window(counts.paired_count + 2 * get_rank(pair_mask) + i);
      counts.paired_count += 2 * __popc(pair_mask);
    }
    const unsigned unpaired_mask = __ballot_sync(kAllLanes, first_sample <= samples.last);
    if (unpaired_mask >> lane & 1) emit_window(-1 - counts.unpaired_count - get_rank(unpaired_mask));
    counts.unpaired_count += __popc(unpaired_mask);
  }
  return counts;
}

// One warp per tile. TileWave::first_stage is relative to the tile until OffsetStages has run.
__global__ void find_waves(Geometry geometry, BoundTables bounds, TileWave* waves, int64_t* stage_counts) {
  const int64_t tile = thread_index() / 32, wave_offset = tile * (geometry.layout.transmit_count + 1);
  const int lane = threadIdx.x % 32;
  if (tile >= geometry.tile_count) return;
  int wave_count = 0;
  uint32_t tile_stage_count = 0;
  for (int transmit = 0; transmit < geometry.layout.transmit_count; ++transmit) {
    float2 tx_bounds{INFINITY, -INFINITY};
    for (int i = lane; i < geometry.tile_size; i += 32)
      extend_bounds(tx_bounds,
                    geometry.get_tx_path(transmit, geometry.voxels[tile * geometry.tile_size + i]));
    tx_bounds = {-warp_max(-tx_bounds.x), warp_max(tx_bounds.y)};
    if (tx_bounds.x > tx_bounds.y) continue;
    const WindowCounts counts =
        enumerate_windows(geometry, bounds, tile, transmit, tx_bounds, [](int, Window) {});
    const int stage_count = ceil_div(counts.paired_count + counts.unpaired_count, kWindowsPerStage);
    if (stage_count == 0) continue;
    if (lane == 0) {
      waves[wave_offset + wave_count] = {transmit, stage_count,
                                         ceil_div(counts.unpaired_count, kWindowsPerStage), tile_stage_count};
      bounds.delays[wave_offset + wave_count] = tx_bounds;
    }
    ++wave_count;
    tile_stage_count += stage_count;
  }
  for (int i = wave_count + lane; i <= geometry.layout.transmit_count; i += 32)
    waves[wave_offset + i] = {-1, 0, 0, 0};
  if (lane == 0) stage_counts[tile] = tile_stage_count;
}

struct OffsetStages {
  TileWave* waves;
  const int64_t* stage_offsets;
  int waves_per_tile;
  __device__ void operator()(int64_t i) const { waves[i].first_stage += stage_offsets[i / waves_per_tile]; }
};

// One warp per tile and wave.
__global__ void list_windows(Geometry geometry, BoundTables bounds, Slab slab, StageWindows* stages) {
  const int64_t waves_per_tile = geometry.layout.transmit_count + 1;
  const int64_t index = slab.first_tile * waves_per_tile + thread_index() / 32;
  const int64_t tile = index / waves_per_tile;
  if (tile >= slab.first_tile + slab.tile_count) return;
  const TileWave wave = slab.waves[index];
  if (wave.transmit < 0) return;
  int channel = 0;  // padding windows read an active channel, because an unused one may contain NaN
  const auto store_window = [&](int slot, Window window) {
    if (slot < 0) slot += wave.stage_count * kWindowsPerStage;
    stages[wave.first_stage + slot / kWindowsPerStage]
        .windows[slot / kProductCount % kWindowsPerProduct][slot % kProductCount] = window;
    channel = window.channel;
  };
  const WindowCounts counts =
      enumerate_windows(geometry, bounds, tile, wave.transmit, bounds.delays[index], store_window);
  const auto active_channel = static_cast<uint16_t>(warp_max(channel));
  if (const int slot = counts.paired_count + threadIdx.x % 32;
      slot + counts.unpaired_count < wave.stage_count * kWindowsPerStage)
    store_window(slot, {active_channel, Window::kPadding});
}

size_t get_memory_limit(int64_t voxel_count, const ReorderedLayout& layout) {
  return std::max<size_t>(1 << 30, sizeof(Complex) * voxel_count * layout.frame_count);
}

// Returns the size of all tables except the window list, including the voxel table of GeometryTables.
size_t get_table_bytes(int64_t tile_count, int tile_size, int transmit_count, size_t element_count) {
  return tile_count * ((sizeof(TileWave) + sizeof(float2)) * (transmit_count + 1) +
                       sizeof(float2) * (element_count + 1) + sizeof(Voxel) * tile_size);
}

}  // namespace

bool WindowPlan::fits_in_memory(const DasJob& job, const Tiling& tiling) {
  return get_table_bytes(tiling.tile_count, tiling.get_size(), job.layout.transmit_count,
                         job.receivers.size()) <=
         get_memory_limit(job.grid.get_voxel_count(), job.layout) / 8 * 7;
}

WindowPlan::WindowPlan(Device& device, const Geometry& geometry, double mean_window_count)
    : geometry_(geometry),
      delays_(device.allocate(sizeof(float2) * geometry.tile_count * (geometry.layout.transmit_count + 1))),
      ranges_(device.allocate(sizeof(float2) * geometry.tile_count * geometry.receiver_count)),
      waves_(device.allocate(sizeof(TileWave) * geometry.tile_count * (geometry.layout.transmit_count + 1))) {
  const size_t max_bytes = get_memory_limit(geometry.tables.voxel_count, geometry.layout);
  const size_t table_bytes = get_table_bytes(geometry.tile_count, geometry.tile_size,
                                             geometry.layout.transmit_count, geometry.receiver_count);
  const auto stage_capacity =
      static_cast<int64_t>((max_bytes - std::min(table_bytes, max_bytes / 8 * 7)) / sizeof(StageWindows));
  // Exact bounds take tens of milliseconds, so they are used only if the list is likely to be built once.
  const double record_count = static_cast<double>(geometry.tile_count) * geometry.layout.transmit_count *
                              geometry.layout.channel_count;
  is_exact_ = record_count * geometry.tile_size < 1e10 &&
              2 * record_count * mean_window_count < static_cast<double>(stage_capacity * kWindowsPerStage);

  const BoundTables bounds{delays_.data<float2>(), ranges_.data<float2>(), is_exact_};
  std::vector<int64_t> stage_offsets(geometry.tile_count);
  const Memory device_stage_counts = device.allocate(sizeof(int64_t) * geometry.tile_count);
  const auto queue = device.make_queue();
  launch(*queue, compute_range_bounds,
         {blocks_for(geometry.tile_count, 1), kThreadCount, sizeof(Voxel) * geometry.tile_size}, geometry,
         bounds);
  launch(*queue, find_waves, {blocks_for(geometry.tile_count, kThreadCount / 32), kThreadCount}, geometry,
         bounds, waves_.data<TileWave>(), device_stage_counts.data<int64_t>());
  queue->download(stage_offsets.data(), device_stage_counts.data(), device_stage_counts.bytes());
  queue->synchronize();

  int64_t slab_stage_count = 0, max_stage_count = 0;
  for (unsigned tile = 0; tile < geometry.tile_count; ++tile) {
    if (tile == 0 || slab_stage_count + stage_offsets[tile] > stage_capacity) {
      slabs_.push_back({waves_.data<TileWave>(), nullptr, tile, 0});
      slab_stage_count = 0;
    }
    slab_stage_count += std::exchange(stage_offsets[tile], slab_stage_count);
    ++slabs_.back().tile_count;
    max_stage_count = std::max(max_stage_count, slab_stage_count);
  }
  stages_ = device.allocate(sizeof(StageWindows) * max_stage_count);
  for (Slab& slab : slabs_) slab.stages = stages_.data<StageWindows>();

  queue->upload(device_stage_counts.data(), stage_offsets.data(), device_stage_counts.bytes());
  for_each(*queue, geometry.tile_count * (geometry.layout.transmit_count + 1),
           OffsetStages{waves_.data<TileWave>(), device_stage_counts.data<int64_t>(),
                        geometry.layout.transmit_count + 1});
  if (slabs_.size() == 1) build_list(*queue, slabs_[0]);
  queue->synchronize();
}

void WindowPlan::build_list(Queue& queue, const Slab& slab) {
  launch(queue, list_windows,
         {blocks_for(int64_t{slab.tile_count} * (geometry_.layout.transmit_count + 1), kThreadCount / 32),
          kThreadCount},
         geometry_, BoundTables{delays_.data<float2>(), ranges_.data<float2>(), is_exact_}, slab,
         stages_.data<StageWindows>());
}

void WindowPlan::for_each_slab(Queue& queue, const std::function<void(const Slab&)>& callback) {
  for (const Slab& slab : slabs_) {
    if (slabs_.size() > 1) build_list(queue, slab);
    callback(slab);
  }
}

}  // namespace sono::cuda
