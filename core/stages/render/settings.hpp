// The settings of the render stage. docs/guides/display.md explains each one.
#pragma once

#include <functional>

namespace sono {

enum class Colormap { automatic, gray, hot, viridis, velocity };
enum class View { projection, slice, planes };
enum class ViewAxis { automatic, x, y, z };

struct RenderSettings {
  double dynamic_range = 0;     // dB; for all three ranges, 0 selects a default for the map's kind
  double velocity_range = 0;    // m/s
  double activation_range = 0;  // in the map's unit
  double gain = 0;              // dB
  double gain_time = -1;        // seconds; negative: the reference does not adapt gradually
  double reference = 0;         // in the map's unit; 0: track the peak
  Colormap colormap = Colormap::automatic;
  double threshold = 0;  // fraction of the colour scale

  View view = View::projection;
  ViewAxis axis = ViewAxis::automatic;
  double slice_offset = 0;                       // mm from the centre of the grid
  double plane_x = 0, plane_y = 0, plane_z = 0;  // mm from the centre of the grid
  double azimuth = 0, elevation = 0;             // degrees
  double rotation_speed = 0;                     // degrees per second
  int orbit_frames = 0;

  bool scale = false, colorbar = false;

  // Return the nearest size that downstream accepts. Empty if it accepts any size.
  std::function<int(int)> nearest_width, nearest_height;
};

}  // namespace sono
