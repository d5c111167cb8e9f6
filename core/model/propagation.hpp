// Delays, weights and phase of delay-and-sum, for host and device.
// See docs/guides/beamforming.md for the formulas.
//
// Lengths are in samples (c / fs), so a transmit delay plus a receive range is a sample index in the record.
#pragma once

#include "core/base/math.hpp"

namespace sono {

struct Path {
  float delay, weight;
};

// ---- Transmit ----

enum class Wavefront { plane, spherical, earliest, instant, table };

struct Firing {
  Vec3f position, line;  // as in Element, converted to samples
  float delay;
};

// The extent of a transmit beam along one `axis` of its aperture. At height h above the aperture, the beam is
// centred on slope * h and has the half-width half_width * |1 - convergence * h|. Beyond that, its weight
// falls to 0 over a distance of 1 / inverse_margin.
struct BeamEdge {
  Vec3f axis;
  float slope = 0, half_width = INFINITY, inverse_margin = 1;
};

struct TransmitModel {
  Wavefront wavefront = Wavefront::plane;
  float offset = 0;         // sample index of the wave's reference time, including lens and pulse delays
  float initial_turns = 0;  // carrier phase at sample 0
  // For a plane wave, the propagation direction. For a spherical wave, the beam axis divided by the cosine of
  // the cone's half-angle, or zero if the wave only diverges.
  Vec3f direction;
  Vec3f source, source_line;  // if `source_line` is a unit vector, it is the axis of a cylindrical wavefront
  int first_firing = 0, firing_count = 0;

  bool is_windowed = false;
  Vec3f centre, normal;  // of the active aperture
  float convergence = 0;
  BeamEdge edges[2];
};

// The lookup tables of Wavefront::earliest and Wavefront::table.
struct TransmitTables {
  const Firing* firings = nullptr;
  const Path* paths = nullptr;  // [transmit][voxel]; delays are relative to TransmitModel::offset
  int64_t voxel_count = 0;
};

// Returns the vector from the nearest point of a line element to `point`, which is relative to the element's
// centre.
SONO_HD Vec3f get_offset_from_line(Vec3f point, Vec3f line) {
  return point - line * clamp(fast_divide(dot(point, line), dot(line, line) + 1e-20F), -1, 1);
}

SONO_HD float compute_spherical_delay(const TransmitModel& wave, Vec3f voxel) {
  Vec3f d = voxel - wave.source;
  d = d - wave.source_line * dot(d, wave.source_line);
  const float range = fast_sqrt(dot(d, d));
  // Inside the cone, the delay is -range before the focus and +range after it. Outside the cone it varies
  // linearly between the two, as for a plane wave, so it has no discontinuity.
  return dot(wave.direction, wave.direction) == 0 ? range : clamp(dot(d, wave.direction), -range, range);
}

SONO_HD float compute_earliest_delay(const Firing* firings, int firing_count, Vec3f voxel) {
  float min_delay = INFINITY;
  for (int i = 0; i < firing_count; ++i) {
    const Vec3f d = get_offset_from_line(voxel - firings[i].position, firings[i].line);
    min_delay = fast_min(min_delay, firings[i].delay + fast_sqrt(dot(d, d)));
  }
  return min_delay;
}

SONO_HD float compute_beam_weight(const TransmitModel& wave, Vec3f voxel) {
  const Vec3f d = voxel - wave.centre;
  const float height = dot(d, wave.normal), width_scale = std::fabs(1 - wave.convergence * height) + 1e-20F;
  float weight = 1;
  for (const BeamEdge& edge : wave.edges) {
    const float edge_distance =
        std::fabs(dot(d, edge.axis) - edge.slope * height) - edge.half_width * width_scale;
    const float ramp = saturate(1 - edge_distance * edge.inverse_margin);
    weight *= ramp * ramp * (3 - 2 * ramp);
  }
  return weight;
}

SONO_HD Path compute_transmit_path(const TransmitModel& wave, const TransmitTables& tables, int transmit,
                                   Vec3f voxel, int64_t voxel_index) {
  Path path{0, 1};
  switch (wave.wavefront) {
    case Wavefront::plane: path.delay = dot(wave.direction, voxel); break;
    case Wavefront::spherical: path.delay = compute_spherical_delay(wave, voxel); break;
    case Wavefront::earliest:
      path.delay = compute_earliest_delay(tables.firings + wave.first_firing, wave.firing_count, voxel);
      break;
    case Wavefront::table: path = tables.paths[transmit * tables.voxel_count + voxel_index]; break;
    case Wavefront::instant: break;
  }
  path.delay += wave.offset;
  if (wave.is_windowed) path.weight *= compute_beam_weight(wave, voxel);
  return path;
}

// ---- Receive ----

struct alignas(16) Receiver {
  Vec3f position;
  float half_length = 0;  // for ReceiveMode::lines: positive for a line along x, negative along y
  Vec3f normal, line;
};

// Kernels are instantiated for each mode. The modes are ordered from the fastest to the most general.
enum class ReceiveMode {
  open,     // point elements, all with weight 1
  boxcar,   // point elements that face +z, with a rectangular window
  tapered,  // point elements that face +z, with a tapered window
  lines,    // lines along x or y that lie at z = 0 and face +z, as in a row-column array
  general,  // arbitrary normals and line elements
};

struct Aperture {
  // Includes voxels exactly on the cone's boundary despite rounding.
  static constexpr float kTolerance = 1e-5F;

  ReceiveMode receive_mode = ReceiveMode::open;
  float twice_f_number = 0;  // 0 disables the acceptance cone
  float inverse_taper = 0;   // 1 / (tapered fraction of the radius): 1 for Hann; 0 selects a boxcar
};

SONO_HD float fast_rsqrt(float value) {
#ifdef __CUDA_ARCH__
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
#else
  return 1 / std::sqrt(value);
#endif
}

// Returns sin(pi * fraction / 2).
SONO_HD float sin_half_pi(float fraction) {
#ifdef __CUDA_ARCH__
  return __sinf(fraction * static_cast<float>(kPi / 2));
#else
  return phasor(fraction / 4).im;
#endif
}

template <ReceiveMode kMode>
SONO_HD Path compute_receive_path(const Aperture& aperture, Vec3f position, Vec3f normal, Vec3f line,
                                  Vec3f voxel) {
  Vec3f d = voxel - position;
  if constexpr (kMode == ReceiveMode::lines)
    d = {fast_max(std::fabs(d.x) - std::fabs(line.x), 0), fast_max(std::fabs(d.y) - std::fabs(line.y), 0),
         d.z};
  if constexpr (kMode == ReceiveMode::general) d = get_offset_from_line(d, line);
  // kOffAxis keeps the rsqrt in `tangent` finite on the element's axis.
  constexpr float kOffAxis = kMode < ReceiveMode::tapered ? -0.F : 1e-12F;
  float axial = d.z, lateral_squared = d.x * d.x + (d.y * d.y + kOffAxis);
  const float range = fast_sqrt(lateral_squared + d.z * d.z);
  if constexpr (kMode == ReceiveMode::open) return {range, 1};
  if constexpr (kMode == ReceiveMode::general) {
    // range^2 - axial^2 would suffer from cancellation, which blurs the edge of a narrow cone.
    const Vec3f lateral = cross(d, normal);
    axial = dot(d, normal);
    lateral_squared = dot(lateral, lateral) + kOffAxis;
  }
  const float cone_factor = aperture.twice_f_number;
  const float inclusive_cone = cone_factor / (1 + Aperture::kTolerance);
  const float boxcar_weight =
      lateral_squared * (inclusive_cone * inclusive_cone) < axial * std::fabs(axial) ? 1 : 0;
  if constexpr (kMode == ReceiveMode::boxcar) return {range, boxcar_weight};
  // lateral / axial, computed with one rsqrt. It is infinite if `axial` is 0, and NaN if it is negative.
  const float tangent = lateral_squared * fast_rsqrt(lateral_squared * (axial * std::fabs(axial)));
  // 0 at the aperture's edge and beyond, 1 where the taper ends.
  const float ramp = saturate(aperture.inverse_taper - tangent * (cone_factor * aperture.inverse_taper));
  const float sine = sin_half_pi(ramp), taper_weight = sine * sine;
  if constexpr (kMode == ReceiveMode::tapered) return {range, taper_weight};
  return {range, cone_factor == 0 ? 1 : aperture.inverse_taper == 0 ? boxcar_weight : taper_weight};
}

template <ReceiveMode kMode>
SONO_HD Path compute_receive_path(const Aperture& aperture, const Receiver& receiver, Vec3f voxel) {
  return compute_receive_path<kMode>(aperture, receiver.position, receiver.normal, receiver.line, voxel);
}

// ---- Phase and interpolation ----

// Carrier cycles per sample, as the sum high + low. With one float, the phase error is 1e-4 rad after 500
// cycles.
struct Carrier {
  float high = 0, low = 0;

  // Returns the phase at the sample index `position`, in turns, approximately in [-1/2, 1/2].
  SONO_HD float compute_turns(float position, float initial_turns) const {
    const float integer_turns = std::rint(position * high + initial_turns);
    return std::fma(position, high, -integer_turns) + std::fma(position, low, initial_turns);
  }
};

// Returns the linear interpolation weight of a sample at `distance` samples from the interpolated position.
SONO_HD float compute_linear_weight(float distance) { return saturate(1 - std::fabs(distance)); }

}  // namespace sono
