#include "core/io/arrays/npy.hpp"

#include <algorithm>
#include <charconv>

#include "core/base/error.hpp"

namespace sono {
namespace {

[[noreturn]] void throw_damaged_header() {
  fail(Fault::read, "the .npy header is damaged; copy the file again, or save it with numpy.save");
}

// Returns the text after `key` and its colon in `header`, which is a Python dictionary literal.
std::string_view find_header_value(std::string_view header, const std::string& key) {
  const size_t colon = header.find(':', header.find(key));
  const size_t value_offset = colon == std::string::npos ? colon : header.find_first_not_of(' ', colon + 1);
  if (value_offset == std::string::npos) throw_damaged_header();
  return header.substr(value_offset);
}

void parse_dtype(std::string_view value, FlatLayout& layout) {
  constexpr std::string_view kCodes[] = {"i1", "u1", "i2", "u2", "i4", "u4",
                                         "i8", "u8", "f4", "f8", "c8", "c16"};
  constexpr int64_t kRealTypeCount = 10;  // in the order of Scalar
  const std::string_view type = value.substr(1, value.find_first_of("'\"", 1) - 1);
  const int64_t index = std::ranges::find(kCodes, type.substr(std::min<size_t>(1, type.size()))) - kCodes;
  if (index == std::ssize(kCodes))
    fail(Fault::format, "dtype ", value.substr(0, 12), " is not supported; use int16, float32 or complex64");
  layout.part_count = index < kRealTypeCount ? 1 : 2;
  layout.scalar = static_cast<Scalar>(index < kRealTypeCount ? index : index - 2);
  layout.is_big_endian = type[0] == '>';
}

Shape parse_shape(std::string_view value) {
  if (!value.starts_with('(') || !value.contains(')')) throw_damaged_header();
  Shape shape;
  for (const char* cursor = value.data() + 1; *cursor != ')';) {
    if (*cursor == ' ' || *cursor == ',') {
      ++cursor;
      continue;
    }
    const auto [end, error] = std::from_chars(cursor, value.data() + value.size(), shape.emplace_back());
    if (error != std::errc{}) throw_damaged_header();
    cursor = end;
  }
  return shape;
}

}  // namespace

StoredArray open_npy_array(const std::string& location) {
  constexpr int64_t kVersionOffset = 6, kLengthOffset = 8, kMaxHeaderBytes = 1 << 20;
  const auto file = open_byte_source(location);
  uint8_t version = 0;
  uint32_t header_bytes = 0;
  file->read(kVersionOffset, 1, &version);
  const int64_t length_bytes = version == 1 ? 2 : 4;
  file->read(kLengthOffset, length_bytes, &header_bytes);
  if (header_bytes > kMaxHeaderBytes) throw_damaged_header();
  std::string header(header_bytes, 0);
  file->read(kLengthOffset + length_bytes, header_bytes, header.data());

  FlatLayout layout{.shape = parse_shape(find_header_value(header, "shape")),
                    .offset = kLengthOffset + length_bytes + header_bytes};
  parse_dtype(find_header_value(header, "descr"), layout);
  // Fortran order is column-major, so the reversed shape is the row-major one.
  const bool is_fortran_order = find_header_value(header, "fortran_order").starts_with("True");
  if (is_fortran_order) std::ranges::reverse(layout.shape);
  return {"the array", layout.scalar, make_flat_store(file, layout), nullptr, is_fortran_order};
}

}  // namespace sono
