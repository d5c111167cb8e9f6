// The geometry of a DasJob in device memory, with the voxels in tile order. All DAS kernels use it.
#pragma once

#include "cuda/runtime/runtime.cuh"
#include "cuda/stages/das/tiling.cuh"

namespace sono::cuda {

// Whether a remainder plane of reordered data is absent (its scale is 0). DAS is linear, so each kernel runs
// a second time on a remainder plane that is present, and adds the result to its output.
__device__ inline bool is_plane_absent(const char* plane) {
  return *reinterpret_cast<const float*>(plane) == 0;
}

// Broadcasts `value` from lane 0, so that the compiler treats it as warp-uniform and does not recompute it.
__device__ inline uint32_t make_uniform(uint32_t value) { return __shfl_sync(kAllLanes, value, 0); }

struct alignas(16) Voxel {
  Vec3f position;
  int index;  // the output index. A slot outside the grid repeats an edge voxel and stores ~index.

  __device__ bool is_valid() const { return index >= 0; }
};

// Calls body.template operator()<mode>(), to select code that is specialized for `mode`.
#pragma nv_exec_check_disable
template <class Body>
SONO_HD auto dispatch_receive_mode(ReceiveMode mode, Body body) {
  switch (mode) {
    case ReceiveMode::open: return body.template operator()<ReceiveMode::open>();
    case ReceiveMode::boxcar: return body.template operator()<ReceiveMode::boxcar>();
    case ReceiveMode::tapered: return body.template operator()<ReceiveMode::tapered>();
    case ReceiveMode::lines: return body.template operator()<ReceiveMode::lines>();
    case ReceiveMode::general: break;
  }
  return body.template operator()<ReceiveMode::general>();
}

struct Geometry {
  ReorderedLayout layout;
  Carrier carrier;
  Aperture aperture;
  const Voxel* voxels;
  const Receiver* receivers;
  const int* elements;
  const TransmitModel* transmits;
  TransmitTables tables;
  int64_t tile_count;
  int tile_size, receiver_count;
  float radians_per_sample = static_cast<float>(2 * kPi) * carrier.high;

  __device__ Path get_tx_path(int index, const Voxel& voxel) const {
    return compute_transmit_path(transmits[index], tables, index, voxel.position,
                                 voxel.is_valid() ? voxel.index : ~voxel.index);
  }
  // For kernels that are not specialized by ReceiveMode.
  __device__ Path get_rx_path(const Receiver& receiver, Vec3f voxel) const {
    return dispatch_receive_mode(aperture.receive_mode, [&]<ReceiveMode kMode> {
      return compute_receive_path<kMode>(aperture, receiver, voxel);
    });
  }

  __device__ int get_element(int transmit, int channel) const {
    return elements[int64_t{transmit} * layout.channel_count + channel];
  }
};

// The delay, weight and carrier phase of one transmit at one voxel.
struct Arrival {
  float delay, weight, phase;  // `phase` is in radians, for a receive range of 0

  // The phase is reduced exactly at this receive range. It stays small at nearby ranges, where __sincosf() is
  // therefore accurate.
  __device__ static float get_reference_range(const Voxel& voxel) {
    return rintf(fast_sqrt(dot(voxel.position, voxel.position)));
  }
  __device__ static float compute_cycles(const Geometry& geometry, int transmit, float delay, float range) {
    return geometry.carrier.compute_turns(
        delay, geometry.carrier.compute_turns(range, geometry.transmits[transmit].initial_turns));
  }

  __device__ static Arrival compute(const Geometry& geometry, int transmit, const Voxel& voxel) {
    const Path path = geometry.get_tx_path(transmit, voxel);
    const float range = get_reference_range(voxel);
    return {path.delay, path.weight,
            fmaf(-range, geometry.radians_per_sample,
                 static_cast<float>(2 * kPi) * compute_cycles(geometry, transmit, path.delay, range))};
  }
};

class GeometryTables {
 public:
  GeometryTables(Device& device, const DasJob& job, const Tiling& tiling);
  const Geometry& get_view() const { return geometry_; }

 private:
  Memory voxels_, receivers_, elements_, transmits_, firings_, paths_;
  Geometry geometry_;
};

// One plan factory per kernel, each defined in the .cu file of that name.
PlanPtr<DasJob> plan_wgmma(Gpu& gpu, const DasJob& job, const Tiling& tiling);
PlanPtr<DasJob> plan_mma(Gpu& gpu, const DasJob& job, const Tiling& tiling);
PlanPtr<DasJob> plan_frame_inner(Gpu& gpu, const DasJob& job);
PlanPtr<DasJob> plan_direct(Gpu& gpu, const DasJob& job);

constexpr int kWgmmaTileSize = 128, kMmaTileSize = 96;
bool has_wgmma(Gpu& gpu);

}  // namespace sono::cuda
