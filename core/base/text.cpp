#include "core/base/text.hpp"

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <locale>

#include "core/base/error.hpp"

namespace sono {
namespace {

class TextParser {
 public:
  explicit TextParser(std::string_view text) : stream_(std::string(text)) {
    stream_.imbue(std::locale::classic());
  }

  bool read_number(auto& number) { return static_cast<bool>(stream_ >> number); }
  bool skip_char(char delimiter) { return !is_at_end() && stream_.peek() == delimiter && stream_.ignore(); }
  bool is_at_end() { return stream_.eof() || (stream_ >> std::ws).eof(); }

 private:
  std::istringstream stream_;
};

}  // namespace

std::vector<Vec3> parse_vectors(std::string_view text, std::string_view name) {
  TextParser parser(text);
  std::vector<Vec3> vectors;
  do {
    Vec3& v = vectors.emplace_back();
    if (!(parser.read_number(v.x) && parser.skip_char(',') && parser.read_number(v.y) &&
          parser.skip_char(',') && parser.read_number(v.z) && (parser.is_at_end() || parser.skip_char(';'))))
      fail(Fault::settings, name, "=", text, ": expected three numbers X,Y,Z, as in ", name, "=0,0,20");
  } while (!parser.is_at_end());
  return vectors;
}

Vec3 parse_vector(std::string_view text, std::string_view name) {
  const std::vector<Vec3> vectors = parse_vectors(text, name);
  if (vectors.size() != 1) fail(Fault::settings, name, "=", text, ": expected a single X,Y,Z, not a list");
  return vectors[0];
}

std::vector<int> parse_indices(std::string_view text, std::string_view name, int item_count) {
  const auto throw_invalid = [&](const auto&... parts) { fail(Fault::settings, name, "=", text, parts...); };
  TextParser parser(text);
  std::vector<int> indices;
  std::vector<bool> is_used(item_count);
  do {
    int first = 0;
    bool is_valid = parser.read_number(first);
    int last = first;
    if (is_valid && parser.skip_char('-')) is_valid = parser.read_number(last) && last >= first;
    if (!is_valid || !(parser.is_at_end() || parser.skip_char(',')))
      throw_invalid(": expected indices and ascending ranges, as in ", name, "=0,2,5-8");
    if (const int index = first < 0 ? first : last; index < 0 || index >= item_count)
      throw_invalid(": index ", index, " is out of range; valid indices are 0 to ", item_count - 1);
    for (int index = first; index <= last; ++index) {
      if (is_used[index]) throw_invalid(": index ", index, " appears twice; remove one");
      is_used[index] = true;
      indices.push_back(index);
    }
  } while (!parser.is_at_end());
  return indices;
}

std::string read_text_file(const std::string& path, std::string_view name) {
  constexpr size_t kMaxBytes = 256 << 20;
  std::error_code error;
  const size_t file_bytes = std::filesystem::file_size(path, error);
  if (error) fail(Fault::not_found, name, "=", path, ": ", error.message(), "; check the path");
  if (file_bytes > kMaxBytes)
    fail(Fault::format, name, "=", path, " exceeds ", format_bytes(kMaxBytes), "; check the path");
  std::string text(file_bytes, 0);
  if (!std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text)))
    fail(Fault::read, name, "=", path, ": ", std::generic_category().message(errno), "; check permissions");
  return text;
}

}  // namespace sono
