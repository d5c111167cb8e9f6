#include "core/stages/render/camera.hpp"

#include <algorithm>

#include "core/base/error.hpp"

namespace sono::display {
namespace {

constexpr int kX = 0, kY = 1, kZ = 2;
constexpr double kDegree = kPi / 180;
constexpr int64_t kMaxAxisCellCount = 1 << 22;  // positions must be exact in float32
constexpr int64_t kMaxPlaneCellCount = 1 << 29;

BoxAxis make_box_axis(Vec3 direction, double length, double step) {
  constexpr double kMaxStepCount = 8192;
  const double step_count = std::clamp(std::ceil(length / step - 1e-6), 1.0, kMaxStepCount);
  return {direction, static_cast<int64_t>(step_count), length / step_count};
}

[[noreturn]] void throw_invalid_offset(const char* property, double offset_mm, double max_offset) {
  fail(Fault::settings, property, "=", offset_mm, " lies outside the grid, which extends ", max_offset * 1e3,
       " mm from its centre; use a smaller offset");
}

// Rotates by `azimuth` about the image's vertical axis, then pitches by `elevation` to view from above.
Viewport rotate_viewport(const Viewport& front, double azimuth, double elevation) {
  // voxels; a wider spacing makes thin vessels flicker during rotation
  constexpr double kSampleSpacing = 0.7;
  const double cos_a = std::cos(azimuth), sin_a = std::sin(azimuth);
  const Vec3 right = front.horizontal.direction, down = front.vertical.direction;
  const Vec3 forward = front.depth.direction;
  // x and z point away from the viewer in their views, and y towards the viewer.
  const double cos_e = std::cos(elevation), sin_e = std::sin(elevation) * dot(cross(right, down), forward);
  const Vec3 yawed_forward = forward * cos_a - right * sin_a;
  const double diameter = std::hypot(front.horizontal.get_length(), front.depth.get_length());
  const double yawed_step = std::min(front.horizontal.step, front.depth.step);
  const auto make_pitched_axis = [&](double down_weight, double forward_weight, double spacing) {
    return make_box_axis(
        down * down_weight + yawed_forward * forward_weight,
        front.vertical.get_length() * std::abs(down_weight) + diameter * std::abs(forward_weight),
        spacing / std::hypot(down_weight / front.vertical.step, forward_weight / yawed_step));
  };
  return {front.centre, make_box_axis(right * cos_a + forward * sin_a, diameter, yawed_step),
          make_pitched_axis(cos_e, -sin_e, 1), make_pitched_axis(sin_e, cos_e, kSampleSpacing)};
}

}  // namespace

Rays Viewport::make_rays(int width, int height) const {
  const int64_t max_factor = is_voxel_aligned ? 1 : depth.count > 1 ? 2 : 8;
  const auto refine_axis = [&](const BoxAxis& axis, int64_t pixel_count) {
    const int64_t factor = std::min(max_factor, ceil_div(pixel_count, axis.count));
    return BoxAxis{axis.direction, axis.count * factor, axis.step / static_cast<double>(factor)};
  };
  const BoxAxis x = refine_axis(horizontal, width), y = refine_axis(vertical, height);
  if (std::max({x.count, y.count, depth.count}) > kMaxAxisCellCount || x.count * y.count > kMaxPlaneCellCount)
    fail(Fault::settings, "rendering supports at most ", kMaxAxisCellCount, " voxels along an axis, and ",
         kMaxPlaneCellCount, " in a plane; use a coarser grid");
  Vec3 corner = centre;
  for (const BoxAxis& axis : {x, y, depth})
    corner = corner - axis.direction * ((axis.get_length() - axis.step) / 2);
  const auto get_step = [](const BoxAxis& axis) { return axis.direction * axis.step; };
  const auto get_count = [](const BoxAxis& axis) { return static_cast<int>(axis.count); };
  return {corner, get_step(x), get_step(y), get_step(depth), get_count(x), get_count(y), get_count(depth)};
}

Camera::Camera(const Grid& grid) {
  const auto is_axis_aligned = [](const GridGeometry& geometry) {
    return geometry.x_axis == GridGeometry{}.x_axis && geometry.y_axis == GridGeometry{}.y_axis &&
           geometry.z_axis == GridGeometry{}.z_axis;
  };
  is_voxel_aligned_ = grid.shape == GridShape::cartesian && is_axis_aligned(grid);
  const Grid box = is_voxel_aligned_ ? grid : make_bounding_grid(grid);
  // An axis of one voxel has no step, so it uses `default_step` to make its cells square.
  const double default_step =
      std::max({std::abs(box.x.get_step()), std::abs(box.y.get_step()), std::abs(box.z.get_step()), 1e-6});
  centre_ = box.origin;
  BoxAxis* axis = axes_.data();
  for (const auto& [range, direction] :
       {std::pair{box.x, box.x_axis}, {box.y, box.y_axis}, {box.z, box.z_axis}}) {
    if (range.count > 1 && range.get_step() == 0)
      fail(Fault::format, "a grid axis has several voxels at one position; make its first and last differ");
    *axis++ = {direction, range.count, range.count > 1 ? std::abs(range.get_step()) : default_step};
    centre_ = centre_ + direction * ((range.first + range.last) / 2);
  }
  if (!is_axis_aligned(box) && std::ranges::count(axes_, 1, &BoxAxis::count) == 1) align_with_depth();
}

// Rotates the bounding box of a tilted plane about its normal, so that depth increases downwards.
void Camera::align_with_depth() {
  BoxAxis normal = *std::ranges::find(axes_, 1, &BoxAxis::count);
  const auto project_to_plane = [&](Vec3 v) { return v - normal.direction * dot(v, normal.direction); };
  const bool is_horizontal = norm(project_to_plane({0, 0, 1})) < 0.2;
  const Vec3 down = normalize(project_to_plane(is_horizontal ? Vec3{0, 1, 0} : Vec3{0, 0, 1}));
  Vec3 right = cross(normal.direction, down);
  if ((std::abs(right.x) >= std::abs(right.y) ? right.x : right.y) < 0) right = right * -1;
  const auto make_covering_axis = [&](Vec3 direction) {
    double extent = 0, step = INFINITY;
    for (const BoxAxis& axis : axes_) {
      if (axis.count == 1) continue;
      extent += (axis.get_length() - axis.step) * std::abs(dot(axis.direction, direction));
      step = std::min(step, axis.step);
    }
    return make_box_axis(direction, extent + step, step);
  };
  axes_ = {make_covering_axis(right), normal, make_covering_axis(down)};
}

bool Camera::is_volume() const { return !std::ranges::contains(axes_, 1, &BoxAxis::count); }

Viewport Camera::make_projection(int axis) const {
  const int column_axis = axis == kX ? kY : kX, row_axis = axis == kZ ? kY : kZ;
  return {centre_,     axes_[column_axis], axes_[row_axis],
          axes_[axis], is_voxel_aligned_,  concat("xyz"[column_axis], '/', "xyz"[row_axis])};
}

// Returns the voxel layer nearest to `offset_mm` from the centre of the grid.
Viewport Camera::make_slice(int axis, const char* property, double offset_mm) const {
  Viewport viewport = make_projection(axis);
  BoxAxis& depth = viewport.depth;
  const double centre_layer = static_cast<double>(depth.count - 1) / 2;
  const double layer_offset = offset_mm * 1e-3 / depth.step;
  if (std::abs(layer_offset) > centre_layer + 0.5)
    throw_invalid_offset(property, offset_mm, centre_layer * depth.step);
  const double layer = std::clamp(std::round(centre_layer + layer_offset), 0.0, 2 * centre_layer);
  viewport.centre = centre_ + depth.direction * ((layer - centre_layer) * depth.step);
  depth.count = 1;
  return viewport;
}

std::vector<Viewport> Camera::make_viewports(const RenderSettings& settings, bool is_rotated) const {
  if (!is_volume()) return {make_projection(axes_[kY].count == 1 ? kY : axes_[kX].count == 1 ? kX : kZ)};
  if (settings.view == View::planes)
    return {make_slice(kY, "plane-y", settings.plane_y), make_slice(kX, "plane-x", settings.plane_x),
            make_slice(kZ, "plane-z", settings.plane_z)};
  const int axis = settings.axis == ViewAxis::x ? kX : settings.axis == ViewAxis::z ? kZ : kY;
  const bool is_slice = settings.view == View::slice;
  if (!is_rotated)
    return {is_slice ? make_slice(axis, "slice-offset", settings.slice_offset) : make_projection(axis)};
  Viewport viewport =
      rotate_viewport(make_projection(axis), settings.azimuth * kDegree, settings.elevation * kDegree);
  if (!is_slice) return {viewport};
  const double offset = settings.slice_offset * 1e-3, max_offset = viewport.depth.get_length() / 2;
  if (std::abs(offset) > max_offset) throw_invalid_offset("slice-offset", settings.slice_offset, max_offset);
  viewport.centre = centre_ + viewport.depth.direction * offset;
  viewport.depth.count = 1;
  return {viewport};
}

}  // namespace sono::display
