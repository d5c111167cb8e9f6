#include "core/stages/das/cpu_sums.hpp"

#include <hwy/cache_control.h>

#include <algorithm>

#include "core/device/cpu_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/stages/das/cpu_sums.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/stages/common/cpu_quads.hpp"

HWY_BEFORE_NAMESPACE();
namespace sono::HWY_NAMESPACE {
namespace {

constexpr int kLineBytes = 64, kLineFloats = 16;
// AMD Zen is faster with prefetches into L1. AVX-512 usually implies a Xeon, which supports more outstanding
// requests to L2.
constexpr int kLocality = HWY_TARGET == HWY_AVX3 ? 2 : 3;
constexpr int kChunkCount = kTileSize / kBatchSize;

// Prefetches a memory range in kChunkCount equal chunks.
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(const void* data, int bytes, int step)
      : address_(reinterpret_cast<uintptr_t>(data)),
        step_(step),
        steps_per_chunk_(ceil_div(bytes, kChunkCount * step)) {}

  HWY_INLINE void prefetch_chunk() {
    for (int i = 0; i < steps_per_chunk_; ++i, address_ += step_) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(address_), 0, kLocality);
    }
  }

 private:
  uintptr_t address_ = 0, step_ = 0;  // integers, because the last chunk may extend past the allocation
  int steps_per_chunk_ = 0;
};

// The taps and samples that are read after the current block. Their addresses are too irregular for the
// hardware prefetcher.
struct Lookahead {
  const float* input;
  int frame_count;
  std::span<const Taps> sample_records, tap_records;

  HWY_INLINE Prefetcher prefetch_taps(size_t record) const {
    return record < tap_records.size() ? Prefetcher(&tap_records[record], sizeof(Taps), kLineBytes)
                                       : Prefetcher();
  }
  // Skips a record whose taps are sparse in its sample range, and the unused second cache line of a row.
  HWY_INLINE Prefetcher prefetch_samples(size_t record, int block_size) const {
    if (record >= sample_records.size()) return {};
    const Taps& taps = sample_records[record];
    const int float_count = taps.last - taps.first + 4 * block_size;
    if (float_count > 16 * block_size * kTileSize) return {};
    const float* first_value = input + taps.record + taps.first;
    return 4 * block_size > kLineBytes && 4 * frame_count <= kLineBytes
               ? Prefetcher(first_value, 4 * float_count, 2 * kLineBytes)
               : Prefetcher(first_value, 4 * float_count, kLineBytes);
  }
};

// Adds the first kFrameCount frames of one block to sums[voxel][re, im][frame in block].
template <int kWidth, int kFrameCount = kWidth>
HWY_NOINLINE void add_block(std::span<const Taps> batch, const float* const* records, int frame_count,
                            const Lookahead& lookahead, float* HWY_RESTRICT sums) {
  constexpr int kStep = std::clamp<int>(HWY_LANES(float), 8, 16);  // a narrower vector would be no faster
  if constexpr (kWidth == kMaxBlockFrameCount && kFrameCount > kStep)
    if (frame_count <= kFrameCount - kStep)
      return add_block<kWidth, kFrameCount - kStep>(batch, records, frame_count, lookahead, sums);
  const hn::CappedTag<float, kFrameCount & -kFrameCount> d;
  constexpr int64_t kLaneCount = hn::MaxLanes(decltype(d)()), kVectorCount = kFrameCount / kLaneCount;
  constexpr int64_t kPitch = kWidth;
  // With few vectors, each product has a separate accumulator, to shorten the dependency chain.
  constexpr int kLastSum = kVectorCount <= 2 ? 1 : 0;
  Prefetcher next_taps, next_samples;
  for (size_t v = 0; v < kTileSize; ++v, sums += 2 * kPitch) {
    if (v % kChunkCount == 0) {
      next_taps = lookahead.prefetch_taps(v / kChunkCount);
      next_samples = lookahead.prefetch_samples(v / kChunkCount, kWidth);
    }
    next_taps.prefetch_chunk();
    next_samples.prefetch_chunk();
    hn::Vec<decltype(d)> sum_re[kLastSum + 1][kVectorCount], sum_im[kLastSum + 1][kVectorCount];
    for (int i = 0; i < kVectorCount; ++i) {
      sum_re[kLastSum][i] = sum_im[kLastSum][i] = hn::Zero(d);
      sum_re[0][i] = hn::Load(d, sums + i * kLaneCount);
      sum_im[0][i] = hn::Load(d, sums + kPitch + i * kLaneCount);
    }
#pragma GCC unroll 8
    for (size_t r = 0; r < kBatchSize; ++r) {
      if (r == batch.size()) break;
      const Taps& taps = batch[r];
      const float* sample = records[r] + taps.offset[v];
      const auto ratio = hn::Set(d, taps.ratio[v]);
      const auto weight_re = hn::Set(d, taps.re[v]), weight_im = hn::Set(d, taps.im[v]);
      for (int i = 0; i < kVectorCount; ++i, sample += kLaneCount) {
        const auto re = hn::MulAdd(hn::LoadU(d, sample + 2 * kPitch), ratio, hn::LoadU(d, sample));
        const auto im = hn::MulAdd(hn::LoadU(d, sample + 3 * kPitch), ratio, hn::LoadU(d, sample + kPitch));
        sum_re[0][i] = hn::MulAdd(re, weight_re, sum_re[0][i]);
        sum_im[0][i] = hn::MulAdd(re, weight_im, sum_im[0][i]);
        sum_re[kLastSum][i] = hn::NegMulAdd(im, weight_im, sum_re[kLastSum][i]);
        sum_im[kLastSum][i] = hn::MulAdd(im, weight_re, sum_im[kLastSum][i]);
      }
    }
    for (int i = 0; i < kVectorCount; ++i) {
      hn::Store(kLastSum ? sum_re[0][i] + sum_re[kLastSum][i] : sum_re[0][i], d, sums + i * kLaneCount);
      hn::Store(kLastSum ? sum_im[0][i] + sum_im[kLastSum][i] : sum_im[0][i], d,
                sums + kPitch + i * kLaneCount);
    }
  }
}

// Adds to sums[re, im][frame][voxel].
template <int kWidth>
void add_narrow_block(std::span<const Taps> batch, const float* input, float* HWY_RESTRICT sums) {
  const hn::CappedTag<float, 16> d;
  for (const Taps& taps : batch)
    for (size_t v = 0; v < kTileSize; v += hn::Lanes(d)) {
      hn::Vec<decltype(d)> x[4 * kWidth];  // [sample][re, im][frame]
      for (int q = 0; q < kWidth; ++q) {
        const float* quads = input + taps.record + 4 * q;
        load_quads(d, [&](size_t lane) HWY_ATTR { return quads + taps.offset[v + lane]; }, x + 4 * q);
      }
      for (int i = 0; i < 2 * kWidth; ++i)
        x[i] = hn::MulAdd(x[2 * kWidth + i], hn::Load(d, taps.ratio + v), x[i]);
      const auto weight_re = hn::Load(d, taps.re + v), weight_im = hn::Load(d, taps.im + v);
      for (int64_t f = 0; f < kWidth; ++f) {
        float *re = sums + f * kTileSize + v, *im = sums + (kWidth + f) * kTileSize + v;
        hn::Store(hn::NegMulAdd(x[kWidth + f], weight_im, hn::MulAdd(x[f], weight_re, hn::Load(d, re))), d,
                  re);
        hn::Store(hn::MulAdd(x[kWidth + f], weight_re, hn::MulAdd(x[f], weight_im, hn::Load(d, im))), d, im);
      }
    }
}

template <int kWidth>
void add_blocks(TileSums& sums, std::span<const Taps> batch, std::span<const Taps> pending) {
  if constexpr (kWidth > 1)
    if (sums.layout.frames_per_block < kWidth) return add_blocks<kWidth / 2>(sums, batch, pending);
  if constexpr (kWidth <= kMaxNarrowFrameCount) {
    for (const Taps& taps : pending.first(std::min(batch.size(), pending.size())))
      for (const int offset : {taps.first, taps.last + 4 * kWidth - 1})
        __builtin_prefetch(sums.input + taps.record + offset);
    add_narrow_block<kWidth>(batch, sums.input, sums.values);
  } else {
    const float* input = sums.input;
    for (int first_frame = 0; first_frame < sums.frame_count;
         first_frame += kWidth, input += sums.block_stride) {
      const int remaining_count = sums.frame_count - first_frame - kWidth;
      const Lookahead lookahead =
          remaining_count > 0 ? Lookahead{input + sums.block_stride, remaining_count, batch}
                              : Lookahead{sums.input, sums.frame_count, pending,
                                          pending.subspan(std::min<size_t>(kBatchSize, pending.size()))};
      const float* records[kBatchSize];
      for (size_t r = 0; r < batch.size(); ++r) records[r] = input + batch[r].record;
      add_block<kWidth>(batch, records, sums.frame_count - first_frame, lookahead,
                        sums.values + 2 * first_frame * kTileSize);
    }
  }
}

void add_batch(TileSums& sums, std::span<const Taps> batch, std::span<const Taps> pending) {
  add_blocks<kMaxBlockFrameCount>(sums, batch, pending);
}

void write_sums(const TileSums& sums) {
  const int64_t block_size = sums.layout.frames_per_block, frame_count = sums.frame_count;
  const float scale = sums.scale;
  const hn::CappedTag<float, kLineFloats> d;
  // A large output is written with non-temporal stores of full cache lines, which avoids reading it first.
  const bool is_streaming = sums.is_large && 2 * sums.layout.frame_count % kLineFloats == 0 &&
                            reinterpret_cast<uintptr_t>(sums.rows[0]) % 64 == 0;
  for (int64_t v = 0; v < kTileSize; ++v) {
    alignas(64) float staging[2 * kFramesPerPass];
    float* HWY_RESTRICT row = is_streaming ? staging : sums.rows[v];
    if (block_size <= kMaxNarrowFrameCount) {
      for (int64_t i = 0; i < 2 * frame_count; ++i)
        row[i] = scale * sums.values[(i % 2 * block_size + i / 2) * kTileSize + v];
      continue;
    }
    for (int64_t first_frame = 0; first_frame < frame_count; first_frame += block_size) {
      const float* sum = sums.values + 2 * (first_frame * kTileSize + v * block_size);
      for (int64_t f = 0; f < std::min(block_size, frame_count - first_frame); ++f) {
        row[2 * (first_frame + f)] = scale * sum[f];
        row[2 * (first_frame + f) + 1] = scale * sum[block_size + f];
      }
    }
    if (is_streaming)
      for (int64_t i = 0; i < 2 * frame_count; i += hn::MaxLanes(d))
        hn::Stream(hn::Load(d, row + i), d, sums.rows[v] + i);
  }
  if (is_streaming) hwy::FlushStream();
}

}  // namespace
}  // namespace sono::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sono {

HWY_EXPORT(add_batch);
HWY_EXPORT(write_sums);

TileSums::TileSums(const TiledDas& das, const TransformArgs& args, int64_t tile, int first_frame)
    : layout(das.get_job().layout),
      frame_count(std::min(kFramesPerPass, layout.frame_count - first_frame)),
      block_stride((layout.get_record_offset(1, 0, 0) - layout.get_record_offset(0, 0, 0)) / 4),
      is_large(das.get_job().grid.get_voxel_count() * layout.frame_count * sizeof(Complex) > 8 << 20),
      scale(*static_cast<const float*>(args.input)),
      input(static_cast<const float*>(args.input) + first_frame / layout.frames_per_block * block_stride) {
  std::ranges::transform(das.get_voxels(tile), rows, [&](int64_t voxel) {
    return static_cast<float*>(args.output) + 2 * (voxel * layout.frame_count + first_frame);
  });
  std::fill_n(values, 2 * round_up(frame_count, layout.frames_per_block) * kTileSize, 0.F);
}

void TileSums::add(std::span<const Taps> batch, std::span<const Taps> pending) {
  HWY_DYNAMIC_DISPATCH(add_batch)(*this, batch, pending);
}

void TileSums::write() const { HWY_DYNAMIC_DISPATCH(write_sums)(*this); }

}  // namespace sono
#endif
