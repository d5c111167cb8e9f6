#include "core/io/arrays/mat_v7_parser.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace sono::mat7 {
namespace {

constexpr uint32_t kCellClass = 1, kStructClass = 2, kCharClass = 4, kLastArrayClass = 15;
constexpr uint32_t kLogicalFlag = 0x200, kComplexFlag = 0x800;

// MAT type and class codes, indexed by Scalar.
using ScalarCodes = std::array<uint32_t, 10>;
constexpr ScalarCodes kTagTypes = {1, 2, 3, 4, 5, 6, 12, 13, 7, 9};
constexpr ScalarCodes kClasses = {8, 9, 10, 11, 12, 13, 14, 15, 7, 6};

std::optional<Scalar> find_scalar(uint32_t code, const ScalarCodes& codes) {
  const auto* it = std::ranges::find(codes, code);
  if (it == codes.end()) return std::nullopt;
  return static_cast<Scalar>(it - codes.begin());
}

}  // namespace

void throw_damaged(const std::string& cause) {
  fail(Fault::read, "the file is damaged or truncated (", cause, "); copy or save it again");
}

Scalar get_stored_scalar(const Tag& tag) {
  constexpr uint32_t kUtf8 = 16, kUtf16 = 17, kUtf32 = 18;
  if (tag.type == kUtf8) return Scalar::uint8;
  if (tag.type == kUtf16) return Scalar::uint16;
  if (tag.type == kUtf32) return Scalar::uint32;
  if (const auto scalar = find_scalar(tag.type, kTagTypes)) return *scalar;
  throw_damaged(concat("an array has the unknown type ", tag.type));
}

void Parser::discard_prefix() {
  if (has_prefix_) buffer_.clear();
  has_prefix_ = false;
}

std::string Parser::read_text(Range range) {
  constexpr int64_t kBufferBytes = 4096;
  constexpr int64_t kPaddingBytes = 7;  // a compressed variable may end without its padding
  if (range.get_end() > source_->size()) throw_damaged(concat("an element ends at byte ", range.get_end()));
  if (range.first < buffer_offset_ || range.get_end() > buffer_offset_ + std::ssize(buffer_)) {
    const int64_t read_ahead_bytes = std::min(kBufferBytes, source_->size() - kPaddingBytes - range.first);
    std::string buffer(std::max(range.count, read_ahead_bytes), 0);
    source_->read(range.first, std::ssize(buffer), buffer.data());
    buffer_ = std::move(buffer);
    buffer_offset_ = range.first;
    has_prefix_ = false;
  }
  return buffer_.substr(range.first - buffer_offset_, range.count);
}

uint32_t Parser::read_word(int64_t offset) {
  uint32_t word = 0;
  std::memcpy(&word, read_text({offset, sizeof word}).data(), sizeof word);
  return is_big_endian_ ? std::byteswap(word) : word;
}

Tag Parser::read_tag(int64_t offset) {
  const uint32_t first_word = read_word(offset);
  // The short form has its size in the upper half of the first word, and its content in the second.
  if (const uint32_t byte_count = first_word >> 16; byte_count > 0) {
    if (byte_count > 4) throw_damaged(concat("a short element declares ", byte_count, " bytes"));
    return {first_word & 0xffff, {offset + 4, byte_count}, offset + kTagBytes};
  }
  const Range content{offset + kTagBytes, read_word(offset + 4)};
  const int64_t alignment = first_word == kCompressedTag ? 1 : kTagBytes;
  return {first_word, content, content.first + round_up(content.count, alignment)};
}

MatrixHeader Parser::read_matrix_header(int64_t offset) {
  constexpr int64_t kMaxFieldBytes = 4096;  // of the dimensions, and of the name
  const Tag matrix_tag = read_tag(offset);
  if (matrix_tag.type != kMatrixTag) throw_damaged("a variable has an unknown tag");
  MatrixHeader header{.variable{.shape{0, 0}}, .byte_count = matrix_tag.content.count};
  if (header.byte_count == 0) return header;
  const Tag flags_tag = read_tag(matrix_tag.content.first);
  const uint32_t flags = read_word(flags_tag.content.first);
  const uint32_t array_class = flags & 0xff;
  if (array_class > kLastArrayClass) return header;  // objects and function handles have other headers

  const Tag shape_tag = read_tag(flags_tag.next_offset);
  if (shape_tag.content.count < 4 || shape_tag.content.count > kMaxFieldBytes)
    throw_damaged(concat("a variable has ", shape_tag.content.count / 4, " dimensions"));
  MatVariable& variable = header.variable;
  variable.shape.resize(shape_tag.content.count / 4);
  for (int64_t i = 0; i < std::ssize(variable.shape); ++i)
    variable.shape[i] = read_word(shape_tag.content.first + 4 * i);
  const Tag name_tag = read_tag(shape_tag.next_offset);
  if (name_tag.content.count > kMaxFieldBytes) throw_damaged("a variable's name is too long");
  variable.name = read_text(name_tag.content);

  header.scalar = find_scalar(array_class, kClasses);
  header.is_text = array_class == kCharClass;
  header.is_complex = (flags & kComplexFlag) != 0;
  header.content_offset = name_tag.next_offset;
  if (array_class == kCellClass) variable.type = MatVariable::cell;
  if (array_class == kStructClass) variable.type = MatVariable::structure;
  if (header.scalar && !(flags & kLogicalFlag)) variable.type = MatVariable::numeric;
  return header;
}

}  // namespace sono::mat7
