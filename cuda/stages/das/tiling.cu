#include <algorithm>
#include <random>

#include "core/base/parallel.hpp"
#include "cuda/stages/das/tiling.cuh"

namespace sono::cuda {
namespace {

struct DelayBounds {
  float low = INFINITY, high = -INFINITY;
  void include(Path path) {
    if (path.weight == 0) return;
    low = std::min(low, path.delay);
    high = std::max(high, path.delay);
  }
};

// Returns a subsample of the tile that contains `voxel`, including its corners. For GridShape::points, which
// has no spatial order, returns all voxels of the tile.
std::vector<int64_t> sample_tile_voxels(const Grid& grid, const Tiling& tiling, int64_t voxel) {
  const auto sample_axis = [&](int64_t index, int tile_length, int64_t axis_length) {
    const int64_t origin = index / tile_length * tile_length,
                  span = std::min(origin + tile_length, axis_length) - 1 - origin;
    const int64_t step_count = grid.shape == GridShape::points ? span : ceil_div<int64_t>(span, 6);
    std::vector<int64_t> indices{origin};
    for (int64_t i = 1; i <= step_count; ++i) indices.push_back(origin + span * i / step_count);
    return indices;
  };
  std::vector<int64_t> voxels;
  for (const int64_t z : sample_axis(voxel / grid.x.count / grid.y.count, tiling.z, grid.z.count))
    for (const int64_t y : sample_axis(voxel / grid.x.count % grid.y.count, tiling.y, grid.y.count))
      for (const int64_t x : sample_axis(voxel % grid.x.count, tiling.x, grid.x.count))
        voxels.push_back((z * grid.y.count + y) * grid.x.count + x);
  return voxels;
}

// Sets tiling.mean_window_count, and returns the estimated cost of `tiling`.
double estimate_cost(const DasJob& job, Tiling& tiling) {
  constexpr int kSampledTileCount = 96, kChannelCount = 16;
  constexpr double kWindowsPerWave = 24;  // the cost of a wave's setup and padding, in windows
  const TransmitTables tables{job.firings.data(), job.paths.data(), job.grid.get_voxel_count()};
  const int transmit_count = job.layout.transmit_count, channel_count = job.layout.channel_count;
  // Wavefront::earliest is slow to evaluate, so only one such transmit is sampled.
  const int sampled_count = std::min(transmit_count, job.firings.empty() ? 16 : 1);
  // The default seed gives every tiling the same sample.
  std::mt19937_64 random;
  double window_count = 0, used_channel_count = 0, wave_count = 0;
  for (int i = 0; i < kSampledTileCount; ++i) {
    const auto voxels =
        sample_tile_voxels(job.grid, tiling, static_cast<int64_t>(random() % job.grid.get_voxel_count()));
    std::vector<Vec3f> positions;
    for (const int64_t voxel : voxels)
      positions.push_back(to_float(job.grid.get_position(voxel) * job.samples_per_metre));
    std::vector<Path> tx(voxels.size());
    const uint64_t first_transmit = random() % transmit_count, first_channel = random() % channel_count;
    for (int t = 0; t < sampled_count; ++t) {
      const int transmit =
          static_cast<int>((first_transmit + t * transmit_count / sampled_count) % transmit_count);
      for (size_t k = 0; k < voxels.size(); ++k)
        tx[k] = compute_transmit_path(job.transmits[transmit], tables, transmit, positions[k], voxels[k]);
      if (std::ranges::none_of(tx, &Path::weight)) continue;
      ++wave_count;
      for (int c = 0; c < kChannelCount; ++c) {
        constexpr uint64_t kStride = 100003;  // a prime, to spread the sample over rows and columns
        const int element = job.elements[int64_t{transmit} * channel_count +
                                         (first_channel + (t * kChannelCount + c) * kStride) % channel_count];
        DelayBounds delay_bounds;
        for (size_t k = 0; element >= 0 && k < voxels.size(); ++k) {
          const Path rx =
              compute_receive_path<ReceiveMode::general>(job.aperture, job.receivers[element], positions[k]);
          delay_bounds.include({tx[k].delay + rx.delay, tx[k].weight * rx.weight});
        }
        const SampleRange range(delay_bounds.low, delay_bounds.high, job.layout.sample_count);
        if (range.first <= range.last) {
          window_count += (range.last - range.first) / kWindowSize + 1;
          ++used_channel_count;
        }
      }
    }
  }
  tiling.mean_window_count = used_channel_count > 0 ? window_count / used_channel_count : 1;
  return static_cast<double>(tiling.tile_count) *
         (window_count * channel_count / kChannelCount + kWindowsPerWave * wave_count + 1);
}

}  // namespace

Tiling choose_tiling(const DasJob& job, int tile_size) {
  const Grid& grid = job.grid;
  std::vector<Tiling> candidates;
  for (int x = tile_size; x >= 1; --x)
    for (int y = tile_size / x; y >= 1; --y) {
      const int z = tile_size / (x * y);
      if (x * y * z != tile_size) continue;
      candidates.push_back({x, y, z,
                            ceil_div<int64_t>(grid.x.count, x) * ceil_div<int64_t>(grid.y.count, y) *
                                ceil_div<int64_t>(grid.z.count, z)});
    }
  const int64_t min_tile_count = std::ranges::min(candidates, {}, &Tiling::tile_count).tile_count;
  std::erase_if(candidates, [&](const Tiling& tiling) { return 2 * tiling.tile_count > 3 * min_tile_count; });
  std::vector<double> costs(candidates.size());
  parallel_for(std::ssize(candidates), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) costs[i] = estimate_cost(job, candidates[i]);
  });
  return candidates[std::ranges::min_element(costs) - costs.begin()];
}

}  // namespace sono::cuda
