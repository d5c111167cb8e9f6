// Delay-and-sum for few frames, with one thread per voxel. A thread sums a batch of transmits, which reuse
// each element's range, weight and phase. The phase of each transmit is applied after the channel sum.
#include <algorithm>
#include <bit>

#include "cuda/stages/das/gather.cuh"

namespace sono::cuda {
namespace {

constexpr int kThreadCount = 128;

// Loads samples. If kAdjacentCount is nonzero, a block of the layout has that many fp32 frames, and a thread
// loads all of them. Otherwise a thread loads one frame.
template <Storage kStorageType, int kAdjacentCount = 0>
struct Reader {
  static constexpr Storage kStorage = kStorageType;
  static constexpr int kFrameCount = kAdjacentCount ? kAdjacentCount : 1;
  static constexpr bool kIsAdjacent = kAdjacentCount > 0;
  using Sample = Packed<float, 2 * kFrameCount>;  // [re, im][frame]

  __device__ static int get_row_bytes(const ReorderedLayout& layout) {
    return kAdjacentCount ? 4 * kAdjacentCount : layout.get_row_bytes();
  }
  __device__ static Sample load(const char* source, int row_bytes) {
    if constexpr (kAdjacentCount == 0) {
      return {load_frames<kStorage, 1>(source, row_bytes).values[0],
              load_frames<kStorage, 1>(source + row_bytes, row_bytes).values[0]};
    } else {
      using Part = std::conditional_t<kAdjacentCount == 1, float2, float4>;
      Packed<Part, sizeof(Sample) / sizeof(Part)> parts;
      for (Part& part : parts.values)
        part = __ldg(reinterpret_cast<const Part*>(source) + (&part - parts.values));
      return std::bit_cast<Sample>(parts);
    }
  }
};

__device__ void add_product(float2& sum, float2 a, float2 b) {
  sum = {fmaf(a.x, b.x, fmaf(-a.y, b.y, sum.x)), fmaf(a.x, b.y, fmaf(a.y, b.x, sum.y))};
}

// Requires at least kBatchSize transmits and, if kBatchSize > 1, the same channel map for all of them.
// kIsOpen specializes the kernel for ReceiveMode::open.
template <class Reader, int kBatchSize, bool kIsOpen>
__global__ void __launch_bounds__(kThreadCount, Reader::kIsAdjacent&& Reader::kFrameCount <= 2 ? 5 : 4)
    beamform_direct(const __grid_constant__ Geometry geometry, const RxTable table,
                    const char* __restrict__ input, float2* __restrict__ output, bool is_remainder) {
  if (is_remainder && is_plane_absent(input)) return;
  constexpr int kFrameCount = Reader::kFrameCount;
  // Channels per iteration. Without a batch of transmits, a group of channels keeps several loads in flight.
  constexpr int kGroupSize = kBatchSize > 1    ? 1
                             : kFrameCount > 2 ? RxTable::kAlignment / 2
                                               : RxTable::kAlignment;
  const ReorderedLayout& layout = geometry.layout;
  const int frame = blockIdx.x / geometry.tile_count * kFrameCount, row_bytes = Reader::get_row_bytes(layout);
  // If the tile is smaller than the block, `part_count` threads per voxel partition the channels.
  const int part_count = kThreadCount / geometry.tile_size;
  const int part = make_uniform(threadIdx.x / geometry.tile_size), slot = threadIdx.x % geometry.tile_size;
  // The deepest tiles have the widest apertures and take longest, so they are scheduled first.
  const Voxel voxel =
      geometry
          .voxels[(geometry.tile_count - 1 - blockIdx.x % geometry.tile_count) * geometry.tile_size + slot];
  const char* origin = get_frame_origin<Reader::kStorage>(layout, input, frame);
  const int transmit_stride = layout.channel_count * layout.get_padded_length();
  const float reference_range = Arrival::get_reference_range(voxel);
  const float phase = -reference_range * geometry.radians_per_sample;

  float2 voxel_sums[kFrameCount] = {};
  // The first batch narrows this channel range to the receive aperture.
  int min_channel = kGroupSize * part, max_channel = INT32_MAX;
  for (int batch_start = 0; batch_start < layout.transmit_count; batch_start += kBatchSize) {
    // The last batch may overlap the previous one; the repeated transmits have zero weight.
    const int first_transmit = min(batch_start, layout.transmit_count - kBatchSize);
    Path tx[kBatchSize];
    bool has_tx_weight = false;
#pragma unroll
    for (int k = 0; k < kBatchSize; ++k) {
      tx[k] = first_transmit + k >= batch_start ? geometry.get_tx_path(first_transmit + k, voxel) : Path{};
      has_tx_weight |= tx[k].weight != 0;
    }
    if (!__any_sync(kAllLanes, has_tx_weight)) continue;

    const char* records = origin + int64_t{first_transmit} * layout.channel_count * layout.get_record_bytes();
    asm volatile("" : "+l"(records));  // each address then takes one addition and one multiply-add
    const int2 list_range = table.lists[first_transmit];
    const int last_channel = min(max_channel, list_range.y - 1);
    float2 tx_sums[kBatchSize][kFrameCount] = {};
    int min_used_channel = list_range.y, max_used_channel = -1;
    for (int channel = min_channel; channel <= last_channel; channel += kGroupSize * part_count) {
      const RxChannel* group = table.channels + list_range.x + channel;
      Path rx[kGroupSize];
      int rx_offsets[kGroupSize];
      const auto trace_group = [&]<ReceiveMode kMode> {
        for (int j = 0; j < kGroupSize; ++j) {
          const float4 packed = __ldg(reinterpret_cast<const float4*>(group + j));
          rx[j] = compute_receive_path<kMode>(geometry.aperture, {packed.x, packed.y, packed.z},
                                              group[j].normal, group[j].line, voxel.position);
          rx_offsets[j] = __float_as_int(packed.w);
        }
      };
      if constexpr (kIsOpen) {
        trace_group.template operator()<ReceiveMode::open>();
      } else {
        dispatch_receive_mode(geometry.aperture.receive_mode, trace_group);
        bool has_rx_weight = false;
        for (const Path& path : rx) has_rx_weight |= path.weight != 0;
        if (!__any_sync(kAllLanes, has_rx_weight)) continue;
        min_used_channel = min(min_used_channel, channel);
        max_used_channel = channel;
        if (kGroupSize == 1 && !has_rx_weight) continue;
        for (Path& path : rx)
          if (kGroupSize > 1 && path.weight == 0)
            path.delay = 1e12F;  // reads the zero padding instead of the record
      }
      Interpolation taps[kGroupSize][kBatchSize];
      typename Reader::Sample lower[kGroupSize][kBatchSize], upper[kGroupSize][kBatchSize];
#pragma unroll
      for (int j = 0; j < kGroupSize; ++j)
#pragma unroll
        for (int k = 0; k < kBatchSize; ++k) {  // all loads are issued before the first use
          taps[j][k] = {tx[k].delay + rx[j].delay, layout.sample_count};
          const char* source =
              records +
              int64_t{k * transmit_stride + rx_offsets[j] + taps[j][k].first_sample} * (2 * row_bytes);
          lower[j][k] = Reader::load(source, row_bytes);
          upper[j][k] = Reader::load(source + 2 * row_bytes, row_bytes);
        }
#pragma unroll
      for (int j = 0; j < kGroupSize; ++j) {
        float2 rotation;
        __sincosf(fmaf(rx[j].delay, geometry.radians_per_sample, phase), &rotation.y, &rotation.x);
        rotation = {rx[j].weight * rotation.x, rx[j].weight * rotation.y};
#pragma unroll
        for (int k = 0; k < kBatchSize; ++k) {
          const auto interpolate = [&](int i) {
            return fmaf(taps[j][k].fraction, upper[j][k].values[i] - lower[j][k].values[i],
                        lower[j][k].values[i]);
          };
          for (int i = 0; i < kFrameCount; ++i)
            add_product(tx_sums[k][i], {interpolate(i), interpolate(kFrameCount + i)}, rotation);
        }
      }
    }
    if (kBatchSize > 1) {
      min_channel = min_used_channel;
      max_channel = max_used_channel;
    }
#pragma unroll
    for (int k = 0; k < kBatchSize; ++k) {
      if (tx[k].weight == 0) continue;
      const Complex rotation =
          phasor(Arrival::compute_cycles(geometry, first_transmit + k, tx[k].delay, reference_range));
      for (int i = 0; i < kFrameCount; ++i)
        add_product(voxel_sums[i], tx_sums[k][i], {tx[k].weight * rotation.re, tx[k].weight * rotation.im});
    }
  }
  __shared__ float2 partial_sums[kFrameCount][kThreadCount];
  for (int i = 0; i < kFrameCount; ++i) partial_sums[i][threadIdx.x] = voxel_sums[i];
  __syncthreads();
  if (part > 0 || !voxel.is_valid()) return;
  const float scale = *reinterpret_cast<const float*>(input);
  for (int i = 0; i < kFrameCount && frame + i < layout.frame_count; ++i) {
    float2 sum{};
    for (int thread = slot; thread < kThreadCount; thread += geometry.tile_size) {
      sum.x += partial_sums[i][thread].x;
      sum.y += partial_sums[i][thread].y;
    }
    store_sum(output + int64_t{voxel.index} * layout.frame_count + frame + i, sum, scale, is_remainder);
  }
}

template <class Reader>
GatherKernel choose_batch(const DasJob& job) {
  const bool has_single_map =
      std::equal(job.elements.begin() + job.layout.channel_count, job.elements.end(), job.elements.begin());
  const int transmit_count = has_single_map ? job.layout.transmit_count : 1;
  if constexpr (Reader::kIsAdjacent) {
    const auto get_cost = [&](int batch_size) {
      return batch_size > transmit_count ? INT32_MAX
                                         : ceil_div(transmit_count, batch_size) * (batch_size + 3);
    };
    if (transmit_count < 3 && job.aperture.receive_mode == ReceiveMode::open)
      return beamform_direct<Reader, 1, true>;
    if constexpr (Reader::kFrameCount == 1)
      if (transmit_count >= 8 && get_cost(8) <= std::min(get_cost(5), get_cost(3)))
        return beamform_direct<Reader, 8, false>;
    if constexpr (Reader::kFrameCount <= 2)
      if (transmit_count >= 5 && get_cost(5) <= get_cost(3)) return beamform_direct<Reader, 5, false>;
  }
  return transmit_count < 3 ? beamform_direct<Reader, 1, false> : beamform_direct<Reader, 3, false>;
}

template <class Reader>
PlanPtr<DasJob> make_plan(Gpu& gpu, const DasJob& job) {
  // Small tiles waste fewer threads at the grid edges and give more blocks. Large tiles reuse more samples
  // when there are many transmits.
  const bool saturates_gpu =
      job.grid.get_voxel_count() * ceil_div(job.layout.frame_count, Reader::kFrameCount) >
      1024 * gpu.get_sm_count();
  const int tile_size = saturates_gpu && job.layout.transmit_count >= 3 ? kThreadCount : 32;

  return std::make_unique<GatherPlan>(gpu, job, choose_batch<Reader>(job), tile_size, kThreadCount,
                                      Reader::kFrameCount);
}

}  // namespace

PlanPtr<DasJob> plan_direct(Gpu& gpu, const DasJob& job) {
  const ReorderedLayout& layout = job.layout;
  if (layout.storage == Storage::fp16) return make_plan<Reader<Storage::fp16>>(gpu, job);
  if (layout.storage == Storage::fp16_pair) return make_plan<Reader<Storage::fp16_pair>>(gpu, job);
  if (layout.frames_per_block == 1) return make_plan<Reader<Storage::fp32, 1>>(gpu, job);
  if (layout.frames_per_block == 2) return make_plan<Reader<Storage::fp32, 2>>(gpu, job);
  return layout.frames_per_block == 4 ? make_plan<Reader<Storage::fp32, 4>>(gpu, job)
                                      : make_plan<Reader<Storage::fp32>>(gpu, job);
}

}  // namespace sono::cuda
