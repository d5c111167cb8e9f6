#include "core/stages/render/colour_scale.hpp"

#include "core/base/error.hpp"

namespace sono::display {
namespace {

double get_nyquist_velocity(const Stream& map) {
  if (const auto velocity = map.provenance.get<double>(kNyquistVelocity); velocity > 0) return velocity;
  const Acquisition& acquisition = map.acquisition;
  if (acquisition.frame_rate == 0 || acquisition.center_frequency == 0)
    fail(Fault::settings, "the stream has no Nyquist velocity; set velocity-range, in m/s");
  return acquisition.sound_speed * acquisition.frame_rate / (4 * acquisition.center_frequency);
}

double get_positive_or(double value, double fallback) { return value > 0 ? value : fallback; }

}  // namespace

ColourScale::ColourScale(const Stream& map, const RenderSettings& settings) {
  const bool is_power = map.kind == Kind::power;
  levels.count = map.grid.value().get_voxel_count();
  levels.is_logarithmic = is_power || map.kind == Kind::envelope;
  levels.is_directional = is_power && map.size("direction") == 2;
  if (map.values() != levels.count * (levels.is_directional ? 2 : 1))
    fail(Fault::format, "a map with axes \"", map.get_axis_names(),
         "\" contains several images; send one, with \"z,y,x\"");
  const bool is_signed = !levels.is_logarithmic || levels.is_directional;
  colormap = settings.colormap;
  if (colormap == Colormap::automatic)
    colormap = is_signed ? Colormap::velocity : is_power ? Colormap::hot : Colormap::gray;
  const bool is_positive_only = map.kind == Kind::activation && colormap != Colormap::velocity;
  levels.min_level = is_signed && !is_positive_only ? -1 : 0;

  if (levels.is_logarithmic) {
    decibels_per_decade = is_power ? 10 : 20;
    unit = "dB";
    range = get_positive_or(settings.dynamic_range, is_power ? 25 : 60);
    levels.slope = static_cast<float>(decibels_per_decade / range);
    levels.offset = static_cast<float>(1 + settings.gain / range);
    levels.reference = static_cast<float>(settings.reference);
  } else if (map.kind == Kind::velocity) {
    const double max_speed =
        settings.velocity_range > 0 ? settings.velocity_range : get_nyquist_velocity(map);
    levels.slope = static_cast<float>(1 / max_speed);
    unit = max_speed < 0.5 ? "mm/s" : "m/s";
    range = max_speed < 0.5 ? max_speed * 1e3 : max_speed;
  } else {
    const bool is_correlation = map.provenance.get<std::string>(kActivationMeasure) == kStimulusCorrelation;
    unit = is_correlation ? "r" : "%";
    range = get_positive_or(settings.activation_range, is_correlation ? 1 : 50);
    levels.slope = static_cast<float>(1 / range);
  }
}

}  // namespace sono::display
