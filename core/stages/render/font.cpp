#include "core/stages/render/font.hpp"

#include <freetype/freetype.h>

#include <memory>
#include <string_view>

#include "core/base/error.hpp"

// The font is embedded, so that images are identical on every machine, regardless of installed fonts.
asm(".pushsection .rodata\n"
    "sono_font_start: .incbin \"" SONO_LABEL_FONT
    "\"\n"
    "sono_font_end:\n"
    ".popsection");
extern "C" __attribute__((visibility("hidden"))) const FT_Byte sono_font_start[], sono_font_end[];

namespace sono::display {
namespace {

constexpr std::string_view kCharacters = "0123456789.+-e%/dBmsrxyz ";
constexpr FT_ULong kMinusSign = 0x2212;

void check_freetype(FT_Error error) {
  if (error != 0)
    fail(Fault::memory, "FreeType failed with error ", error,
         "; check its installation and the available memory");
}

}  // namespace

Font::Font(int pixels_per_em) : height(pixels_per_em * 11 / 10) {
  FT_Library library = nullptr;
  check_freetype(FT_Init_FreeType(&library));
  const std::unique_ptr<FT_LibraryRec_, decltype(&FT_Done_FreeType)> library_owner(library, FT_Done_FreeType);
  FT_Face face = nullptr;
  check_freetype(FT_New_Memory_Face(library, sono_font_start, sono_font_end - sono_font_start, 0, &face));
  check_freetype(FT_Set_Pixel_Sizes(face, 0, pixels_per_em));
  const int baseline = (pixels_per_em * 17 + 10) / 20;
  centre_row = baseline - pixels_per_em * 3 / 8;
  for (const char character : kCharacters) {
    check_freetype(
        FT_Load_Char(face, character == '-' ? kMinusSign : character, FT_LOAD_RENDER | FT_LOAD_TARGET_LIGHT));
    const FT_GlyphSlotRec& slot = *face->glyph;
    const Glyph glyph{static_cast<int>((slot.advance.x + 32) / 64), static_cast<int>(atlas.size())};
    glyphs[character] = glyph;
    for (int row = 0; row < height; ++row) {
      for (int column = 0; column < glyph.width; ++column) {
        const unsigned y = row - baseline + slot.bitmap_top, x = column - slot.bitmap_left;
        const bool is_in_bitmap = y < slot.bitmap.rows && x < slot.bitmap.width;
        atlas.push_back(is_in_bitmap ? slot.bitmap.buffer[y * slot.bitmap.pitch + x] : 0);
      }
    }
  }
}

}  // namespace sono::display
