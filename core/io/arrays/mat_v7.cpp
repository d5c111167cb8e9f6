// A v6 or v7 file is a sequence of tagged variables, each of which may be compressed. Values are accessed
// by file offset, so a struct or a cell can hold more samples than fit in memory.
#include <algorithm>
#include <mutex>

#include "core/io/arrays/inflate_stream.hpp"
#include "core/io/arrays/mat_v7_parser.hpp"

namespace sono {
namespace {

using namespace mat7;

constexpr int64_t kFileHeaderBytes = 128;

// Opens the real or imaginary part whose tag is at `offset`. `shape` is row-major.
std::shared_ptr<Store> open_part(Parser& parser, int64_t offset, const Shape& shape, const std::string& name,
                                 Scalar class_scalar) {
  const Tag tag = parser.read_tag(offset);
  const Scalar scalar = get_stored_scalar(tag);
  if (class_scalar <= Scalar::int16 && scalar > Scalar::uint16)
    throw_damaged(name + " is stored in a type that its class cannot represent");
  const double expected_bytes = multiply_sizes(shape) * static_cast<double>(get_element_size(scalar));
  if (expected_bytes != static_cast<double>(tag.content.count))
    throw_damaged(concat(name, " declares ", format_shape({shape.rbegin(), shape.rend()}), " values in ",
                         tag.content.count, " bytes"));
  return make_flat_store(parser.get_source(), {scalar, 1, shape, tag.content.first, parser.is_big_endian()});
}

// The tag of an imaginary part follows the real part. It is read on first use, so that opening a compressed
// array does not decompress it.
class ImaginaryStore final : public Store {
 public:
  ImaginaryStore(const Parser& parser, int64_t offset, const StoredArray& array)
      : Store({array.scalar, 1, array.get_shape()}),
        parser_(parser.get_source(), parser.is_big_endian()),
        offset_(offset),
        name_(array.name) {
    is_thread_safe = true;
  }

  int64_t prepare(const Box& request, size_t axis, int64_t first_index) override {
    const std::scoped_lock guard(mutex_);
    if (!part_) {
      part_ = open_part(parser_, offset_, shape, name_, scalar);
      scalar = part_->scalar;
    }
    return part_->prepare(request, axis, first_index);
  }
  void read(const Box& box, void* output) override { part_->read(box, output); }

 private:
  Parser parser_;
  int64_t offset_;
  std::string name_;
  std::mutex mutex_;
  std::shared_ptr<Store> part_;
};

class V7Value final : public MatValue {
 public:
  V7Value(std::shared_ptr<Parser> parser, int64_t offset)
      : parser_(std::move(parser)), header_(parser_->read_matrix_header(offset)) {
    const MatVariable& variable = header_.variable;
    const double value_count = multiply_sizes(variable.shape);
    if (variable.type == MatVariable::other && !header_.scalar && !header_.is_text) return;
    if (value_count > static_cast<double>(header_.byte_count))
      throw_damaged(concat(variable.name.empty() ? "a cell or field" : variable.name, " declares ",
                           format_shape(variable.shape), " values in ", header_.byte_count, " bytes"));
    value_count_ = static_cast<int64_t>(value_count);
    if (variable.type == MatVariable::cell) child_offsets_ = {header_.content_offset};
  }

  int64_t get_count() const override { return value_count_; }
  int64_t get_row_count() const override { return header_.variable.size(0); }
  MatVariable get_header() const override { return {"", header_.variable.type, header_.variable.shape}; }

  std::vector<double> get_numbers() const override {
    constexpr int64_t kMaxValueCount = 1 << 24;
    if (value_count_ == 0 || header_.is_complex || (!header_.scalar && !header_.is_text)) return {};
    if (value_count_ > kMaxValueCount)
      fail(Fault::format, "a parameter has ", value_count_, " values; the limit is ", kMaxValueCount);
    parser_->discard_prefix();
    const Tag tag = parser_->read_tag(header_.content_offset);
    const Scalar scalar = get_stored_scalar(tag);
    const auto value_bytes = static_cast<int64_t>(get_element_size(scalar));
    const int64_t stored_count = tag.content.count / value_bytes;
    if (stored_count < value_count_ && !header_.is_text)
      throw_damaged(
          concat("a parameter declares ", value_count_, " values in ", tag.content.count, " bytes"));
    const Range content{tag.content.first, std::min(value_count_, stored_count) * value_bytes};
    return decode_numbers(parser_->read_text(content), scalar, parser_->is_big_endian());
  }

  std::vector<std::string> get_field_names() const override { return load_field_names(); }

  std::shared_ptr<const MatValue> get_field(const std::string& name, int64_t entry) const override {
    const std::vector<std::string>& names = load_field_names();
    const int64_t index = std::ranges::find(names, name) - names.begin();
    if (index == std::ssize(names) || entry < 0 || entry >= value_count_) return nullptr;
    return get_child(entry * std::ssize(names) + index);
  }

  std::shared_ptr<const MatValue> get_cell(int64_t index) const override {
    if (header_.variable.type != MatVariable::cell || index < 0 || index >= value_count_) return nullptr;
    return get_child(index);
  }

  std::optional<StoredArray> open_array(const std::string& name) const override {
    if (header_.variable.type != MatVariable::numeric || value_count_ == 0) return std::nullopt;
    const Shape shape(header_.variable.shape.rbegin(), header_.variable.shape.rend());
    StoredArray array{.name = name, .scalar = *header_.scalar, .is_column_major = true};
    array.real = open_part(*parser_, header_.content_offset, shape, name, array.scalar);
    if (header_.is_complex)
      array.imaginary = std::make_shared<ImaginaryStore>(
          *parser_, parser_->read_tag(header_.content_offset).next_offset, array);
    return array;
  }

 private:
  // A struct stores the name length, the names null-padded to that length, then the fields of each entry.
  const std::vector<std::string>& load_field_names() const {
    constexpr int64_t kMaxNameBytes = 1 << 20;
    if (header_.variable.type != MatVariable::structure || !child_offsets_.empty()) return field_names_;
    parser_->discard_prefix();
    const Tag length_tag = parser_->read_tag(header_.content_offset);
    const size_t name_length = parser_->read_word(length_tag.content.first);
    const Tag names_tag = parser_->read_tag(length_tag.next_offset);
    if (names_tag.content.count > kMaxNameBytes || (name_length == 0 && names_tag.content.count > 0))
      throw_damaged("a struct has invalid field names");
    const std::string names = parser_->read_text(names_tag.content);
    for (size_t offset = 0; offset < names.size(); offset += name_length) {
      const std::string padded_name = names.substr(offset, name_length);
      field_names_.push_back(padded_name.substr(0, padded_name.find('\0')));
    }
    child_offsets_ = {names_tag.next_offset};
    return field_names_;
  }

  std::shared_ptr<const MatValue> get_child(int64_t index) const {
    while (std::ssize(child_offsets_) <= index) {
      const Tag tag = parser_->read_tag(child_offsets_.back());
      if (tag.type != kMatrixTag) throw_damaged("a cell or field has an unknown tag");
      child_offsets_.push_back(tag.next_offset);
    }
    return std::make_shared<V7Value>(parser_, child_offsets_[index]);
  }

  std::shared_ptr<Parser> parser_;
  MatrixHeader header_;
  int64_t value_count_ = 0;  // 0 for classes that cannot be read
  mutable std::vector<std::string> field_names_;
  mutable std::vector<int64_t> child_offsets_;  // of the cells or fields that have been located so far
};

class MatV7 final : public MatFile {
 public:
  MatV7(const std::string& location, bool is_big_endian) {
    const auto file = open_byte_source(location);
    const auto file_parser = std::make_shared<Parser>(file, is_big_endian);
    for (int64_t offset = kFileHeaderBytes; offset < file->size();) {
      const Tag tag = file_parser->read_tag(offset);
      if (tag.content.get_end() > file->size())
        throw_damaged(concat("a variable ends at byte ", tag.content.get_end(), " of ", file->size()));
      Source source{file_parser, offset};
      if (tag.type == kCompressedTag) source = {open_compressed({file, tag.content}, is_big_endian), 0};
      offset = tag.next_offset;
      MatVariable variable = source.parser->read_matrix_header(source.offset).variable;
      if (variable.name.empty()) continue;
      variables_.push_back(std::move(variable));
      sources_.push_back(std::move(source));
    }
  }

 private:
  struct Source {
    std::shared_ptr<Parser> parser;
    int64_t offset = 0;
    std::shared_ptr<const MatValue> value;
  };

  static std::shared_ptr<Parser> open_compressed(const CompressedStream& stream, bool is_big_endian) {
    constexpr int64_t kPrefixBytes = 512;  // holds the headers of a variable and of its first cell
    const std::string prefix = inflate_prefix(stream, kPrefixBytes);
    const Tag tag = Parser(open_inflate_stream(stream, kTagBytes), is_big_endian, prefix).read_tag(0);
    return std::make_shared<Parser>(open_inflate_stream(stream, tag.next_offset), is_big_endian, prefix);
  }

  std::shared_ptr<const MatValue> read(const MatVariable& variable) override {
    Source& source = sources_[find(variable.name) - variables_.data()];
    if (!source.value) source.value = std::make_shared<V7Value>(source.parser, source.offset);
    return source.value;
  }

  std::vector<Source> sources_;  // parallel to variables_
};

}  // namespace

std::unique_ptr<MatFile> open_mat_v7(const std::string& location, bool is_big_endian) {
  return std::make_unique<MatV7>(location, is_big_endian);
}

}  // namespace sono
