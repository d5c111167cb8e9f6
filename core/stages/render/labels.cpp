#include "core/stages/render/labels.hpp"

#include <algorithm>

#include "core/base/error.hpp"

namespace sono::display {
namespace {

// Returns the largest value of the form {1, 2, 5} * 10^n that does not exceed `limit`.
double floor_to_125(double limit) {
  const double decade = std::pow(10, std::floor(std::log10(limit) + 1e-9)), mantissa = limit / decade + 1e-9;
  return decade * (mantissa >= 5 ? 5 : mantissa >= 2 ? 2 : 1);
}

class LabelBuilder {
 public:
  LabelBuilder(const Canvas& canvas, const Font& font) : font_(font), em_(canvas.font_size) {
    pass_.bounds = {0, 0, canvas.width, canvas.height};
    pass_.max_height = font.height;
  }

  int em_to_px(double em_count) const { return std::max(1, static_cast<int>(std::lround(em_count * em_))); }
  int measure_text(const std::string& text) const {
    int width = 0;
    for (const char character : text) width += get_glyph(character).width;
    return width;
  }

  // add_line() and add_text() centre the item on row `y`, and return the x coordinate of its right edge.
  int add_line(int x, int y, int length, int thickness) {
    return add_sprite({{x, y - thickness / 2, length, thickness}, -1});
  }
  int add_text(int x, int y, const std::string& text) {
    for (const char character : text) {
      const Font::Glyph glyph = get_glyph(character);
      x = add_sprite({{x, y - font_.centre_row, glyph.width, font_.height}, glyph.atlas_offset});
    }
    return x;
  }
  const DrawLabels& get_pass() const { return pass_; }

 private:
  Font::Glyph get_glyph(char character) const {
    return font_.glyphs.at(font_.glyphs.contains(character) ? character : ' ');
  }
  int add_sprite(const DrawLabels::Sprite& sprite) {
    if (const int64_t index = pass_.count / pass_.max_height; index < DrawLabels::kMaxSpriteCount) {
      pass_.sprites[index] = sprite;
      pass_.count += pass_.max_height;
    }
    return sprite.rect.left + sprite.rect.width;
  }

  const Font& font_;
  int em_;
  DrawLabels pass_{};
};

void draw_scale(LabelBuilder& builder, const Layout& layout, const std::vector<Viewport>& viewports) {
  const Rect& first_pane = layout.panes[0];
  const int y = layout.area.height + builder.em_to_px(1);
  const double length_mm = floor_to_125(first_pane.width / 3.0 / layout.pixels_per_metre * 1e3);
  const auto length_px = static_cast<int>(std::lround(length_mm * 1e-3 * layout.pixels_per_metre));
  int x = builder.add_line(first_pane.left + builder.em_to_px(0.6), y, length_px, builder.em_to_px(0.22));
  x = builder.add_text(x + builder.em_to_px(0.5), y, concat(length_mm, " mm"));
  for (size_t i = 0; viewports.size() > 1 && i < viewports.size(); ++i) {
    const std::string& name = viewports[i].name;
    const Rect& pane = layout.panes[i];
    const int left = pane.left + pane.width - builder.measure_text(name) - builder.em_to_px(0.6);
    if (left > x) x = builder.add_text(left, y, name);
  }
}

void draw_ticks(LabelBuilder& builder, const Rect& bar, const ColourScale& scale) {
  builder.add_text(bar.left, builder.em_to_px(1), scale.unit);
  const double pixels_per_level = bar.height / (1 - scale.levels.min_level);
  if (pixels_per_level < builder.em_to_px(2)) return;
  const auto add_tick = [&](double level, double value) {
    const int y = bar.top + std::min(bar.height - 1, static_cast<int>((1 - level) * pixels_per_level));
    const int x = builder.add_line(bar.left + bar.width, y, builder.em_to_px(0.3), builder.em_to_px(0.07));
    builder.add_text(x + builder.em_to_px(0.25), y, concat(value));
  };
  // floor_to_125() reduces `step` by a factor of at most 2.5, which leaves one text line between ticks.
  const bool is_signed = scale.levels.min_level < 0;
  const double step =
      floor_to_125(scale.range * std::max(is_signed ? 0.6 : 0.3, builder.em_to_px(3) / pixels_per_level));
  for (int i = 0; i * step <= scale.range * (1 + 1e-6); ++i) {
    const double fraction = i * step / scale.range;
    const double level = scale.levels.is_logarithmic ? 1 - fraction : fraction;
    const double value = (scale.levels.is_logarithmic ? -i : i) * step;
    const bool is_near_zero = 2 * level * pixels_per_level < builder.em_to_px(1.2);
    // Near zero, the labels of the ticks at `level` and `-level` would overlap.
    if (is_signed && is_near_zero && level > 1e-6) continue;
    add_tick(level, value);
    if (is_signed && !is_near_zero) add_tick(-level, scale.levels.is_logarithmic ? value : -value);
  }
}

}  // namespace

DrawLabels make_labels(const Canvas& canvas, const Font& font, const Layout& layout,
                       const std::vector<Viewport>& viewports, const ColourScale& scale,
                       const RenderSettings& settings) {
  LabelBuilder builder(canvas, font);
  if (settings.scale) draw_scale(builder, layout, viewports);
  if (settings.colorbar) draw_ticks(builder, layout.bar, scale);
  return builder.get_pass();
}

}  // namespace sono::display
