// String utilities, and parsers for property values: lists of numbers, and paths of text files.
// In each parser, `name` is the property's name, used in error messages.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/base/math.hpp"

namespace sono {

// Concatenates `items`, a range of strings, with `separator` between consecutive items.
std::string join_text(const auto& items, std::string_view separator = ", ") {
  std::string text;
  for (const auto& item : items) text.append(text.empty() ? "" : separator).append(item);
  return text;
}

// Parses "X,Y,Z", or several such triples separated by semicolons.
std::vector<Vec3> parse_vectors(std::string_view text, std::string_view name);
Vec3 parse_vector(std::string_view text, std::string_view name);

// Parses a list such as "0,2,5-8", preserving its order. Indices must be unique and less than `item_count`.
std::vector<int> parse_indices(std::string_view text, std::string_view name, int item_count);

std::string read_text_file(const std::string& path, std::string_view name);

}  // namespace sono
