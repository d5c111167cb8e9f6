// Transposes channel data to the frame-inner layout, and converts it to the layout's Storage.
#include <algorithm>
#include <bit>

#include "cuda/stages/reorder/rounding_check.cuh"

namespace sono::cuda {
namespace {

constexpr int kThreadsPerTile = 128, kTilesPerMultiprocessor = 8;

struct ReorderArgs {
  SampleView input;
  ReorderedLayout layout;
  float imaginary_sign;
  const unsigned* peak;        // see get_scale_exponent()
  const int* needs_remainder;  // [depth band]; null if the layout has no such plane
};

// The values of a dense tensor, in memory order.
struct DenseValues {
  const float2* values;
  __device__ float2 operator()(int64_t index) const { return values[index]; }
};

// The values of a vendor's buffer, excluding the data between its records.
struct GatheredValues {
  const float2* values;
  SampleView input;
  __device__ float2 operator()(int64_t index) const {
    const int64_t row = index / input.sample_count;
    const int sample = index - row * input.sample_count, record = row % input.record_count;
    if (sample < input.get_first_sample(record)) return {};
    return values[input.get_offset(row / input.record_count, record, sample)];
  }
};

template <class Values>
__global__ void find_peak(Values values, int64_t value_count, unsigned* peak) {
  const auto abs_finite = [](float value) { return fabsf(value) < INFINITY ? fabsf(value) : 0; };
  float local_peak = 0;
#pragma unroll 8
  for (int64_t i = thread_index(); i < value_count; i += int64_t{gridDim.x} * blockDim.x) {
    const float2 value = values(i);
    local_peak = fmaxf(local_peak, fmaxf(abs_finite(value.x), abs_finite(value.y)));
  }
  local_peak = warp_max(local_peak);
  if (threadIdx.x % 32 == 0) atomicMax(peak, __float_as_uint(local_peak));
}

__device__ void write_header(char* output, float scale) {
  if (blockIdx.x != 0 || threadIdx.y != 0) return;
  for (unsigned i = threadIdx.x; i < ReorderedLayout::kHeaderBytes / sizeof(float); i += blockDim.x)
    reinterpret_cast<float*>(output)[i] = i == 0 ? scale : 0;
}

// The 16 bytes that a thread loads or stores with one instruction.
template <class T>
struct alignas(16) Chunk {
  static constexpr int kCount = 16 / sizeof(T);
  T values[kCount];
};

template <Storage kStorage>
using StoredType = std::conditional_t<kStorage == Storage::fp32, float, __half>;

// `row_chunks` is the length of a row in chunks.
template <Storage kStorage, int kCount>
__device__ void store_frames(uint4* destination, int row_chunks, const float (&values)[kCount]) {
  uint4 chunk;
  if constexpr (kStorage == Storage::fp32) {
    memcpy(&chunk, values, sizeof chunk);
  } else {
    __half2 high_parts[kCount / 2];
    float remainders[kCount];
    for (int i = 0; i < kCount; i += 2) {
      high_parts[i / 2] = __floats2half2_rn(values[i], values[i + 1]);
      remainders[i] = values[i] - __low2float(high_parts[i / 2]);
      remainders[i + 1] = values[i + 1] - __high2float(high_parts[i / 2]);
    }
    memcpy(&chunk, high_parts, sizeof chunk);
    if constexpr (kStorage == Storage::fp16_pair)
      store_frames<Storage::fp16>(destination + row_chunks / 2, row_chunks, remainders);
  }
  *destination = chunk;
}

struct TileLayout {
  unsigned per_record, count;
  bool is_aligned;  // each Chunk of samples is 16-byte aligned
};

// All threads of a block must call this.
__device__ bool is_remainder_needed(const ReorderArgs& job) {
  int is_needed = 0;
  for (unsigned band = threadIdx.y * blockDim.x + threadIdx.x; band < kDepthBandCount;
       band += blockDim.x * blockDim.y)
    is_needed |= job.needs_remainder[band];
  return __syncthreads_or(is_needed);
}

// blockIdx.y is the plane. A tile is a sample range of one record, for one block of frames. Thread (x, y)
// transposes sample chunk x and frame chunk y in registers. The tile is then copied from shared memory to one
// contiguous output range.
template <class Value, Storage kStorage>
__global__ void __launch_bounds__(kThreadsPerTile, kTilesPerMultiprocessor)
    reorder_tiles(ReorderArgs job, TileLayout tiles, const Value* __restrict__ input,
                  char* __restrict__ output) {
  constexpr int kSampleCount = Chunk<Value>::kCount, kFrameCount = Chunk<StoredType<kStorage>>::kCount;
  __shared__ uint4 tile[kThreadsPerTile * (kSampleCount * (kStorage == Storage::fp16_pair ? 4 : 2) + 1)];
  const ReorderedLayout& layout = job.layout;
  const SampleView& view = job.input;
  const int row_chunks = layout.get_row_bytes() / sizeof(uint4), strip_chunks = kSampleCount * 2 * row_chunks;
  const unsigned reciprocal = (1U << 20) / strip_chunks + 1;  // exact for any index in the tile
  const int exponent = get_scale_exponent(job.peak), column = threadIdx.y * kFrameCount;
  const int tile_length = blockDim.x * kSampleCount;
  const float gain = ldexpf(1, -exponent), imaginary_gain = gain * job.imaginary_sign;
  const bool is_remainder = kStorage == Storage::fp16 && blockIdx.y > 0;
  const bool is_needed = !is_remainder || is_remainder_needed(job);
  if (is_remainder) output += layout.get_plane_offset(1);
  write_header(output, is_needed ? ldexpf(1, exponent) : 0);
  if (!is_needed) return;
  for (unsigned index = blockIdx.x; index < tiles.count; index += gridDim.x) {
    // Adjacent blocks read adjacent memory, whether the sample axis or the channel axis is contiguous.
    const bool is_sample_minor = view.sample_stride == 1;
    const unsigned tiles_per_block = tiles.per_record * view.record_count, block = index / tiles_per_block;
    const unsigned period = is_sample_minor ? tiles.per_record : view.record_count;
    const unsigned inner = index % tiles_per_block % period, outer = index % tiles_per_block / period;
    const int record = is_sample_minor ? outer : inner,
              tile_start = (is_sample_minor ? inner : outer) * tile_length;

    const int first_sample = tile_start + threadIdx.x * kSampleCount,
              blanked_count = view.get_first_sample(record);
    const int frame = block * layout.frames_per_block + column;
    const int frame_count = min(layout.frame_count - frame, layout.frames_per_block - column);
    const Value* source = input + view.get_offset(frame, record, first_sample);
    Chunk<Value> chunks[kFrameCount] = {};
    if (tiles.is_aligned && first_sample >= blanked_count &&
        first_sample + kSampleCount <= layout.sample_count) {
      for (int i = 0; i < kFrameCount; ++i)
        if (i < frame_count)
          chunks[i] = *reinterpret_cast<const Chunk<Value>*>(source + i * view.frame_stride);
    } else {
      for (int k = 0; k < kSampleCount; ++k)
        if (first_sample + k >= blanked_count && first_sample + k < layout.sample_count)
          for (int i = 0; i < kFrameCount; ++i)
            if (i < frame_count) chunks[i].values[k] = source[i * view.frame_stride + k * view.sample_stride];
    }

    __syncthreads();
#pragma unroll
    for (int k = 0; k < kSampleCount; ++k) {
      float re[kFrameCount], im[kFrameCount];
      for (int i = 0; i < kFrameCount; ++i) {
        const float2 value = unpack_sample(chunks[i].values[k]);
        re[i] = value.x * gain;
        im[i] = value.y * imaginary_gain;
      }
      for (int i = 0; i < kFrameCount && is_remainder; ++i) {
        re[i] = get_remainder(re[i]);
        im[i] = get_remainder(im[i]);
      }
      // The stride, strip_chunks + 1, is odd to avoid bank conflicts.
      uint4* destination = tile + threadIdx.x * (strip_chunks + 1) + k * 2 * row_chunks + threadIdx.y;
      store_frames<kStorage>(destination, row_chunks, re);
      store_frames<kStorage>(destination + row_chunks, row_chunks, im);
    }
    __syncthreads();

    auto* destination = reinterpret_cast<uint4*>(output + layout.get_record_offset(block, 0, record)) +
                        int64_t{tile_start} * 2 * row_chunks;
    const int chunk_count = min(tile_length, layout.get_padded_length() - tile_start) * 2 * row_chunks;
    for (int i = threadIdx.y * blockDim.x + threadIdx.x; i < chunk_count; i += blockDim.x * blockDim.y)
      destination[i] = tile[i + (i * reciprocal >> 20)];
  }
}

// For fp32 blocks of fewer than four frames: one thread per complex output value.
template <class Value>
__global__ void reorder_values(ReorderArgs job, const Value* __restrict__ input, char* __restrict__ output,
                               int64_t value_count) {
  const ReorderedLayout& layout = job.layout;
  write_header(output, 1);
  const int64_t index = thread_index();
  if (index >= value_count) return;
  const int width = layout.frames_per_block, column = index & (width - 1);
  const int64_t row = index >> (31 - __clz(width)), block_record = row / layout.get_padded_length();
  const int sample = row - block_record * layout.get_padded_length();
  const int record = block_record % job.input.record_count;
  const int frame = block_record / job.input.record_count * width + column;
  const Value value = sample < layout.sample_count && sample >= job.input.get_first_sample(record) &&
                              frame < layout.frame_count
                          ? input[job.input.get_offset(frame, record, sample)]
                          : Value{};
  float* destination =
      reinterpret_cast<float*>(output + ReorderedLayout::kHeaderBytes) + row * 2 * width + column;
  destination[0] = unpack_sample(value).x;
  destination[width] = unpack_sample(value).y * job.imaginary_sign;
}

class ReorderPlan final : public Plan<ReorderJob> {
 public:
  ReorderPlan(Device& device, const ReorderJob& job)
      : gpu_(select_gpu(device)),
        table_(device, job.input),
        is_float_(job.input.type == DataType::complex64) {
    const auto is_aligned = [&](int64_t offset) {
      return offset * get_element_size(job.input.type) % 16 == 0;
    };
    is_aligned_ = job.input.sample_stride == 1 && is_aligned(job.input.frame_stride) &&
                  std::ranges::all_of(job.input.record_offsets, is_aligned);
    // int16 is within the range of fp16 without scaling.
    if (is_float_ && job.layout.storage != Storage::fp32) {
      peak_ = device.upload_table(std::vector{job.max_magnitude});
      needs_peak_ = job.max_magnitude == 0;
    }
    if (job.layout.has_remainder) needs_remainder_ = device.allocate(kDepthBandCount * sizeof(int));
    job_ = {table_.get_view(), job.layout, job.conjugate ? -1.F : 1.F, peak_.data<unsigned>(),
            needs_remainder_.data<int>()};
  }

  void run(Queue& queue, const TransformArgs& args) override {
    if (needs_peak_) {
      const int64_t value_count =
          int64_t{job_.input.frame_count} * job_.input.record_count * job_.input.sample_count;
      queue.fill_zero(peak_.data(), peak_.bytes());
      const LaunchShape shape{std::min<unsigned>(blocks_for(value_count, 2048), 8 * gpu_.get_sm_count()),
                              256};
      const auto* values = static_cast<const float2*>(args.input);
      if (job_.input.blanked_counts) {
        launch(queue, find_peak<GatheredValues>, shape, GatheredValues{values, job_.input}, value_count,
               peak_.data<unsigned>());
      } else {
        launch(queue, find_peak<DenseValues>, shape, DenseValues{values}, value_count,
               peak_.data<unsigned>());
      }
    }
    if (job_.layout.has_remainder)
      check_rounding(queue, job_.input, is_float_ ? DataType::complex64 : DataType::complex_int16, args.input,
                     job_.peak, needs_remainder_.data<int>());
    is_float_ ? reorder<float2>(queue, args) : reorder<uint32_t>(queue, args);
  }

 private:
  template <class Value>
  void reorder(Queue& queue, const TransformArgs& args) {
    const ReorderedLayout& layout = job_.layout;
    const auto* input = static_cast<const Value*>(args.input);
    auto* output = static_cast<char*>(args.output);
    const int64_t record_count = int64_t{layout.get_block_count()} * job_.input.record_count;
    if (layout.frames_per_block < Chunk<float>::kCount) {
      const int64_t value_count = record_count * layout.get_padded_length() * layout.frames_per_block;
      return launch(queue, reorder_values<Value>, {blocks_for(value_count, 256), 256}, job_, input, output,
                    value_count);
    }
    const auto kernel = layout.storage == Storage::fp32   ? reorder_tiles<Value, Storage::fp32>
                        : layout.storage == Storage::fp16 ? reorder_tiles<Value, Storage::fp16>
                                                          : reorder_tiles<Value, Storage::fp16_pair>;
    const unsigned y_thread_count =
        layout.get_row_bytes() / sizeof(uint4) / (layout.storage == Storage::fp16_pair ? 2 : 1);
    const unsigned x_thread_count = kThreadsPerTile / std::bit_ceil(y_thread_count);
    TileLayout tiles{
        .per_record = blocks_for(layout.get_padded_length(), x_thread_count * Chunk<Value>::kCount),
        .is_aligned = is_aligned_ && reinterpret_cast<uintptr_t>(input) % sizeof(Chunk<Value>) == 0};
    tiles.count = blocks_for(record_count * tiles.per_record, 1);
    // Half of the multiprocessors saturate the memory bandwidth, and the rest can beamform the previous
    // ensemble.
    const unsigned max_block_count = kTilesPerMultiprocessor * gpu_.get_sm_count() / 2;
    launch(queue, kernel,
           {dim3(std::min(tiles.count, max_block_count), layout.get_plane_count()),
            dim3(x_thread_count, y_thread_count)},
           job_, tiles, input, output);
  }

  Gpu& gpu_;
  SampleTable table_;
  bool is_float_, needs_peak_ = false, is_aligned_ = false;
  Memory peak_, needs_remainder_;
  ReorderArgs job_{};
};

const bool is_registered = get_gpu_registry().add<ReorderJob, ReorderPlan>();

}  // namespace
}  // namespace sono::cuda
