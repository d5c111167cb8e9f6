// Renders a map as an RGBA image with square pixels.
#pragma once

#include "core/stages/common/peak.hpp"
#include "core/stages/render/labels.hpp"
#include "core/stages/stage.hpp"

namespace sono {

class Render final : public Stage {
 public:
  using Settings = RenderSettings;
  static constexpr std::array kProvenanceKeys{kActivationMeasure, kNyquistVelocity};

  Render(Device& device, const Stream& input, const Settings& settings);
  bool reconfigure(const Stream& input, const Settings& settings);
  bool can_skip_input() const override { return settings_.orbit_frames == 0; }
  void process(Queue& queue, StageInputs inputs, StageContext& context) override;
  void reset() override {
    state_ = {};
    has_gain_ = false;
  }
  std::any save_state() const override { return state_; }
  void restore_state(const std::any& state) override { state_ = std::any_cast<RenderState>(state); }

 private:
  struct RenderState {
    int64_t map_count = 0, image_count = 0;
    BufferTiming last_timing;
    int64_t next_time = 0;  // timestamp for a map without one, and for the images of an orbit
    double rotation = 0;    // degrees
  };

  display::Canvas compute_canvas(Settings settings) const;
  void apply_settings(const Settings& settings);
  double get_nominal_period() const;
  double get_elapsed_seconds(const BufferTiming& timing) const;
  void compute_levels(Queue& queue, const float* map, const BufferTiming& timing, double elapsed_seconds);
  void draw_image(Queue& queue, double rotation, void* image);

  Device& device_;
  Stream input_;
  Settings initial_settings_, settings_;
  display::Camera camera_;
  display::Canvas canvas_;
  display::Font font_;
  RenderPasses passes_;
  PeakFinder peak_finder_;
  Memory levels_, gain_, viridis_, atlas_, ray_values_;

  bool is_rotated_ = false;  // never cleared, so that the scale is constant when the angles pass through 0
  display::ColourScale colour_scale_;
  display::Layout layout_;
  display::DrawLabels labels_{};
  RenderState state_;
  bool has_gain_ = false;
};

}  // namespace sono
