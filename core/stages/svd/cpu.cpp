// The SVD clutter filter on the CPU. All three matrix products are in fp64 and use multiply_rows().
#include <algorithm>

#include "core/base/parallel.hpp"
#include "core/device/cpu_targets.hpp"
#include "core/stages/svd/hermitian_eigen.hpp"
#include "core/stages/svd/job.hpp"

#ifndef SONO_CPU_SVD_PANELS  // Highway compiles this file once per instruction set
#define SONO_CPU_SVD_PANELS
namespace sono {
namespace {

constexpr int64_t kPanelWidth = 8;        // columns
constexpr int64_t kChunkVoxelCount = 64;  // widened to fp64 at a time

// A complex matrix as [panel][row][re, im][column in panel]. Both dimensions are multiples of kPanelWidth.
struct PanelMatrix {
  double* data;
  int64_t row_count;

  double* at(int64_t row, int64_t column) const {
    return data + (column / kPanelWidth * row_count + row) * 2 * kPanelWidth + column % kPanelWidth;
  }
  std::complex<double> get(int64_t row, int64_t column) const {
    return {at(row, column)[0], at(row, column)[kPanelWidth]};
  }
  void set(int64_t row, int64_t column, std::complex<double> value) const {
    at(row, column)[0] = value.real();
    at(row, column)[kPanelWidth] = value.imag();
  }
  void zero(int64_t column_count) const {
    std::fill_n(data, 2 * row_count * round_up(column_count, kPanelWidth), 0.0);
  }
};

// Up to kChunkVoxelCount rows of the input.
struct Chunk {
  const Complex* values;
  int64_t voxel_count, frame_count;
  const Complex* prefetch;  // the next chunk, which has the same size
};

// output = X basis back_projection, plus X unless `is_retained`
struct Projection {
  PanelMatrix basis, back_projection;  // [frame][component], [component][frame]
  int64_t component_count;
  bool is_retained;
};

}  // namespace
}  // namespace sono
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/stages/svd/cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sono::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kRowCount = 4;  // rows whose sums stay in registers

// c += a b, or a^H b if kAdjoint, for kRowCount rows starting at `row` and the first `column_count` columns.
template <bool kAdjoint>
void multiply_rows(PanelMatrix a, PanelMatrix b, PanelMatrix c, int64_t row, int64_t column_count,
                   int64_t depth) {
  const hn::CappedTag<double, kPanelWidth> d;
  for (int64_t column = 0; column < column_count; column += hn::MaxLanes(d)) {
    double* sums = c.at(row, column);
    hn::Vec<decltype(d)> re[kRowCount], im[kRowCount];
    for (int i = 0; i < kRowCount; ++i) {
      re[i] = hn::Load(d, sums + 2 * kPanelWidth * i);
      im[i] = hn::Load(d, sums + 2 * kPanelWidth * i + kPanelWidth);
    }
    const double *left = kAdjoint ? a.at(0, row) : a.at(row, 0), *right = b.at(0, column);
    for (int64_t k = 1; k <= depth; ++k, right += 2 * kPanelWidth) {
      const auto b_re = hn::Load(d, right), b_im = hn::Load(d, right + kPanelWidth);
      for (int i = 0; i < kRowCount; ++i) {
        const double* value = left + (kAdjoint ? i : 2 * kPanelWidth * i);
        const auto a_re = hn::Set(d, value[0]), a_im = hn::Set(d, value[kPanelWidth]);
        re[i] = hn::MulAdd(a_re, b_re, re[i]);
        im[i] = hn::MulAdd(a_re, b_im, im[i]);
        re[i] = kAdjoint ? hn::MulAdd(a_im, b_im, re[i]) : hn::NegMulAdd(a_im, b_im, re[i]);
        im[i] = kAdjoint ? hn::NegMulAdd(a_im, b_re, im[i]) : hn::MulAdd(a_im, b_re, im[i]);
      }
      left += kAdjoint               ? 2 * kPanelWidth
              : k % kPanelWidth != 0 ? 1
                                     : 2 * kPanelWidth * a.row_count - (kPanelWidth - 1);
    }
    for (int i = 0; i < kRowCount; ++i) {
      hn::Store(re[i], d, sums + 2 * kPanelWidth * i);
      hn::Store(im[i], d, sums + 2 * kPanelWidth * i + kPanelWidth);
    }
  }
}

constexpr hn::CappedTag<double, kPanelWidth> d64;
constexpr hn::Rebind<float, hn::CappedTag<double, kPanelWidth>> d32;
constexpr int64_t kLaneCount = hn::MaxLanes(d64);

// Calls copy(panel row, index of its first value in `chunk`, column count) for each panel row of `x`.
template <class Copy>
HWY_INLINE void for_each_panel_row(const Chunk& chunk, PanelMatrix x, const Copy& copy) {
  const int64_t tail_start = chunk.frame_count / kPanelWidth * kPanelWidth;
  for (int64_t v = 0; v < chunk.voxel_count; ++v) {
    for (int64_t f = 0; f < tail_start; f += kPanelWidth)
      copy(x.at(v, f), v * chunk.frame_count + f, kPanelWidth);
    if (tail_start < chunk.frame_count)
      copy(x.at(v, tail_start), v * chunk.frame_count + tail_start, chunk.frame_count - tail_start);
  }
}

void widen_chunk(const Chunk& chunk, PanelMatrix x) {
  if (chunk.voxel_count < kChunkVoxelCount || chunk.frame_count % kPanelWidth != 0) x.zero(chunk.frame_count);
  for_each_panel_row(chunk, x, [&](double* row, int64_t offset, int64_t column_count) HWY_ATTR {
    int64_t i = 0;
    for (decltype(hn::Zero(d32)) re, im; i + kLaneCount <= column_count; i += kLaneCount) {
      hn::LoadInterleaved2(d32, &chunk.values[offset + i].re, re, im);
      hn::Store(hn::PromoteTo(d64, re), d64, row + i);
      hn::Store(hn::PromoteTo(d64, im), d64, row + kPanelWidth + i);
    }
    for (; i < column_count; ++i) {
      row[i] = chunk.values[offset + i].re;
      row[kPanelWidth + i] = chunk.values[offset + i].im;
    }
  });
}

// Prefetches part `slice` of `slice_count` of a chunk-sized array, overlapping the loads with the products.
HWY_INLINE void prefetch_slice(const Chunk& chunk, const Complex* values, int64_t slice,
                               int64_t slice_count) {
  constexpr int64_t kValuesPerLine = 8;
  const int64_t value_count = chunk.voxel_count * chunk.frame_count;
  for (int64_t i = value_count * slice / slice_count; i < value_count * (slice + 1) / slice_count;
       i += kValuesPerLine)
    __builtin_prefetch(values + i, 0, 2);
}

// Accumulates the lower triangle of X^H X, in the row groups whose index modulo `band_count` is `band`.
void accumulate_gram(const Chunk& chunk, const float* weights, PanelMatrix x, PanelMatrix gram, int64_t band,
                     int64_t band_count) {
  widen_chunk(chunk, x);
  for (int64_t voxel = 0; weights && voxel < chunk.voxel_count; ++voxel)
    for (int64_t frame = 0; weights[voxel] == 0 && frame < chunk.frame_count; ++frame)
      x.set(voxel, frame, 0.0 * x.get(voxel, frame));  // multiplying by 0 preserves NaN
  for (int64_t row = band * kRowCount; row < chunk.frame_count; row += band_count * kRowCount) {
    prefetch_slice(chunk, chunk.prefetch, row / kRowCount, ceil_div(chunk.frame_count, kRowCount));
    multiply_rows<true>(x, x, gram, row, row + kRowCount, chunk.voxel_count);
  }
}

void project_chunk(const Chunk& chunk, const Projection& projection, PanelMatrix x, PanelMatrix coefficients,
                   Complex* output) {
  widen_chunk(chunk, x);
  coefficients.zero(projection.component_count);
  for (int64_t row = 0; row < chunk.voxel_count; row += kRowCount) {
    prefetch_slice(chunk, output, row / kRowCount, kChunkVoxelCount / kRowCount);
    multiply_rows<false>(x, projection.basis, coefficients, row, projection.component_count,
                         chunk.frame_count);
  }
  if (projection.is_retained) x.zero(chunk.frame_count);
  for (int64_t row = 0; row < chunk.voxel_count; row += kRowCount) {
    prefetch_slice(chunk, chunk.prefetch, row / kRowCount, kChunkVoxelCount / kRowCount);
    multiply_rows<false>(coefficients, projection.back_projection, x, row, chunk.frame_count,
                         projection.component_count);
  }
  for_each_panel_row(chunk, x, [&](const double* row, int64_t offset, int64_t column_count) HWY_ATTR {
    int64_t i = 0;
    for (; i + kLaneCount <= column_count; i += kLaneCount)
      hn::StoreInterleaved2(hn::DemoteTo(d32, hn::Load(d64, row + i)),
                            hn::DemoteTo(d32, hn::Load(d64, row + kPanelWidth + i)), d32,
                            &output[offset + i].re);
    for (; i < column_count; ++i) {
      output[offset + i].re = static_cast<float>(row[i]);
      output[offset + i].im = static_cast<float>(row[kPanelWidth + i]);
    }
  });
}

}  // namespace
}  // namespace sono::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sono {
namespace {

HWY_EXPORT(accumulate_gram);
HWY_EXPORT(project_chunk);

// The Gram matrix is summed over fixed slabs of voxels, then over the slabs in order, so the result is
// independent of the thread count. If kMaxGramValueCount limits the slab count, several workers split the
// rows of each slab.
class SvdPlan final : public Plan<SvdJob> {
 public:
  SvdPlan(Device& device, const SvdJob& job)
      : job_(job),
        pitch_(round_up<int64_t>(job.frame_count, kPanelWidth)),
        chunk_count_(ceil_div(job.voxel_count, kChunkVoxelCount)),
        worker_count_(std::clamp<int64_t>(chunk_count_ / kChunksPerWorker, 1, kMaxWorkerCount)),
        slab_count_(std::clamp<int64_t>(kMaxGramValueCount / (pitch_ * pitch_), 1, worker_count_)),
        grams_(allocate_matrices(device, slab_count_, pitch_)),
        bases_(allocate_matrices(device, 2, pitch_)),
        scratch_(allocate_matrices(device, 2 * worker_count_, kChunkVoxelCount)),
        eigen_(job.frame_count) {}

  void run(Queue& queue, const SvdJob::Args& args) override {
    if (args.should_decompose) decompose(args);
    if (args.totals_ready) queue.record(*args.totals_ready);
    for (int64_t component = 0; component < args.vector_count; ++component) {
      Complex* destination = args.vectors + component * job_.frame_count;
      // A temporal singular vector is the conjugate of an eigenvector of X^H X.
      for (const std::complex<double> value : eigen_.compute_eigenvector(static_cast<int>(component)))
        *destination++ = {static_cast<float>(value.real()), static_cast<float>(-value.imag())};
    }
    if (!args.ranks) return;
    if (!is_finite_) {  // a single non-finite value propagates to every component
      std::fill_n(args.output, job_.voxel_count * job_.frame_count, Complex{NAN, NAN});
      return;
    }
    const Projection projection = make_projection(*args.ranks);
    for_each_worker(worker_count_, [&](int64_t worker) {
      const PanelMatrix x = get_matrix(scratch_, worker, kChunkVoxelCount);
      const PanelMatrix coefficients = get_matrix(scratch_, worker_count_ + worker, kChunkVoxelCount);
      for_each_chunk(args.input, worker, worker_count_, [&](const Chunk& chunk) {
        HWY_DYNAMIC_DISPATCH(project_chunk)
        (chunk, projection, x, coefficients, args.output + (chunk.values - args.input));
      });
    });
  }

 private:
  static constexpr int64_t kMaxWorkerCount = 64, kChunksPerWorker = 4;
  static constexpr int64_t kMaxGramValueCount = 1 << 22;  // total over the Gram matrices of all slabs

  Memory allocate_matrices(Device& device, int64_t matrix_count, int64_t row_count) const {
    return device.allocate(matrix_count * row_count * pitch_ * sizeof(std::complex<double>));
  }
  PanelMatrix get_matrix(const Memory& memory, int64_t index, int64_t row_count) const {
    return {memory.data<double>() + 2 * index * row_count * pitch_, row_count};
  }

  template <class Body>
  static void for_each_worker(int64_t worker_count, const Body& body) {
    parallel_for(worker_count, 1, [&](int64_t begin, int64_t end) {
      for (int64_t worker = begin; worker < end; ++worker) body(worker);
    });
  }
  template <class Body>
  void for_each_chunk(const Complex* input, int64_t part, int64_t part_count, const Body& body) const {
    const int64_t end = chunk_count_ * (part + 1) / part_count;
    for (int64_t chunk = chunk_count_ * part / part_count; chunk < end; ++chunk) {
      const int64_t first_voxel = chunk * kChunkVoxelCount;
      const int64_t voxel_count = std::min(kChunkVoxelCount, job_.voxel_count - first_voxel);
      const int64_t next_voxel = std::min(first_voxel + voxel_count, job_.voxel_count - voxel_count);
      body({input + first_voxel * job_.frame_count, voxel_count, job_.frame_count,
            input + next_voxel * job_.frame_count});
    }
  }

  void compute_gram(const Complex* input, const float* weights) {
    for_each_worker(slab_count_, [&](int64_t slab) { get_matrix(grams_, slab, pitch_).zero(pitch_); });
    const int64_t band_count = worker_count_ / slab_count_;
    for_each_worker(slab_count_ * band_count, [&](int64_t worker) {
      const PanelMatrix x = get_matrix(scratch_, worker, kChunkVoxelCount);
      const PanelMatrix gram = get_matrix(grams_, worker / band_count, pitch_);
      for_each_chunk(input, worker / band_count, slab_count_, [&](const Chunk& chunk) {
        const float* chunk_weights = weights ? weights + (chunk.values - input) / job_.frame_count : nullptr;
        HWY_DYNAMIC_DISPATCH(accumulate_gram)(chunk, chunk_weights, x, gram, worker % band_count, band_count);
      });
    });
    for_each_worker(job_.frame_count, [&](int64_t row) {
      for (int column = 0; column <= row; ++column) {
        std::complex<double> sum = 0;
        for (int64_t slab = 0; slab < slab_count_; ++slab)
          sum += get_matrix(grams_, slab, pitch_).get(row, column);
        eigen_.at(static_cast<int>(row), column) = sum;
      }
    });
  }

  void decompose(const SvdJob::Args& args) {
    compute_gram(args.input, args.weights);
    double trace = 0;
    for (int frame = 0; frame < job_.frame_count; ++frame) trace += eigen_.at(frame, frame).real();
    if (args.totals) *args.totals = trace;
    is_finite_ = eigen_.solve();
    for (int k = 0; k < job_.frame_count; ++k) args.energies[k] = is_finite_ ? eigen_.get_eigenvalue(k) : NAN;
  }

  // Projects onto the removed or the retained components, whichever are fewer.
  Projection make_projection(Ranks ranks) {
    const int removed_count = ranks.get_removed_count(), retained_count = job_.frame_count - removed_count;
    const Projection projection{get_matrix(bases_, 0, pitch_), get_matrix(bases_, 1, pitch_),
                                std::min(removed_count, retained_count), retained_count < removed_count};
    projection.basis.zero(projection.component_count);
    projection.back_projection.zero(pitch_);
    for (int k = 0; k < projection.component_count; ++k) {
      const int index = projection.is_retained ? ranks.tissue + k : ranks.get_component(k, job_.frame_count);
      const auto vector = eigen_.compute_eigenvector(index);
      for (int frame = 0; frame < job_.frame_count; ++frame) {
        const std::complex<double> value = vector[frame];
        projection.basis.set(frame, k, value);
        projection.back_projection.set(k, frame, std::conj(projection.is_retained ? value : -value));
      }
    }
    return projection;
  }

  SvdJob job_;
  int64_t pitch_, chunk_count_, worker_count_, slab_count_;
  Memory grams_, bases_, scratch_;
  HermitianEigen eigen_;
  bool is_finite_ = false;
};

const bool is_registered = get_cpu_registry().add<SvdJob, SvdPlan>();

}  // namespace
}  // namespace sono
#endif
