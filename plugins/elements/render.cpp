#include "core/stages/render/render.hpp"

#include "plugins/base/filter.hpp"
#include "plugins/elements/plugin.hpp"

namespace sono {
namespace {

using S = Render::Settings;

std::vector<Property> make_properties() {
  return {
      number("dynamic-range", &S::dynamic_range, 0, 300,
             "Displayed range in dB; 0: 25 for power, 60 for an envelope"),
      number("velocity-range", &S::velocity_range, 0, 100,
             "Velocity at the ends of the colour scale, in m/s; 0: the Nyquist velocity"),
      number("activation-range", &S::activation_range, 0, 1e6,
             "Activation at the ends of the colour scale; 0: 50 for percent change, 1 for correlation"),
      number("gain", &S::gain, -300, 300, "Display gain for power or an envelope, in dB"),
      number("gain-time", &S::gain_time, -1, 1e9,
             "Time constant in seconds with which the reference follows the peak; 0: per map; -1: held"),
      number("reference", &S::reference, 0, 1e38, "Map value at the top of the scale; 0: from the peak"),
      choice("colormap", &S::colormap, "Colormap", {"auto", "gray", "hot", "viridis", "velocity"},
             "The colour map; auto is hot for power, gray for an envelope, and velocity for signed maps"),
      number("threshold", &S::threshold, 0, 1,
             "Fraction of the colour scale below which pixels are transparent"),
      choice("view", &S::view, "View", {"projection", "slice", "planes"},
             "View of a volume: maximum intensity projection, one slice, or three orthogonal planes"),
      choice("axis", &S::axis, "ViewAxis", {"auto", "x", "y", "z"}, "The viewing axis; auto is y"),
      number("slice-offset", &S::slice_offset, -1e4, 1e4, "Offset of the slice from the grid centre, in mm"),
      number("plane-x", &S::plane_x, -1e4, 1e4, "Offset of the y/z plane from the grid centre, in mm"),
      number("plane-y", &S::plane_y, -1e4, 1e4, "Offset of the x/z plane from the grid centre, in mm"),
      number("plane-z", &S::plane_z, -1e4, 1e4, "Offset of the x/y plane from the grid centre, in mm"),
      number("azimuth", &S::azimuth, -1e9, 1e9, "View rotation about the vertical axis, in degrees"),
      number("elevation", &S::elevation, -90, 90, "View tilt in degrees; positive looks from above"),
      number("rotation-speed", &S::rotation_speed, -1e5, 1e5, "Change of azimuth, in degrees per second"),
      number("orbit-frames", &S::orbit_frames, 0, 1e5,
             "Pictures in one full rotation of each map, at 25 per second; 0: one picture per map"),
      flag("scale", &S::scale, "Draw a millimetre scale below the image"),
      flag("colorbar", &S::colorbar, "Draw a colour bar beside the image")};
}

// Constrains the picture size to the first structure of `peer_caps` that accepts RGBA video.
void adapt_settings(std::any& settings, const GstCaps* peer_caps) {
  const GstPtr<GstCaps> common_caps(gst_caps_intersect_full(
      const_cast<GstCaps*>(peer_caps), make_template_caps({Kind::picture}).get(), GST_CAPS_INTERSECT_FIRST));
  if (gst_caps_is_empty(common_caps.get())) return;
  const std::shared_ptr<GstStructure> preferred_structure(
      gst_structure_copy(gst_caps_get_structure(common_caps.get(), 0)), gst_structure_free);
  const auto make_size_selector = [&](const char* field) {
    return [preferred_structure, field](int pixel_count) {
      const GstPtr<GstStructure> fixated_structure(gst_structure_copy(preferred_structure.get()));
      gst_structure_fixate_field_nearest_int(fixated_structure.get(), field, pixel_count);
      gst_structure_get_int(fixated_structure.get(), field, &pixel_count);
      return pixel_count;
    };
  };
  std::any_cast<S&>(settings).nearest_width = make_size_selector("width");
  std::any_cast<S&>(settings).nearest_height = make_size_selector("height");
}

const bool is_registered = add_element([](GstPlugin* plugin) {
  return register_filter<Render>(plugin,
                                 {"sonorender",
                                  "Renderer",
                                  "Renders a map as video, at its physical aspect ratio",
                                  get_map_kinds(),
                                  {Kind::picture}},
                                 make_properties(), {.adapt_settings = adapt_settings});
});

}  // namespace
}  // namespace sono
