// The glyphs of the labels, rasterized by FreeType from an embedded font.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace sono::display {

// Each glyph is a cell of `height` rows, as wide as its advance.
struct Font {
  struct Glyph {
    int width, atlas_offset;  // `atlas_offset` is the index of its first coverage value in `atlas`
  };

  explicit Font(int pixels_per_em);

  int height, centre_row;  // `centre_row` is the vertical centre of a digit
  std::map<char, Glyph> glyphs;
  std::vector<uint8_t> atlas;
};

}  // namespace sono::display
