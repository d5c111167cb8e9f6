// Delay-and-sum in fp32, for any GPU and any grid. A group of kGroupSize lanes processes one voxel. Each lane
// computes the weights of every kGroupSize-th channel, and sums kFrameCount frames over all channels.
#include "cuda/stages/das/gather.cuh"

namespace sono::cuda {
namespace {

constexpr int kThreadCount = 256, kGroupSize = 8;

template <Storage kStorage, int kFrameCount>
__global__ void __launch_bounds__(kThreadCount)
    beamform_frame_inner(const __grid_constant__ Geometry geometry, const RxTable table,
                         const char* __restrict__ input, float2* __restrict__ output, bool is_remainder) {
  if (is_remainder && is_plane_absent(input)) return;
  __shared__ float4 shared_weights[kThreadCount];  // both interpolation weights, times the phasor
  const ReorderedLayout& layout = geometry.layout;
  const int rank = threadIdx.x % kGroupSize, row_bytes = layout.get_row_bytes();
  const Voxel voxel =
      geometry
          .voxels[blockIdx.x % geometry.tile_count * (kThreadCount / kGroupSize) + threadIdx.x / kGroupSize];
  const int frame = (blockIdx.x / geometry.tile_count * kGroupSize + rank) * kFrameCount;
  const char* origin = get_frame_origin<kStorage>(layout, input, frame < layout.frame_count ? frame : 0);

  float2 voxel_sums[kFrameCount] = {};
  for (int transmit = 0; transmit < layout.transmit_count; ++transmit) {
    const Path tx = geometry.get_tx_path(transmit, voxel);
    if (!__any_sync(kAllLanes, tx.weight != 0)) continue;
    const float cycles = geometry.carrier.compute_turns(tx.delay, geometry.transmits[transmit].initial_turns);
    float2 sums[kFrameCount] = {};
    const char* records = origin + int64_t{transmit} * layout.channel_count * layout.get_record_bytes();
    const int2 list_range = table.lists[transmit];
    for (int index = rank; index - rank < list_range.y; index += kGroupSize) {
      const RxChannel channel = table.channels[list_range.x + min(index, list_range.y - 1)];
      const Path rx = dispatch_receive_mode(geometry.aperture.receive_mode, [&]<ReceiveMode kMode> {
        return channel.compute_path<kMode>(geometry.aperture, voxel.position);
      });
      const float gain = index < list_range.y ? tx.weight * rx.weight : 0;
      if (!__any_sync(kAllLanes, gain != 0)) continue;
      const Interpolation tap(tx.delay + rx.delay, layout.sample_count);
      const Complex rotation = phasor(geometry.carrier.compute_turns(rx.delay, cycles));
      const float re = gain * rotation.re, im = gain * rotation.im, complement = 1 - tap.fraction;
      shared_weights[threadIdx.x] = {complement * re, complement * im, tap.fraction * re, tap.fraction * im};
      __syncwarp();

#pragma unroll
      for (int k = 0; k < kGroupSize; ++k) {
        const int sample = __shfl_sync(
            kAllLanes, gain != 0 ? channel.first_sample + tap.first_sample : INT32_MIN, k, kGroupSize);
        if (sample == INT32_MIN) continue;
        const float4 w = shared_weights[threadIdx.x - rank + k];
        const char* source = records + int64_t{sample} * (2 * row_bytes);
        Packed<float, kFrameCount> x[4];
        for (int row = 0; row < 4; ++row)
          x[row] = load_frames<kStorage, kFrameCount>(source + row * row_bytes, row_bytes);
        for (int i = 0; i < kFrameCount; ++i) {
          sums[i].x = fmaf(
              w.x, x[0].values[i],
              fmaf(-w.y, x[1].values[i], fmaf(w.z, x[2].values[i], fmaf(-w.w, x[3].values[i], sums[i].x))));
          sums[i].y = fmaf(
              w.y, x[0].values[i],
              fmaf(w.x, x[1].values[i], fmaf(w.w, x[2].values[i], fmaf(w.z, x[3].values[i], sums[i].y))));
        }
      }
      __syncwarp();
    }
    for (int i = 0; i < kFrameCount; ++i) {
      voxel_sums[i].x += sums[i].x;
      voxel_sums[i].y += sums[i].y;
    }
  }
  const float scale = *reinterpret_cast<const float*>(input);
  for (int i = 0; i < kFrameCount; ++i)
    if (voxel.is_valid() && frame + i < layout.frame_count)
      store_sum(output + int64_t{voxel.index} * layout.frame_count + frame + i, voxel_sums[i], scale,
                is_remainder);
}

template <Storage kStorage, int kFrameCount>
PlanPtr<DasJob> make_plan(Gpu& gpu, const DasJob& job) {
  return std::make_unique<GatherPlan>(gpu, job, beamform_frame_inner<kStorage, kFrameCount>,
                                      kThreadCount / kGroupSize, kThreadCount, kGroupSize * kFrameCount);
}

}  // namespace

PlanPtr<DasJob> plan_frame_inner(Gpu& gpu, const DasJob& job) {
  const ReorderedLayout& layout = job.layout;
  if (layout.storage == Storage::fp16_pair) return make_plan<Storage::fp16_pair, 4>(gpu, job);
  if (layout.storage == Storage::fp16)
    return layout.frame_count > 32 ? make_plan<Storage::fp16, 8>(gpu, job)
                                   : make_plan<Storage::fp16, 4>(gpu, job);
  return layout.frames_per_block >= 16 ? make_plan<Storage::fp32, 4>(gpu, job)
                                       : make_plan<Storage::fp32, 1>(gpu, job);
}

}  // namespace sono::cuda
