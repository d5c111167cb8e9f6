#include "core/stages/render/render.hpp"

#include <utility>

#include "core/model/continuity.hpp"
#include "core/stages/render/viridis.hpp"

namespace sono {
namespace {

using namespace display;

constexpr int64_t kOrbitPeriod = 40'000'000;  // nanoseconds

bool has_rotation(const RenderSettings& settings) {
  return settings.azimuth != 0 || settings.elevation != 0 || settings.rotation_speed != 0 ||
         settings.orbit_frames > 0;
}

}  // namespace

Render::Render(Device& device, const Stream& input, const Settings& settings)
    : device_(device),
      input_(input),
      initial_settings_(settings),
      camera_(input.grid.value()),
      canvas_(compute_canvas(settings)),
      font_(canvas_.font_size),
      passes_(device),
      peak_finder_(device),
      levels_(device.allocate(input.grid.value().get_voxel_count() * sizeof(float))),
      gain_(device.allocate(sizeof(GainState))),
      viridis_(device.upload_table(kViridis, sizeof kViridis)),
      atlas_(device.upload_table(font_.atlas)) {
  apply_settings(settings);
  output_ = {.kind = Kind::picture,
             .type = DataType::uint8,
             .axes = {{"row", canvas_.height}, {"column", canvas_.width}, {"colour", sizeof(Rgba)}},
             .rate = settings.orbit_frames > 0 ? 1e9 / kOrbitPeriod : input.rate};
}

// Uses the angles of `initial_settings_`, so that rotating the view never resizes the video.
Canvas Render::compute_canvas(Settings settings) const {
  settings.azimuth = initial_settings_.azimuth;
  settings.elevation = initial_settings_.elevation;
  settings.slice_offset = 0;
  return choose_canvas(camera_.make_viewports(settings, has_rotation(initial_settings_)), settings);
}

// The gain, the rotation and the image count are retained for the map of a partial ensemble.
bool Render::reconfigure(const Stream& input, const Settings& settings) {
  Stream nominal_input = input;
  nominal_input.nominal_frame_count = input_.nominal_frame_count;
  if (nominal_input != input_) return false;
  if (compute_canvas(settings) != canvas_ || (settings.orbit_frames > 0) != (settings_.orbit_frames > 0))
    return false;
  apply_settings(settings);
  return true;
}

// Throws for an invalid setting, before any member is modified.
void Render::apply_settings(const Settings& settings) {
  const bool is_rotated = is_rotated_ || has_rotation(settings);
  const std::vector<Viewport> viewports = camera_.make_viewports(settings, is_rotated);
  const ColourScale colour_scale(input_, settings);
  Layout layout = compute_layout(canvas_, viewports, settings);
  size_t ray_bytes = 0;
  for (size_t i = 0; i < viewports.size(); ++i) {
    const Rays rays = viewports[i].make_rays(layout.panes[i].width, layout.panes[i].height);
    ray_bytes += sizeof(float) * rays.column_count * rays.row_count;
  }
  // Overallocating avoids a reallocation at each step while the elevation changes.
  if (ray_bytes > ray_values_.bytes()) ray_values_ = device_.allocate(is_rotated ? 4 * ray_bytes : ray_bytes);
  labels_ = make_labels(canvas_, font_, layout, viewports, colour_scale, settings);
  labels_.atlas = atlas_.data<uint8_t>();
  settings_ = settings;
  is_rotated_ = is_rotated;
  colour_scale_ = colour_scale;
  layout_ = std::move(layout);
}

double Render::get_nominal_period() const { return input_.rate > 0 ? 1 / input_.rate : kOrbitPeriod * 1e-9; }

double Render::get_elapsed_seconds(const BufferTiming& timing) const {
  if (state_.map_count == 0) return 0;
  if (state_.last_timing.time >= 0 && timing.time > state_.last_timing.time)
    return static_cast<double>(get_elapsed_time(state_.last_timing, timing)) * 1e-9;
  return get_nominal_period();
}

// The peak is computed over the full map, so that a slice without flow stays dark, and is not downloaded.
void Render::compute_levels(Queue& queue, const float* map, const BufferTiming& timing,
                            double elapsed_seconds) {
  MapToLevels pass = colour_scale_.levels;
  pass.map = map;
  pass.levels = levels_.data<float>();
  if (timing.rank_changed || timing.follows_outlier) has_gain_ = false;
  if (!has_gain_) queue.fill_zero(gain_.data(), gain_.bytes());
  if (pass.is_logarithmic && settings_.reference == 0) {
    const double tau = settings_.gain_time;
    const double smoothing = tau > 0 ? -std::expm1(-elapsed_seconds / tau) : tau == 0 ? 1 : 0;
    // An outlier uses the gain of the previous maps. If there are none, it uses a gain that is then
    // discarded.
    if (!timing.is_outlier || !has_gain_ || tau == 0)
      passes_(queue,
              TrackPeak{1, peak_finder_.find(queue, map, input_.values()), colour_scale_.decibels_per_decade,
                        static_cast<float>(smoothing), gain_.data<GainState>()});
    pass.gain = gain_.data<GainState>();
  }
  has_gain_ |= !timing.is_outlier;
  passes_(queue, pass);
}

void Render::draw_image(Queue& queue, double rotation, void* image) {
  Settings view_settings = settings_;
  view_settings.azimuth += rotation;
  const std::vector<Viewport> viewports = camera_.make_viewports(view_settings, is_rotated_);
  const Palette palette{colour_scale_.colormap, colour_scale_.levels.min_level, viridis_.data<uint32_t>()};
  DrawPanes pass{.count = int64_t{canvas_.width} * canvas_.height,
                 .column_count = canvas_.width,
                 .area = layout_.area,
                 .bar = layout_.bar,
                 .palette = palette,
                 .threshold = static_cast<float>(settings_.threshold),
                 .image = static_cast<Rgba*>(image)};
  auto* ray_values = ray_values_.data<float>();
  for (size_t i = 0; i < viewports.size(); ++i) {
    const Rect rect = layout_.panes[i];
    const Rays rays = viewports[i].make_rays(rect.width, rect.height);
    const int64_t ray_count = int64_t{rays.column_count} * rays.row_count;
    passes_(queue, CastRays{ray_count, input_.grid.value(), levels_.data<float>(), rays, ray_values});
    pass.panes[i] = {rect, rays.column_count, rays.row_count, ray_values};
    ray_values += ray_count;
  }
  passes_(queue, pass);
  labels_.image = pass.image;
  passes_(queue, labels_);
}

void Render::process(Queue& queue, StageInputs inputs, StageContext& context) {
  const auto& [input, timing] = inputs[0];
  const double elapsed_seconds = get_elapsed_seconds(timing);
  compute_levels(queue, static_cast<const float*>(input), timing, elapsed_seconds);
  state_.rotation = std::fmod(state_.rotation + settings_.rotation_speed * elapsed_seconds, 360);
  state_.last_timing = timing;
  ++state_.map_count;
  if (settings_.orbit_frames == 0) {
    BufferTiming output_timing = timing;
    if (timing.time < 0) {  // encoders and muxers drop buffers without a timestamp
      output_timing.time = state_.next_time;
      output_timing.duration = std::llround(std::min(get_nominal_period(), 1e6) * 1e9);
    }
    state_.next_time = output_timing.time + std::max<int64_t>(output_timing.duration, 1);
    return context.emit(output_timing, [&](void* image) { draw_image(queue, state_.rotation, image); });
  }
  // Orbits start at the first map's time, which lies within the segment after a seek.
  if (state_.image_count == 0) state_.next_time = std::max<int64_t>(timing.time, 0);
  for (int frame = 0; frame < settings_.orbit_frames; ++frame) {
    const int64_t sequence = state_.image_count++;
    const int64_t time = std::exchange(state_.next_time, state_.next_time + kOrbitPeriod);
    context.emit({time, kOrbitPeriod, sequence, sequence == 0}, [&](void* image) {
      draw_image(queue, state_.rotation + 360.0 * frame / settings_.orbit_frames, image);
    });
  }
}

}  // namespace sono
