#include "core/io/readers/uff_objects.hpp"

#include <algorithm>
#include <ranges>

namespace sono::uff {
namespace {

std::string read_line(const h5::Node& node) {
  std::string text;
  if (node.is_group()) return text;
  for (const double code : node.get_numbers())
    text += code >= ' ' && code <= '~' ? static_cast<char>(code) : '?';
  return text;
}

}  // namespace

std::vector<h5::Node> list_items(const h5::Node& node) {
  std::vector<std::string> names = node.list_children();
  std::erase_if(names, [](const std::string& name) { return name.empty() || !std::isdigit(name.back()); });
  if (names.empty()) return {node};
  std::ranges::stable_sort(names, {}, &std::string::size);
  return {std::from_range, std::views::transform(names, [&](const std::string& name) { return node[name]; })};
}

std::string read_text(const h5::Node& node) {
  if (!node.is_group()) return read_line(node);
  std::string text;
  for (const std::string& name : node.list_children())
    text += (text.empty() ? "" : "; ") + read_line(node[name]);
  return text;
}

Vec3 read_direction(const h5::Node& point) {
  return compute_direction(point.get_number("azimuth", 0), point.get_number("elevation", 0));
}

Vec3 read_position(const h5::Node& point) { return read_direction(point) * point.get_number("distance", 0); }

}  // namespace sono::uff
