// The tagged elements of MAT v6 and v7 files, as in MathWorks' "MAT-File Format", level 5.
#pragma once

#include "core/io/arrays/mat_file.hpp"

namespace sono::mat7 {

constexpr int64_t kTagBytes = 8;
constexpr uint32_t kMatrixTag = 14, kCompressedTag = 15;

[[noreturn]] void throw_damaged(const std::string& cause);

struct Tag {
  uint32_t type = 0;
  Range content;
  int64_t next_offset = 0;
};

struct MatrixHeader {
  MatVariable variable;
  std::optional<Scalar> scalar;  // of numeric and logical classes
  bool is_text = false;
  bool is_complex = false;
  int64_t byte_count = 0;
  int64_t content_offset = 0;  // of the first element after the name
};

// Reads headers from a file, or from one decompressed variable. Not thread-safe.
class Parser {
 public:
  // `prefix` is a copy of the first bytes of `source`. Headers within it are parsed without reading `source`.
  Parser(std::shared_ptr<ByteSource> source, bool is_big_endian, std::string prefix = "")
      : source_(std::move(source)), is_big_endian_(is_big_endian), buffer_(std::move(prefix)) {}

  const std::shared_ptr<ByteSource>& get_source() const { return source_; }
  bool is_big_endian() const { return is_big_endian_; }
  // Makes later reads use `source`, whose checksum is verified, instead of the unverified prefix.
  void discard_prefix();

  std::string read_text(Range range);
  uint32_t read_word(int64_t offset);
  Tag read_tag(int64_t offset);
  MatrixHeader read_matrix_header(int64_t offset);

 private:
  std::shared_ptr<ByteSource> source_;
  bool is_big_endian_;
  std::string buffer_;
  int64_t buffer_offset_ = 0;
  bool has_prefix_ = !buffer_.empty();
};

// The type in which an element's values are stored. It may be narrower than the class of its array.
Scalar get_stored_scalar(const Tag& tag);

}  // namespace sono::mat7
