// Computes the rays for a view of a grid. Lengths are in metres, in probe coordinates.
#pragma once

#include <array>

#include "core/stages/render/passes.hpp"

namespace sono::display {

// One axis of a box: `count` cells of size `step` along `direction`.
struct BoxAxis {
  Vec3 direction;
  int64_t count = 1;
  double step = 0;

  double get_length() const { return step * static_cast<double>(count); }
};

// The box that one pane shows, viewed along `depth`.
struct Viewport {
  Vec3 centre;
  BoxAxis horizontal, vertical, depth;
  bool is_voxel_aligned = false;  // the cells coincide with the voxels, so oversampling adds no detail
  std::string name;               // "x/z"

  Rays make_rays(int width, int height) const;
};

class Camera {
 public:
  explicit Camera(const Grid& grid);

  bool is_volume() const;
  // If `is_rotated`, the viewport contains the grid at every azimuth. Throws for a slice outside the grid.
  std::vector<Viewport> make_viewports(const RenderSettings& settings, bool is_rotated) const;

 private:
  void align_with_depth();
  Viewport make_projection(int axis) const;
  Viewport make_slice(int axis, const char* property, double offset_mm) const;

  Vec3 centre_;
  std::array<BoxAxis, 3> axes_;  // x, y and z of the grid's bounding box
  bool is_voxel_aligned_;
};

}  // namespace sono::display
