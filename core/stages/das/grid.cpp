#include "core/stages/das/grid.hpp"

#include <algorithm>
#include <optional>

#include "core/base/error.hpp"
#include "core/base/text.hpp"
#include "core/model/grid_index.hpp"
#include "core/model/wave_fit.hpp"
#include "core/stages/das/arrays.hpp"
#include "core/stages/das/transmit.hpp"

namespace sono {
namespace {

constexpr double kMillimetre = 1e-3, kDegree = kPi / 180;

Extent get_probe_extent(const Acquisition& acquisition, double Vec3::* axis) {
  Extent extent;
  for (const Element& element : acquisition.elements)
    for (const double sign : {-1, 1}) extent.include((element.position + element.line * sign).*axis);
  return extent;
}

// Returns z of the element nearest to `centre`. A value within wavelength / 4 of 0 is rounded to 0, because
// an apex at the origin may lie between two elements.
double find_face_z(const std::vector<Element>& elements, Vec3 centre, double wavelength) {
  const auto get_offset = [&](const Element& e) {
    return std::hypot(e.position.x - centre.x, e.position.y - centre.y);
  };
  const double z = std::ranges::min(elements, {}, get_offset).position.z;
  return std::abs(z) < wavelength / 4 ? 0 : z;
}

// Whether the element normals nearly cancel, as they do for two thirds of a ring or more.
bool is_ring_like(const std::vector<Element>& elements) {
  Vec3 normal_sum;
  for (const Element& element : elements) normal_sum = normal_sum + element.normal;
  return norm(normal_sum) < 0.42 * static_cast<double>(elements.size());
}

// Returns the range of recorded depths below the probe centre, which is at z = `face_z`.
Extent compute_depth_range(const Acquisition& acquisition, int64_t sample_count, double face_z) {
  const double c = acquisition.sound_speed, fs = acquisition.sampling_frequency;
  Extent extent;
  for (const Transmit& transmit : acquisition.transmits) {
    // `time` is when the wave leaves the probe: at the element nearest to its source, or, for Wave::delays,
    // at the midpoint of the firing delays.
    Extent travel_times, firing_delays;
    for (size_t i = 0; i < acquisition.elements.size(); ++i) {
      if (!transmit.is_firing(i)) continue;
      travel_times.include(norm(transmit.source - acquisition.elements[i].position) / c);
      if (transmit.wave == Wave::delays) firing_delays.include(transmit.delays[i]);
    }
    double time = transmit.time;
    if (transmit.wave == Wave::plane) time += transmit.direction.z * face_z / c;
    if (transmit.wave == Wave::diverging) time += travel_times.low;
    if (transmit.wave == Wave::focused) time -= travel_times.low;
    if (transmit.wave == Wave::delays) time += (firing_delays.low + firing_delays.high) / 2;
    const double speed = transmit.wave == Wave::none ? c : c / 2;
    for (const double sample : {0.0, static_cast<double>(sample_count - 1)}) {
      const double depth = (sample - time_to_sample(acquisition, transmit, time)) / fs * speed;
      extent.include(depth < 1e-9 ? 0 : depth);
    }
  }
  return extent;
}

struct Arc {
  Vec3 centre;
  double radius = 0;
  Extent azimuths;
};

// Fits the arc of a convex array. Returns nullopt unless all normals point away from a common centre.
std::optional<Arc> fit_arc(const std::vector<Element>& elements) {
  const auto [left, right] = std::ranges::minmax(elements, {}, [](const Element& e) { return e.normal.x; });
  if (right.normal.x - left.normal.x < 0.05) return std::nullopt;
  Arc arc{.radius = (right.position.x - left.position.x) / (right.normal.x - left.normal.x)};
  arc.centre = left.position - left.normal * arc.radius;
  for (const Element& element : elements) {
    if (!(norm(element.position - element.normal * arc.radius - arc.centre) < 0.02 * arc.radius))
      return std::nullopt;
    arc.azimuths.include(std::atan2(element.normal.x, element.normal.z));
  }
  return arc;
}

// The region covered by the probe and the recorded samples.
struct FieldOfView {
  Extent x, y;
  double wavelength;
  std::optional<Arc> arc;
  bool is_enclosed;  // the elements surround the region, as in a ring
  Vec3 centre;       // the centre of the probe face, and the origin of `depths`
  Extent depths;

  FieldOfView(const Acquisition& acquisition, int64_t sample_count)
      : x(get_probe_extent(acquisition, &Vec3::x)),
        y(get_probe_extent(acquisition, &Vec3::y)),
        wavelength(acquisition.sound_speed / std::abs(acquisition.get_carrier_frequency())),
        arc(fit_arc(acquisition.elements)),
        is_enclosed(!arc && is_ring_like(acquisition.elements)),
        centre{(x.low + x.high) / 2, (y.low + y.high) / 2, 0} {
    if (!is_enclosed) centre.z = find_face_z(acquisition.elements, centre, wavelength);
    depths = is_enclosed ? get_probe_extent(acquisition, &Vec3::z)
                         : compute_depth_range(acquisition, sample_count, centre.z);
    if (!is_enclosed && depths.high == 0)
      fail(Fault::format, "each record of ", sample_count,
           " samples ends before its wave leaves the probe; check the acquisition's start_time, lens_delay, "
           "pulse_delay and transmit times");
  }
};

// Whether the probe is a phased array: it is narrow relative to the recorded depth, and either its pitch
// allows steering or its transmits cover a sector.
bool is_phased(const Acquisition& acquisition, const FieldOfView& fov) {
  const std::vector<Element>& elements = acquisition.elements;
  if (fov.x.is_flat() || fov.is_enclosed || fov.depths.high < 1.5 * fov.x.get_width()) return false;
  const double frequency = acquisition.center_frequency;
  const double wavelength = frequency > 0 ? acquisition.sound_speed / frequency : fov.wavelength;
  double pitch = INFINITY;
  for (const Element& element : elements)
    if (const double distance = norm(element.position - elements[0].position); distance > 0)
      pitch = std::min(pitch, distance);
  if (pitch <= 0.7 * wavelength && elements[0].line == Vec3{}) return true;
  return std::ranges::any_of(acquisition.transmits, [&](const Transmit& declared_transmit) {
    const Transmit transmit = fit_wave(acquisition, declared_transmit);
    if (transmit.wave == Wave::focused)
      return std::abs(transmit.source.x) > std::max(fov.x.get_width(), 0.3 * transmit.source.z);
    return transmit.wave == Wave::diverging && transmit.source.z < -wavelength &&
           -transmit.source.z < 2 * fov.x.get_width();
  });
}

AxisRange parse_range_or(const std::string& text, const char* property, double scale, AxisRange fallback) {
  return text.empty() ? fallback : parse_axis_range(text, property, scale);
}

// Returns one wavelength for a volume, otherwise half a wavelength. Half a wavelength would give a volume
// eight times the voxel count, beyond the resolution of a matrix probe.
double choose_spacing(const FieldOfView& fov, bool covers_y) {
  return covers_y && !fov.y.is_flat() && !fov.depths.is_flat() ? fov.wavelength : fov.wavelength / 2;
}

Grid choose_sector_grid(const FieldOfView& fov, const DasSettings& settings) {
  const bool covers_y = settings.elevation.empty() && settings.tilt.empty();
  const double spacing = choose_spacing(fov, covers_y), mid_depth = (fov.depths.low + fov.depths.high) / 2;
  // The maximum angle is 45 degrees, or less if the receive cone of an edge element is narrower.
  const auto make_angle_range = [&](Extent extent) {
    const double max_angle =
        std::min(kPi / 4, std::atan(0.5 / settings.f_number + extent.get_width() / 2 / fov.depths.high));
    return extent.is_flat() ? AxisRange{}
                            : Extent{-max_angle, max_angle}.make_axis_range(spacing / extent.get_width());
  };
  const bool is_convex = fov.arc && settings.origin.empty();
  const double radius = is_convex ? fov.arc->radius : 0;
  Grid grid{{.shape = GridShape::sector}};
  grid.x = parse_range_or(settings.azimuth, "azimuth", kDegree,
                          is_convex ? fov.arc->azimuths.make_axis_range(spacing / (radius + mid_depth / 2))
                                    : make_angle_range(fov.x));
  grid.y = parse_range_or(settings.elevation, "elevation", kDegree,
                          covers_y ? make_angle_range(fov.y) : AxisRange{});
  grid.z = parse_range_or(settings.z, "z", kMillimetre, fov.depths.make_axis_range(spacing));
  if (std::max(-grid.x.first, grid.x.last) > kPi || std::max(-grid.y.first, grid.y.last) > kPi / 2)
    fail(Fault::settings, "azimuth=", settings.azimuth, " elevation=", settings.elevation,
         ": out of range; the limits are 180 degrees for azimuth and 90 for elevation");
  if (grid.z.first < -radius)
    fail(Fault::settings, "z=", settings.z, " starts behind the sector's apex; FIRST must be at least 0");
  grid.z.first += radius;
  grid.z.last += radius;
  grid.origin = is_convex ? fov.arc->centre : fov.centre;
  return grid;
}

Grid choose_cartesian_grid(FieldOfView fov, const DasSettings& settings, Vec3 origin) {
  const bool covers_y = settings.y.empty() && settings.tilt.empty();
  const double spacing = choose_spacing(fov, covers_y);
  if (fov.arc) {  // a convex array's field of view is wider than the probe
    const Grid bounds = make_bounding_grid(choose_sector_grid(fov, {}));
    fov.x = {bounds.x.first, bounds.x.last};
  }
  const auto make_range = [&](Extent extent, double shift) {
    return Extent{extent.low - shift, extent.high - shift}.make_axis_range(spacing);
  };
  return make_cartesian_grid(
      parse_range_or(settings.x, "x", kMillimetre, make_range(fov.x, origin.x)),
      parse_range_or(settings.y, "y", kMillimetre, covers_y ? make_range(fov.y, origin.y) : AxisRange{}),
      parse_range_or(settings.z, "z", kMillimetre, make_range(fov.depths, origin.z - fov.centre.z)));
}

// Rotates `v` about x, then y, then z, by `angles` in radians and the right-hand rule.
Vec3 rotate_xyz(Vec3 v, Vec3 angles) {
  const auto rotate_pair = [](double& a, double& b, double angle) {
    std::tie(a, b) =
        std::pair{a * std::cos(angle) - b * std::sin(angle), a * std::sin(angle) + b * std::cos(angle)};
  };
  rotate_pair(v.y, v.z, angles.x);
  rotate_pair(v.z, v.x, angles.y);
  rotate_pair(v.x, v.y, angles.z);
  return v;
}

bool should_use_sector(const Acquisition& acquisition, const FieldOfView& fov, const DasSettings& settings) {
  const bool has_lengths = !settings.x.empty() || !settings.y.empty() || settings.grid == GridMode::cartesian;
  const bool has_angles =
      !settings.azimuth.empty() || !settings.elevation.empty() || settings.grid == GridMode::sector;
  if (has_lengths && has_angles)
    fail(Fault::settings,
         "x and y require grid=cartesian, azimuth and elevation grid=sector; set only one kind");
  if (has_lengths || has_angles) return has_angles;
  return settings.origin.empty() && settings.tilt.empty() && (fov.arc || is_phased(acquisition, fov));
}

}  // namespace

Grid choose_grid(const Acquisition& acquisition, int64_t sample_count, const DasSettings& settings) {
  if (!settings.points.empty()) {
    const std::string ranges = settings.x + settings.y + settings.z + settings.azimuth + settings.elevation;
    if (!ranges.empty() || !settings.origin.empty() || !settings.tilt.empty())
      fail(Fault::settings, "points=", settings.points,
           " defines the full grid; unset x, y, z, azimuth, elevation, origin and tilt");
    return read_points(settings.points);
  }
  const FieldOfView fov(acquisition, sample_count);
  const bool has_origin = !settings.origin.empty();
  const Vec3 origin = has_origin ? parse_vector(settings.origin, "origin") * kMillimetre : Vec3{};
  const bool is_sector = should_use_sector(acquisition, fov, settings);
  Grid grid = is_sector ? choose_sector_grid(fov, settings) : choose_cartesian_grid(fov, settings, origin);
  if (has_origin) grid.origin = origin;
  if (!settings.tilt.empty())
    for (Vec3* axis : {&grid.x_axis, &grid.y_axis, &grid.z_axis})
      *axis = rotate_xyz(*axis, parse_vector(settings.tilt, "tilt") * kDegree);
  validate(grid);
  // The lower limit is depths.low / 2, because steered waves and off-centre elements also record echoes from
  // above depths.low.
  const Extent& depths = fov.depths;
  const double top_z = grid.origin.z - fov.centre.z, face_z = is_sector ? 0 : fov.centre.z;
  const bool is_outside = top_z + grid.z.first > depths.high || top_z + grid.z.last < depths.low / 2;
  if (is_outside && !has_origin && settings.tilt.empty() && !fov.is_enclosed)
    fail(Fault::settings, "z=", settings.z, " lies outside the recorded depths, ",
         (face_z + depths.low) * 1e3, " to ", (face_z + depths.high) * 1e3,
         " mm; specify z in millimetres, within that range");
  return grid;
}

}  // namespace sono
