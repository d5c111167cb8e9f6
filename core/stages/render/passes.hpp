// The passes that render a map: convert voxels to levels, cast rays through them into a plane of cells, and
// resample that plane to the image. Levels range from 0 to 1, or from -1 to 1 for signed maps.
#pragma once

#include <cfloat>

#include "core/device/passes.hpp"
#include "core/model/grid_index.hpp"
#include "core/stages/render/settings.hpp"

namespace sono::display {

struct alignas(4) Rgba {
  uint8_t red, green, blue, alpha;
};

struct Rect {
  int left = 0, top = 0, width = 0, height = 0;

  SONO_HD bool contains(int x, int y) const {
    return x >= left && x < left + width && y >= top && y < top + height;
  }
};

// Both members are zero before the first map.
struct GainState {
  float reference;
  int outlier_count;  // consecutive maps whose peak exceeded the jump threshold
};

// `gain->reference` is constant or moves exponentially towards each map's peak, so that a flash artefact or a
// response does not darken the other voxels. It jumps to the peak only after kMaxOutlierCount consecutive
// large changes, such as from a new clutter filter.
struct TrackPeak {
  static constexpr float kJumpThreshold = 10;           // dB
  static constexpr float kFixedGainJumpThreshold = 20;  // dB; a sustained response may be that strong
  static constexpr int kMaxOutlierCount = 3;

  int64_t count;  // 1
  const float* peak;
  float decibels_per_decade, smoothing;  // `smoothing` is the fraction of the dB difference applied per map
  GainState* gain;

  SONO_HD void operator()(int64_t /*index*/) const {
    if (*peak == 0) return;
    const float decades = gain->reference > 0 ? log10f(*peak) - log10f(gain->reference) : 0;
    const bool is_outlier = fabsf(decades) * decibels_per_decade >
                            (smoothing == 0 && decades > 0 ? kFixedGainJumpThreshold : kJumpThreshold);
    gain->outlier_count = is_outlier ? gain->outlier_count + 1 : 0;
    if (gain->reference == 0 || smoothing == 1 || gain->outlier_count == kMaxOutlierCount) {
      *gain = {*peak, 0};
    } else if (!is_outlier) {
      gain->reference *= powf(10, decades * smoothing);
    }
  }
};

// NaN and infinity get level 0.
struct MapToLevels {
  int64_t count;
  const float* map;
  bool is_logarithmic, is_directional;  // if directional, a second map follows and gives the negative levels
  const GainState* gain;                // null to use `reference`
  float reference;
  float slope, offset;  // levels per decade or per unit, and the level of the reference
  float min_level;
  float* levels;

  SONO_HD float compute_level(float value) const {
    if (!(fabsf(value) <= FLT_MAX)) return 0;
    if (!is_logarithmic) return clamp(value * slope, min_level, 1);
    return value > 0 ? saturate(offset + slope * log10f(value / (gain ? gain->reference : reference))) : 0;
  }
  SONO_HD void operator()(int64_t voxel) const {
    const float level = compute_level(map[voxel]);
    const float away_level = is_directional ? compute_level(map[count + voxel]) : 0;
    levels[voxel] = is_directional && away_level > level ? -away_level : level;
  }
};

// Parallel rays, one per cell of a plane.
struct Rays {
  Vec3 corner, column_step, row_step, sample_step;  // `corner` is the first sample of the top left ray
  int column_count = 1, row_count = 1, sample_count = 1;
};

// Writes to each cell the level of largest magnitude along its ray, or NaN if the ray misses the grid.
struct CastRays {
  int64_t count;
  GridGeometry grid;
  const float* levels;
  Rays rays;
  float* cells;

  SONO_HD void operator()(int64_t cell) const {
    const int row = static_cast<int>(cell) / rays.column_count;
    const int column = static_cast<int>(cell) % rays.column_count;
    const Vec3 start = rays.corner + rays.column_step * column + rays.row_step * row;
    float peak_level = NAN;
    for (int sample = 0; sample < rays.sample_count; ++sample) {
      Vec3 index;
      if (!find_grid_index(grid, start + rays.sample_step * sample, index)) continue;
      const float level = interpolate(grid, levels, index);
      if (!(fabsf(level) <= fabsf(peak_level))) peak_level = level;
    }
    cells[cell] = peak_level;
  }
};

struct Palette {
  Colormap colormap;
  float min_level;
  const uint32_t* viridis;

  static SONO_HD uint8_t to_byte(float fraction) {
    return static_cast<uint8_t>(rintf(255 * saturate(fraction)));
  }

  SONO_HD Rgba get_colour(float level) const {
    if (colormap == Colormap::velocity) {
      const float low_ramp = saturate(2 * fabsf(level)), high_ramp = saturate(2 * fabsf(level) - 1);
      return level >= 0 ? Rgba{to_byte(low_ramp), to_byte(high_ramp), 0, 255}
                        : Rgba{0, to_byte(0.3F * low_ramp + 0.7F * high_ramp), to_byte(low_ramp), 255};
    }
    const float fraction = (level - min_level) / (1 - min_level);
    if (colormap == Colormap::hot)
      return {to_byte(fraction * (8.F / 3)), to_byte(fraction * (8.F / 3) - 1), to_byte(4 * fraction - 3),
              255};
    if (colormap == Colormap::gray) return {to_byte(fraction), to_byte(fraction), to_byte(fraction), 255};
    const uint32_t rgb = viridis[to_byte(fraction)];
    return {static_cast<uint8_t>(rgb >> 16), static_cast<uint8_t>(rgb >> 8), static_cast<uint8_t>(rgb), 255};
  }
};

// A plane of cells and its rectangle in the image. The edges of `rect` are those of the outer cells.
struct Pane {
  Rect rect;
  int column_count = 1, row_count = 1;
  const float* cells = nullptr;

  // The two cells adjacent to the position `fraction` (0 to 1) along an axis of `cell_count` cells.
  struct CellInterval {
    int low, high;
    float weight;  // of `high`

    SONO_HD CellInterval(float fraction, int cell_count) {
      const float position =
          clamp(fraction * static_cast<float>(cell_count) - 0.5F, 0, static_cast<float>(cell_count - 1));
      low = static_cast<int>(position);
      high = low + 1 < cell_count ? low + 1 : low;
      weight = position - static_cast<float>(low);
    }
    SONO_HD int get_nearest() const { return weight < 0.5F ? low : high; }
    SONO_HD float lerp(float low_value, float high_value) const {
      return low_value + weight * (high_value - low_value);
    }
  };

  // Returns NaN if the nearest cell is NaN; other NaN cells are replaced by the nearest cell.
  SONO_HD float sample_bilinear(CellInterval x, CellInterval y) const {
    const float nearest_level = cells[y.get_nearest() * column_count + x.get_nearest()];
    const auto get_cell = [&](int row, int column) {
      const float level = cells[row * column_count + column];
      return fabsf(level) <= 2 ? level : nearest_level;
    };
    return y.lerp(x.lerp(get_cell(y.low, x.low), get_cell(y.low, x.high)),
                  x.lerp(get_cell(y.high, x.low), get_cell(y.high, x.high)));
  }

  static SONO_HD int get_tap_count(int cell_count, int pixel_count) {
    constexpr int kMaxTapCount = 16;
    const int tap_count = (2 * cell_count + pixel_count) / (2 * pixel_count);
    return tap_count < 1 ? 1 : tap_count > kMaxTapCount ? kMaxTapCount : tap_count;
  }

  // Averages the cells that pixel (x, y) covers, so that downscaling preserves thin vessels.
  SONO_HD float sample_pixel(int x, int y) const {
    const int x_tap_count = get_tap_count(column_count, rect.width);
    const int y_tap_count = get_tap_count(row_count, rect.height);
    const auto get_fraction = [](int pixel, int tap, int tap_count, int pixel_count) {
      return (static_cast<float>(pixel * tap_count + tap) + 0.5F) /
             static_cast<float>(pixel_count * tap_count);
    };
    float level_sum = 0, valid_count = 0;
    for (int j = 0; j < y_tap_count; ++j) {
      for (int i = 0; i < x_tap_count; ++i) {
        const float level =
            sample_bilinear({get_fraction(x - rect.left, i, x_tap_count, rect.width), column_count},
                            {get_fraction(y - rect.top, j, y_tap_count, rect.height), row_count});
        if (fabsf(level) <= 2) {
          level_sum += level;
          valid_count += 1;
        }
      }
    }
    return level_sum / valid_count;
  }
};

struct DrawPanes {
  int64_t count;
  int column_count;
  Rect area;  // contains the panes; the rest of the image is the label margin
  Pane panes[3];
  Rect bar;
  Palette palette;
  float threshold;
  Rgba* image;

  SONO_HD Rgba shade_pixel(int x, int y) const {
    if (bar.contains(x, y)) {
      const float fraction = (static_cast<float>(y - bar.top) + 0.5F) / static_cast<float>(bar.height);
      return palette.get_colour(1 - fraction * (1 - palette.min_level));
    }
    Pane pane = panes[0];
    if (panes[1].rect.contains(x, y)) pane = panes[1];
    if (panes[2].rect.contains(x, y)) pane = panes[2];
    const float level = pane.rect.contains(x, y) ? pane.sample_pixel(x, y) : NAN;
    Rgba colour = fabsf(level) <= 2 ? palette.get_colour(level) : Rgba{0, 0, 0, 255};
    if (threshold > 0 && !(fabsf(level) >= threshold) && area.contains(x, y)) colour.alpha = 0;
    return colour;
  }
  SONO_HD void operator()(int64_t pixel) const {
    image[pixel] =
        shade_pixel(static_cast<int>(pixel) % column_count, static_cast<int>(pixel) / column_count);
  }
};

// Draws white, non-overlapping glyphs and lines. `sprites` is a kernel argument, so new labels need no
// upload.
struct DrawLabels {
  static constexpr int kMaxSpriteCount = 96;
  struct Sprite {
    Rect rect;
    int atlas_offset;  // index of its first coverage value in `atlas`; -1 for a solid line
  };

  int64_t count;  // the sprite count times `max_height`
  int max_height;
  Sprite sprites[kMaxSpriteCount];
  const uint8_t* atlas;
  Rect bounds;
  Rgba* image;

  SONO_HD void operator()(int64_t index) const {
    const Sprite sprite = sprites[index / max_height];
    const int row = static_cast<int>(index % max_height), y = sprite.rect.top + row;
    for (int column = 0; row < sprite.rect.height && column < sprite.rect.width; ++column) {
      const uint8_t coverage =
          sprite.atlas_offset < 0 ? 255 : atlas[sprite.atlas_offset + row * sprite.rect.width + column];
      const int x = sprite.rect.left + column;
      if (bounds.contains(x, y)) image[y * bounds.width + x] = {coverage, coverage, coverage, 255};
    }
  }
};

}  // namespace sono::display

namespace sono {
using RenderPasses = PassSet<display::TrackPeak, display::MapToLevels, display::CastRays, display::DrawPanes,
                             display::DrawLabels>;
}  // namespace sono
