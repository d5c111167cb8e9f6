#include "core/stages/activation/protocol.hpp"

#include <array>
#include <locale>

#include "core/base/error.hpp"

namespace sono {
namespace {

constexpr size_t kMaxRegionCount = 256;

using Box = std::array<Interval, 3>;

std::istringstream make_text_stream(const std::string& text) {
  std::istringstream in(text);
  in.imbue(std::locale::classic());
  return in;
}

// Reads LOW:HIGH and the following separator. At the end of the text, `separator` is set to ';'.
bool read_interval(std::istream& in, Interval& interval, char& separator) {
  char colon = 0;
  if (!(in >> interval.low >> colon >> interval.high) || colon != ':') return false;
  if (!(in >> separator)) separator = ';';
  return interval.low <= interval.high && (separator == ',' || separator == ';');
}

bool has_next_token(std::istream& in) { return (in >> std::ws).good(); }

std::vector<Box> parse_boxes(const std::string& text) {
  std::vector<Box> boxes;
  char separator = ';';
  for (auto in = make_text_stream(text); has_next_token(in);) {
    if (separator == ';') boxes.emplace_back();
    char axis = 0, equals_sign = 0;
    in >> axis >> equals_sign;
    Interval* interval = axis >= 'x' && axis <= 'z' ? &boxes.back()[axis - 'x'] : nullptr;
    if (!interval || equals_sign != '=' || std::isfinite(interval->low) ||
        !read_interval(in, *interval, separator))
      fail(Fault::settings, "regions=", text,
           " is not a list of boxes; specify each axis once as LOW:HIGH in mm, ",
           "with semicolons between boxes, as in regions=\"x=-2:0,z=3:5;x=1:2,z=3:5\"");
    if (boxes.size() > kMaxRegionCount)
      fail(Fault::settings, "regions has more than ", kMaxRegionCount, " boxes; record the maps instead");
  }
  return boxes;
}

}  // namespace

std::vector<Interval> parse_stimulus(const std::string& text) {
  std::vector<Interval> blocks;
  char separator = 0;
  for (auto in = make_text_stream(text); has_next_token(in);)
    if (!read_interval(in, blocks.emplace_back(), separator))
      fail(Fault::settings, "stimulus=", text,
           " is not a list of ON:OFF times in seconds with ON <= OFF, as in stimulus=\"10:20,40:50\"");
  return blocks;
}

std::vector<std::vector<int32_t>> find_region_voxels(const std::string& text, const Grid& grid) {
  const std::vector<Box> boxes = parse_boxes(text);
  std::vector<std::vector<int32_t>> regions(boxes.size());
  const auto is_within = [](double position_mm, Interval interval) {
    constexpr double kTolerance = 1e-6;  // includes voxels on a face of the box
    return position_mm >= interval.low - kTolerance && position_mm <= interval.high + kTolerance;
  };
  for (int32_t voxel = 0; !boxes.empty() && voxel < grid.get_voxel_count(); ++voxel) {
    const Vec3 p = grid.get_position(voxel) * 1e3;
    for (size_t i = 0; i < boxes.size(); ++i)
      if (is_within(p.x, boxes[i][0]) && is_within(p.y, boxes[i][1]) && is_within(p.z, boxes[i][2]))
        regions[i].push_back(voxel);
  }
  for (size_t i = 0; i < boxes.size(); ++i)
    if (regions[i].empty())
      fail(Fault::settings, "box ", i + 1, " of regions=", text,
           " contains no voxel; specify it in mm, within the grid of sonodas");
  return regions;
}

}  // namespace sono
