// The simulated scanner's configuration, from a preset or from an acquisition file.
#pragma once

#include "core/sim/scene.hpp"

namespace sono {

// The imaged region: a box centred on the z axis, from depth `top` to `bottom`. Its half-widths increase by
// slope * z.
struct ViewVolume {
  double half_width_x, half_width_y, top, bottom, slope = 0;

  // Converts normalised coordinates to metres. p.x and p.y are in [-1, 1], and p.z is in [0, 1].
  Vec3 get_position(Vec3 p) const {
    const double z = top + p.z * (bottom - top);
    return {p.x * (half_width_x + slope * z), p.y * (half_width_y > 0 ? half_width_y + slope * z : 0), z};
  }
};

struct Scanner {
  Acquisition acquisition;
  int64_t sample_count = 0, ensemble_size = 0;
  ViewVolume view{};
  std::vector<Vec3> targets;
  int tissue_count = 8000, blood_count = 1200;
  // vessel_size_scale adapts the vessel tree to the view, and vessel_speed_scale to the frame rate.
  double vessel_size_scale = 1, vessel_speed_scale = 1;
};

Scanner make_scanner(const SceneSettings& settings);

}  // namespace sono
