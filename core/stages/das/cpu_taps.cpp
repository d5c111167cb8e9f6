// The loops are vectorized across the voxels of a tile. Square roots and sines have long dependency chains,
// so those loops use simdlen(32) to interleave several vectors.
#include "core/stages/das/cpu_taps.hpp"

#include <algorithm>
#include <bit>

#include "core/device/cpu_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/stages/das/cpu_taps.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sono::HWY_NAMESPACE {
namespace {

// The transmit or receive path of each voxel. add_phase() multiplies the weight by the carrier phasor, so
// that combining two paths takes a complex product and no sine.
struct TilePaths {
  alignas(64) float delay[kTileSize], re[kTileSize], im[kTileSize];
};

// Calls compute_path(position, index in the tile) for each voxel. Returns whether any weight is nonzero.
template <class PathFunction>
HWY_INLINE bool trace_paths(const Tile& tile, TilePaths& HWY_RESTRICT paths,
                            const PathFunction& compute_path) {
  int has_weight = 0;
#pragma omp simd simdlen(32) reduction(| : has_weight)
  for (int v = 0; v < kTileSize; ++v) {
    const Path path = compute_path(Vec3f{tile.x[v], tile.y[v], tile.z[v]}, v);
    paths.delay[v] = path.delay;
    paths.re[v] = path.weight;
    has_weight |= path.weight != 0 ? 1 : 0;
  }
  return has_weight != 0;
}

void add_phase(Carrier carrier, float phase_offset, TilePaths& paths) {
#pragma omp simd simdlen(32)
  for (int v = 0; v < kTileSize; ++v) {
    const Complex rotation = phasor(carrier.compute_turns(paths.delay[v], phase_offset));
    paths.im[v] = paths.re[v] * rotation.im;
    paths.re[v] *= rotation.re;
  }
}

// Makes wave.wavefront and wave.is_windowed compile-time constants, so that the loop has no branch.
template <Wavefront kWavefront>
bool trace_wavefront(TransmitModel wave, const Path* table, const Tile& tile, TilePaths& paths) {
  const auto trace_wave = [&](bool is_windowed) HWY_ATTR __attribute__((always_inline)) {
    wave.wavefront = kWavefront;
    wave.is_windowed = is_windowed;
    return trace_paths(tile, paths, [&](Vec3f voxel, int v) HWY_ATTR __attribute__((always_inline)) {
      return compute_transmit_path(wave, {.paths = table}, 0, voxel, v);
    });
  };
  return wave.is_windowed ? trace_wave(true) : trace_wave(false);
}

bool trace_transmit(const DasJob& job, int transmit, const Tile& tile, TilePaths& paths) {
  const TransmitModel& wave = job.transmits[transmit];
  Path table[kTileSize];
  switch (wave.wavefront) {
    case Wavefront::plane: return trace_wavefront<Wavefront::plane>(wave, nullptr, tile, paths);
    case Wavefront::spherical: return trace_wavefront<Wavefront::spherical>(wave, nullptr, tile, paths);
    case Wavefront::instant: std::fill_n(table, kTileSize, Path{0, 1}); break;
    case Wavefront::table:
      for (int v = 0; v < kTileSize; ++v)
        table[v] = job.paths[transmit * job.grid.get_voxel_count() + tile.voxel[v]];
      break;
    case Wavefront::earliest:
      std::fill_n(paths.delay, kTileSize, INFINITY);
      for (const Firing firing : std::span(job.firings).subspan(wave.first_firing, wave.firing_count))
        for (int v = 0; v < kTileSize; ++v)
          paths.delay[v] =
              fast_min(paths.delay[v], compute_earliest_delay(&firing, 1, {tile.x[v], tile.y[v], tile.z[v]}));
      for (int v = 0; v < kTileSize; ++v) table[v] = {paths.delay[v], 1};
  }
  return trace_wavefront<Wavefront::table>(wave, table, tile, paths);
}

template <ReceiveMode kMode>
bool trace_receive(Aperture aperture, Receiver receiver, const Tile& tile, TilePaths& paths) {
  return trace_paths(tile, paths, [&](Vec3f voxel, int /*v*/) HWY_ATTR {
    return compute_receive_path<kMode>(aperture, receiver.position, receiver.normal, receiver.line, voxel);
  });
}

// Whether any voxel of `tile` is in the f-number cone of `receiver`. This test needs no square root.
bool is_in_cone(Aperture aperture, Receiver receiver, const Tile& tile) {
  int is_inside = 0;
  for (int v = 0; v < kTileSize; ++v) {
    const Path path =
        compute_receive_path<ReceiveMode::boxcar>(aperture, receiver, {tile.x[v], tile.y[v], tile.z[v]});
    is_inside |= path.weight != 0 ? 1 : 0;
  }
  return is_inside != 0;
}

bool trace_receive(const DasJob& job, int element, const Tile& tile, TilePaths& paths) {
  const Aperture& aperture = job.aperture;
  const Receiver& receiver = job.receivers[element];
  switch (aperture.receive_mode) {
    case ReceiveMode::open: return trace_receive<ReceiveMode::open>(aperture, receiver, tile, paths);
    case ReceiveMode::boxcar:
      return is_in_cone(aperture, receiver, tile) &&
             trace_receive<ReceiveMode::boxcar>(aperture, receiver, tile, paths);
    case ReceiveMode::tapered:
      return is_in_cone(aperture, receiver, tile) &&
             trace_receive<ReceiveMode::tapered>(aperture, receiver, tile, paths);
    case ReceiveMode::lines:
    case ReceiveMode::general: break;
  }
  return trace_receive<ReceiveMode::general>(aperture, receiver, tile, paths);
}

// Returns whether any tap has a nonzero weight.
bool compute_taps(const ReorderedLayout& layout, const TilePaths& tx, const TilePaths& rx,
                  Taps& HWY_RESTRICT taps) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::CappedTag<float, 16> d;
  const hn::RebindToSigned<decltype(d)> di;
  const auto zero = hn::Zero(d), one = hn::Set(d, 1);
  const auto end = hn::Set(d, static_cast<float>(layout.sample_count));
  const int sample_stride = 2 * layout.frames_per_block;
  auto min_sample = end, max_sample = zero;
  for (size_t v = 0; v < kTileSize; v += hn::Lanes(d)) {
    const auto position = hn::Load(d, tx.delay + v) + hn::Load(d, rx.delay + v);
    const auto tx_re = hn::Load(d, tx.re + v), tx_im = hn::Load(d, tx.im + v);
    const auto rx_re = hn::Load(d, rx.re + v), rx_im = hn::Load(d, rx.im + v);
    const auto re = hn::NegMulAdd(tx_im, rx_im, tx_re * rx_re);
    const auto im = hn::MulAdd(tx_im, rx_re, tx_re * rx_im);
    // Taps with zero weight point to the padding, so that they cannot propagate a NaN from the record.
    const auto is_active =
        hn::And(hn::And(position > hn::Neg(one), position < end), hn::Abs(re) + hn::Abs(im) > zero);
    const auto safe_position = hn::IfThenElse(is_active, hn::Max(position, zero), end);
    const auto sample = hn::Floor(safe_position);
    // For a position in (-1, 0), only sample 0 contributes: `weight` scales it, and the ratio is 0.
    const auto weight = one - hn::Abs(position - sample);
    hn::Store(hn::ShiftLeftSame(hn::ConvertTo(di, sample), std::countr_zero<unsigned>(sample_stride)), di,
              taps.offset + v);
    hn::Store(hn::IfThenElseZero(is_active, (safe_position - sample) / weight), d, taps.ratio + v);
    hn::Store(hn::IfThenElseZero(is_active, re * weight), d, taps.re + v);
    hn::Store(hn::IfThenElseZero(is_active, im * weight), d, taps.im + v);
    min_sample = hn::Min(min_sample, sample);
    max_sample = hn::Max(max_sample, hn::IfThenElseZero(is_active, sample));
  }
  taps.first = static_cast<int>(hn::GetLane(hn::MinOfLanes(d, min_sample))) * sample_stride;
  taps.last = static_cast<int>(hn::GetLane(hn::MaxOfLanes(d, max_sample))) * sample_stride;
  return taps.first <= taps.last;
}

void trace_records(const TiledDas& das, const Tile& tile, Taps* taps,
                   const std::function<Taps*()>& get_next_slot) {
  const DasJob& job = das.get_job();
  int first_transmit = 0;
  for (const std::vector<Record>& group : das.get_groups()) {
    TilePaths tx[kTransmitsPerGroup], rx;
    bool has_tx_weight[kTransmitsPerGroup] = {}, has_rx_weight = false;
    for (int i = 0; i < std::min(kTransmitsPerGroup, job.layout.transmit_count - first_transmit); ++i) {
      has_tx_weight[i] = trace_transmit(job, first_transmit + i, tile, tx[i]);
      if (has_tx_weight[i]) add_phase(job.carrier, job.transmits[first_transmit + i].initial_turns, tx[i]);
    }
    int element = -1;
    for (const Record& record : group) {
      const int i = record.transmit - first_transmit;
      if (!has_tx_weight[i]) continue;
      if (record.element != element) {
        element = record.element;
        has_rx_weight = trace_receive(job, element, tile, rx);
        if (has_rx_weight) add_phase(job.carrier, 0, rx);
      }
      if (!has_rx_weight || !compute_taps(job.layout, tx[i], rx, *taps)) continue;
      taps->record = job.layout.get_record_offset(0, record.transmit, record.channel) / 4;
      taps = get_next_slot();
    }
    first_transmit += kTransmitsPerGroup;
  }
}

}  // namespace
}  // namespace sono::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sono {

HWY_EXPORT(trace_records);

void trace_tile(const TiledDas& das, int64_t index, Taps* taps, const std::function<Taps*()>& get_next_slot) {
  HWY_DYNAMIC_DISPATCH(trace_records)(das, das.make_tile(index), taps, get_next_slot);
}

}  // namespace sono
#endif
