#include "core/io/arrays/mat_file.hpp"

#include <algorithm>
#include <cctype>

namespace sono {
namespace {

using namespace std::string_view_literals;

constexpr size_t kMarkerOffset = 124, kMarkerBytes = 4;  // the version, then a byte-order mark
constexpr auto kV7Marker = "\0\1IM"sv, kV7BigEndianMarker = "\1\0MI"sv, kV73Marker = "\0\2IM"sv;

}  // namespace

bool is_mat_file(std::string_view head) {
  if (head.size() < kMarkerOffset + kMarkerBytes) return false;
  const std::string_view marker = head.substr(kMarkerOffset, kMarkerBytes);
  return marker == kV7Marker || marker == kV7BigEndianMarker || marker == kV73Marker;
}

std::unique_ptr<MatFile> open_mat_file(const std::string& location) {
  std::string marker(kMarkerBytes, 0);
  open_byte_source(location)->read(kMarkerOffset, kMarkerBytes, marker.data());
  return marker == kV73Marker ? open_mat_v73(location) : open_mat_v7(location, marker == kV7BigEndianMarker);
}

const MatVariable* MatFile::find(const std::string& name) const {
  const auto it = std::ranges::find(variables_, name, &MatVariable::name);
  return it == variables_.end() ? nullptr : &*it;
}

std::optional<MatStruct> MatFile::find_struct(const std::string& name) {
  const MatVariable* variable = find(name);
  if (!variable || variable->type != MatVariable::structure) return std::nullopt;
  auto value = read(*variable);
  if (value->get_count() == 0) return std::nullopt;
  return MatStruct(name, std::move(value));
}

MatStruct MatStruct::get_entry(double number) const {
  if (!(number >= 1 && number <= static_cast<double>(get_entry_count())))
    fail(Fault::format, "the file refers to ", name_, "(", number, "), but ", name_, " has ",
         get_entry_count(), " entries; save the whole workspace at once");
  return {name_, value_, static_cast<int64_t>(number) - 1};
}

std::shared_ptr<const MatValue> MatStruct::find(std::string_view field) const {
  const auto to_lower = [](unsigned char c) { return std::tolower(c); };
  for (const std::string& name : value_->get_field_names()) {
    if (!std::ranges::equal(name, field, {}, to_lower, to_lower)) continue;
    if (auto value = value_->get_field(name, entry_); value && value->get_count() > 0) return value;
  }
  return nullptr;
}

std::optional<MatStruct> MatStruct::find_child(const char* field) const {
  auto value = find(field);
  if (!value) return std::nullopt;
  return MatStruct(concat(get_label(), ".", field), std::move(value));
}

std::vector<double> MatStruct::get_numbers(const char* field) const {
  const auto value = find(field);
  return value ? value->get_numbers() : std::vector<double>{};
}

double MatStruct::get_number(const char* field) const {
  if (!find(field)) throw_invalid(field, "is missing; add it to the file");
  return get_number(field, 0);
}

double MatStruct::get_number(const char* field, double default_value) const {
  const auto value = find(field);
  if (!value) return default_value;
  const std::vector<double> values = value->get_numbers();
  if (values.size() != 1) throw_invalid(field, "has ", values.size(), " values; expected 1");
  return values[0];
}

std::string MatStruct::get_text(const char* field) const {
  std::string text;
  for (const double code : get_numbers(field))
    text += code >= ' ' && code <= '~' ? static_cast<char>(code) : '?';
  return text;
}

}  // namespace sono
