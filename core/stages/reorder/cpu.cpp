// Writing and converting the reordered layout on the CPU.
#include "core/stages/reorder/cpu.hpp"

#include <algorithm>
#include <cfloat>
#include <cstring>
#include <mutex>

#include "core/base/parallel.hpp"
#include "core/device/cpu_targets.hpp"
#include "core/stages/common/cpu_samples.hpp"
#include "core/stages/reorder/job.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/stages/reorder/cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/stages/common/cpu_quads.hpp"

HWY_BEFORE_NAMESPACE();
namespace sono::HWY_NAMESPACE {
namespace {

using Half = hwy::float16_t;

constexpr int kTileSize = 4096;  // floats per transposed tile; fits in L1

// Rounds `values` to fp16 in `halves`, and replaces `values` with the rounding remainders.
template <size_t kLaneCount = 8>
void extract_halves(float* values, int count, Half* halves) {
  const hn::CappedTag<float, kLaneCount> d;
  const int lane_count = hn::MaxLanes(d);
  int i = 0;
  for (const hn::Rebind<Half, decltype(d)> half_tag; i + lane_count <= count; i += lane_count) {
    const auto exact = hn::LoadU(d, values + i);
    const auto rounded = hn::DemoteTo(half_tag, exact);
    hn::StoreU(rounded, half_tag, halves + i);
    hn::StoreU(hn::Sub(exact, hn::PromoteTo(d, rounded)), d, values + i);
  }
  if constexpr (kLaneCount > 1) extract_halves<1>(values + i, count - i, halves + i);
}

template <size_t kLaneCount = 8>
void add_halves(const Half* halves, int count, float* values) {
  const hn::CappedTag<float, kLaneCount> d;
  const int lane_count = hn::MaxLanes(d);
  int i = 0;
  for (const hn::Rebind<Half, decltype(d)> half_tag; i + lane_count <= count; i += lane_count)
    hn::StoreU(hn::Add(hn::LoadU(d, values + i), hn::PromoteTo(d, hn::LoadU(half_tag, halves + i))), d,
               values + i);
  if constexpr (kLaneCount > 1) add_halves<1>(halves + i, count - i, values + i);
}

// Stores `values`, which is [row][frame in block], in layout.storage. May overwrite `values`.
void store_rows(const ReorderedLayout& layout, float* values, int64_t row_count, char* output) {
  const int width = layout.frames_per_block;
  auto* halves = reinterpret_cast<Half*>(output);
  switch (layout.storage) {
    case Storage::fp32: std::memcpy(output, values, row_count * layout.get_row_bytes()); break;
    case Storage::fp16:
      std::memset(output, 0, row_count * layout.get_row_bytes());
      for (int64_t row = 0; row < row_count; ++row)
        extract_halves(values + row * width, width, halves + row * layout.get_row_bytes() / 2);
      break;
    case Storage::fp16_pair:
      for (int64_t part = 0; part < 2 * row_count; ++part)
        extract_halves(values + part / 2 * width, width, halves + part * width);
  }
}

// Loads `frame_count` values of `row`, starting at frame `first_frame` of its block.
void load_row(const ReorderedLayout& layout, const char* row, int first_frame, int frame_count,
              float* values) {
  if (layout.storage == Storage::fp32) {
    std::copy_n(reinterpret_cast<const float*>(row) + first_frame, frame_count, values);
    return;
  }
  const Half* halves = reinterpret_cast<const Half*>(row) + first_frame;
  std::fill_n(values, frame_count, 0.F);
  add_halves(halves, frame_count, values);
  if (layout.storage == Storage::fp16_pair) add_halves(halves + layout.frames_per_block, frame_count, values);
}

// Returns the largest finite |re| or |im| of one record. `index` is a flat index into
// [frame][transmit][channel].
float find_record_peak(const ChannelView& view, const void* input, int64_t index) {
  const int64_t record_count = std::ssize(view.record_offsets);
  const int64_t first_sample = view.get_first_sample(index % record_count);
  float peak = 0;
  visit_scalars(view.type, input, [&](const auto* scalars) HWY_ATTR {
    scalars += 2 * (index / record_count * view.frame_stride + view.record_offsets[index % record_count]);
    float local_peak = 0;
#pragma omp simd reduction(max : local_peak)
    for (int64_t sample = first_sample; sample < view.sample_count; ++sample)
      for (int part = 0; part < 2; ++part) {
        const float magnitude =
            std::fabs(static_cast<float>(scalars[2 * sample * view.sample_stride + part]));
        local_peak = fast_max(local_peak, magnitude <= FLT_MAX ? magnitude : 0);
      }
    peak = local_peak;
  });
  return peak;
}

// Describes the frames of one record that are transposed to [sample][re, im][frame in block].
template <class Scalar>
struct TransposeArgs {
  const Scalar* source;
  int64_t frame_stride, sample_stride;  // in scalars
  int64_t frame_count, sample_count, width;
  float real_gain, imaginary_gain;
};

template <class Scalar>
void transpose_elementwise(const TransposeArgs<Scalar> args, float* HWY_RESTRICT destination) {
  for (int64_t frame = 0; frame < args.frame_count; ++frame)
    for (int64_t s = 0; s < args.sample_count; ++s) {
      const Scalar* source = args.source + frame * args.frame_stride + s * args.sample_stride;
      destination[2 * s * args.width + frame] = source[0] * args.real_gain;
      destination[(2 * s + 1) * args.width + frame] = source[1] * args.imaginary_gain;
    }
}

// If samples are contiguous, loads 16 bytes from each of kLaneCount frames at a time. The last iteration
// along each axis may overlap the previous one.
template <class Scalar, size_t kMaxLanes = 8>
void transpose_frames(const TransposeArgs<Scalar> args, float* HWY_RESTRICT destination) {
  const hn::CappedTag<float, kMaxLanes> d;
  constexpr int64_t kLaneCount = hn::MaxLanes(decltype(d)()), kSampleCount = 8 / sizeof(Scalar);
  if constexpr (kLaneCount > 4)
    if (args.frame_count < kLaneCount) return transpose_frames<Scalar, 4>(args, destination);
  if (args.sample_stride != 2 || args.frame_count < kLaneCount || args.sample_count < kSampleCount)
    return transpose_elementwise(args, destination);

  const auto real_gain = hn::Set(d, args.real_gain), imaginary_gain = hn::Set(d, args.imaginary_gain);
  for (int64_t f = 0; f < args.frame_count; f += kLaneCount)
    for (int64_t s = 0; s < args.sample_count; s += kSampleCount) {
      const int64_t frame = std::min(f, args.frame_count - kLaneCount);
      const int64_t sample = std::min(s, args.sample_count - kSampleCount);
      const Scalar* source = args.source + frame * args.frame_stride + 2 * sample;
      // Prefetches the same offset in the next chunk, for one or two of the frames.
      for (int64_t lane = s / kSampleCount % 4; lane < kLaneCount; lane += 4)
        __builtin_prefetch(source + lane * args.frame_stride + 2 * args.sample_count, 0, 2);
      hn::Vec<decltype(d)> words[4];
      const auto get_quad = [&](size_t lane) HWY_ATTR {
        return reinterpret_cast<const float*>(source + lane * args.frame_stride);
      };
      load_quads(d, get_quad, words);
      float* row = destination + 2 * sample * args.width + frame;
      for (int k = 0; k < kSampleCount; ++k, row += 2 * args.width) {
        hn::Vec<decltype(d)> re, im;
        if constexpr (std::is_same_v<Scalar, float>) {
          re = words[2 * k];
          im = words[2 * k + 1];
        } else {
          const auto packed = hn::BitCast(hn::RebindToSigned<decltype(d)>(), words[k]);
          re = hn::ConvertTo(d, hn::ShiftRight<16>(hn::ShiftLeft<16>(packed)));
          im = hn::ConvertTo(d, hn::ShiftRight<16>(packed));
        }
        hn::StoreU(re * real_gain, d, row);
        hn::StoreU(im * imaginary_gain, d, row + args.width);
      }
    }
}

// `index` is a flat index into [block][transmit][channel].
void reorder_record(const ReorderJob& job, const TransformArgs& args, float gain, int64_t index) {
  const ChannelView& view = job.input;
  const ReorderedLayout& layout = job.layout;
  const int64_t record_count = std::ssize(view.record_offsets), width = layout.frames_per_block;
  const int64_t first_frame = index / record_count * width;
  const int64_t frame_count = std::min(width, view.frame_count - first_frame);
  const int64_t offset = first_frame * view.frame_stride + view.record_offsets[index % record_count];
  const int64_t sample_bytes = int64_t{2} * layout.get_row_bytes(), chunk_size = kTileSize / (2 * width);
  const float imaginary_gain = job.conjugate ? -gain : gain;
  char* output =
      static_cast<char*>(args.output) + ReorderedLayout::kHeaderBytes + index * layout.get_record_bytes();

  for (int64_t first_sample = 0; first_sample < view.sample_count; first_sample += chunk_size) {
    const int64_t sample_count = std::min(chunk_size, view.sample_count - first_sample);
    const int64_t stride = 2 * view.sample_stride;
    alignas(64) float tile[kTileSize];  // [sample][re, im][frame]
    const int64_t blanked_count =
        std::clamp<int64_t>(view.get_first_sample(index % record_count) - first_sample, 0, sample_count);
    if (frame_count < width || blanked_count > 0) std::fill_n(tile, sample_count * 2 * width, 0.F);
    visit_scalars(view.type, args.input, [&]<class Scalar>(const Scalar* scalars) HWY_ATTR {
      transpose_frames<Scalar>(
          {scalars + 2 * offset + (first_sample + blanked_count) * stride, 2 * view.frame_stride, stride,
           frame_count, sample_count - blanked_count, width, gain, imaginary_gain},
          tile + 2 * blanked_count * width);
    });
    store_rows(layout, tile, 2 * sample_count, output + first_sample * sample_bytes);
  }
  std::memset(output + view.sample_count * sample_bytes, 0, ReorderedLayout::kPadSampleCount * sample_bytes);
}

// `index` is a flat index into [block][transmit][channel] of the output.
void convert_record(const ReorderedLayout& in_layout, const char* input, const ReorderedLayout& out_layout,
                    char* output, int64_t index) {
  const int64_t record_count = int64_t{out_layout.transmit_count} * out_layout.channel_count;
  const int64_t row_count = int64_t{2} * out_layout.sample_count;
  const int first_frame = static_cast<int>(index / record_count) * out_layout.frames_per_block;
  const int end_frame = std::min(first_frame + out_layout.frames_per_block, out_layout.frame_count);
  char* record = output + ReorderedLayout::kHeaderBytes + index * out_layout.get_record_bytes();
  std::memset(record, 0, out_layout.get_record_bytes());
  const int64_t remainder_offset = in_layout.find_remainder(input);
  for (int frame = first_frame; frame < end_frame;) {
    const int column = frame % in_layout.frames_per_block;
    const int frame_count = std::min(end_frame - frame, in_layout.frames_per_block - column);
    const char* source = input + in_layout.get_record_offset(frame / in_layout.frames_per_block, 0, 0) +
                         index % record_count * in_layout.get_record_bytes();
    for (int64_t row = 0; row < row_count; ++row) {
      const char* source_row = source + row * in_layout.get_row_bytes();
      float* values =
          reinterpret_cast<float*>(record + row * out_layout.get_row_bytes()) + frame - first_frame;
      load_row(in_layout, source_row, column, frame_count, values);
      if (remainder_offset != 0)
        add_halves(reinterpret_cast<const Half*>(source_row + remainder_offset) + column, frame_count,
                   values);
    }
    frame += frame_count;
  }
}

}  // namespace
}  // namespace sono::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sono {
namespace {

HWY_EXPORT(find_record_peak);
HWY_EXPORT(reorder_record);
HWY_EXPORT(convert_record);

int64_t count_records(const ReorderedLayout& layout) {
  return int64_t{layout.get_block_count()} * layout.transmit_count * layout.channel_count;
}

class ReorderPlan final : public Plan<ReorderJob> {
 public:
  ReorderPlan(Device& /*device*/, ReorderJob job) : job_(std::move(job)) {}

  void run(Queue& /*queue*/, const TransformArgs& args) override {
    const float gain = job_.layout.storage == Storage::fp32 ? 1 : compute_fp16_gain(args.input);
    std::memset(args.output, 0, ReorderedLayout::kHeaderBytes);
    *static_cast<float*>(args.output) = 1 / gain;
    const int64_t grain = 1 + (1 << 16) / job_.layout.get_record_bytes();
    parallel_for(count_records(job_.layout), grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) HWY_DYNAMIC_DISPATCH(reorder_record)(job_, args, gain, i);
    });
  }

 private:
  float compute_fp16_gain(const void* input) const {
    const ChannelView& view = job_.input;
    std::mutex mutex;
    float peak = 0;
    parallel_for(view.frame_count * std::ssize(view.record_offsets), 64, [&](int64_t begin, int64_t end) {
      float local_peak = 0;
      for (int64_t i = begin; i < end; ++i)
        local_peak = std::max(local_peak, HWY_DYNAMIC_DISPATCH(find_record_peak)(view, input, i));
      const std::scoped_lock lock(mutex);
      peak = std::max(peak, local_peak);
    });
    // The maximum exponent of 126 keeps both the gain and its inverse normal floats.
    return peak == 0 ? 1 : std::ldexp(1.F, std::min(14 - std::ilogb(peak), 126));
  }

  ReorderJob job_;
};

const bool is_registered = get_cpu_registry().add<ReorderJob, ReorderPlan>();

}  // namespace

void convert_reordered(const ReorderedLayout& in_layout, const void* input, const ReorderedLayout& out_layout,
                       void* output) {
  std::memcpy(output, input, ReorderedLayout::kHeaderBytes);
  parallel_for(count_records(out_layout), 4, [&](int64_t begin, int64_t end) {
    const auto convert_kernel = HWY_DYNAMIC_DISPATCH(convert_record);
    for (int64_t i = begin; i < end; ++i)
      convert_kernel(in_layout, static_cast<const char*>(input), out_layout, static_cast<char*>(output), i);
  });
}

}  // namespace sono
#endif
