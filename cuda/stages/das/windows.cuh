// The plan of the tensor-core kernels: the sample windows that each tile reads from each wave.
//
// A window is four consecutive samples of one channel. A matrix product takes four windows, and a pipeline
// stage has four products. In a paired stage, products 0 and 1 have the same channels, as do 2 and 3, so each
// pair of windows needs only one range, weight and phase.
#pragma once

#include "cuda/stages/das/geometry.cuh"

namespace sono::cuda {

constexpr int kProductCount = 4, kWindowsPerProduct = 4;
constexpr int kWindowsPerStage = kProductCount * kWindowsPerProduct;

struct Window {
  // The value of `first` for a zero-weight window that pads the stages of a wave.
  static constexpr uint16_t kPadding = 0xffff;

  uint16_t channel, first;
};

struct alignas(16) StageWindows {
  Window windows[kWindowsPerProduct][kProductCount];
};

// A transmit that contributes to a tile.
struct alignas(16) TileWave {
  int transmit;  // -1 for entries after the end of the tile's list
  int stage_count;
  int unpaired_count;    // the number of unpaired stages, which follow the paired ones
  uint32_t first_stage;  // index into Slab::stages
};

// The plan for a contiguous range of tiles.
struct Slab {
  const TileWave* waves;  // [tile][transmits + 1], from tile 0
  const StageWindows* stages;
  unsigned first_tile, tile_count;
};

// Stores bounds on the transmit delay of each (tile, wave) and on the receive range of each (tile, element).
// The windows follow from the sums of these bounds. If the window list exceeds the memory limit, it is
// rebuilt for each slab on every run, which costs about 1% of the time of the matrix products.
class WindowPlan {
 public:
  WindowPlan(Device& device, const Geometry& geometry, double mean_window_count);  // from Tiling

  // Calls `callback` for each slab. Slab::stages is valid only for the work that this call enqueues on
  // `queue`.
  void for_each_slab(Queue& queue, const std::function<void(const Slab&)>& callback);

  // Whether the plan stays within the larger of 1 GiB and one output buffer.
  static bool fits_in_memory(const DasJob& job, const Tiling& tiling);

 private:
  void build_list(Queue& queue, const Slab& slab);

  Geometry geometry_;
  Memory delays_, ranges_, waves_, stages_;
  std::vector<Slab> slabs_;
  bool is_exact_ = false;
};

}  // namespace sono::cuda
