#include "core/model/grid.hpp"

#include <locale>

#include "core/base/error.hpp"
#include "core/base/json.hpp"

namespace sono {
namespace {

const JsonField::Names kShapeNames = {"cartesian", "sector", "points"};
constexpr std::pair<const char*, AxisRange Grid::*> kRangeFields[] = {
    {"x", &Grid::x}, {"y", &Grid::y}, {"z", &Grid::z}};
constexpr std::pair<const char*, Vec3 Grid::*> kPoseFields[] = {{"origin", &Grid::origin},
                                                                {"x_axis", &Grid::x_axis},
                                                                {"y_axis", &Grid::y_axis},
                                                                {"z_axis", &Grid::z_axis}};

}  // namespace

AxisRange parse_axis_range(std::string_view text, std::string_view name, double scale) {
  std::istringstream in{std::string(text)};
  in.imbue(std::locale::classic());
  double first = 0, last = 0, point_count = 0;
  char colons[2] = {};
  in >> first >> colons[0] >> last >> colons[1] >> point_count;
  const auto throw_invalid = [&](const auto&... message) {
    fail(Fault::settings, name, "=", text, ": ", message..., "; write FIRST:LAST:COUNT, as in ", name,
         "=-10:10:201");
  };
  if (!in || colons[0] != ':' || colons[1] != ':' || !(in >> std::ws).eof()) throw_invalid("bad syntax");
  if (point_count != std::floor(point_count) || point_count < 1 || point_count > kMaxVoxelCount)
    throw_invalid("COUNT must be an integer from 1 to ", kMaxVoxelCount);
  if (point_count == 1 && first != last) throw_invalid("LAST must equal FIRST if COUNT is 1");
  if (point_count > 1 && first >= last) throw_invalid("LAST must be greater than FIRST");
  return {first * scale, last * scale, static_cast<int64_t>(point_count)};
}

void validate(const Grid& grid) {
  double voxel_count = 1;
  for (const auto& [name, member] : kRangeFields) {
    const AxisRange& range = grid.*member;
    if (range.count < 1 || !(std::abs(range.first) <= 10 && std::abs(range.last) <= 10))
      fail(Fault::settings, "grid.", name, " needs at least one point, within 10 m of the probe");
    voxel_count *= static_cast<double>(range.count);
  }
  if (voxel_count > kMaxVoxelCount)
    fail(Fault::memory, "a grid of ", grid.x.count, " x ", grid.y.count, " x ", grid.z.count, " needs ",
         voxel_count * sizeof(Complex), " bytes of memory per frame and exceeds the limit of ",
         kMaxVoxelCount, " voxels; lower the counts in x, y and z");
  for (const Vec3& point : grid.points)
    if (!(norm(point) <= 10)) fail(Fault::settings, "grid.points must be within 10 m of the probe");
  if (!(norm(grid.origin) <= 10)) fail(Fault::settings, "grid.origin must be within 10 m of the probe");
  for (const Vec3& axis : {grid.x_axis, grid.y_axis, grid.z_axis})
    if (!(std::abs(norm(axis) - 1) < 1e-3)) fail(Fault::settings, "grid axes must have unit length");
}

Grid grid_from_json(std::string_view text) {
  const Json json = parse_json(text, "the grid");
  const JsonField root(json, "grid");
  root.check_keys({"shape", "x", "y", "z", "origin", "x_axis", "y_axis", "z_axis", "points"});
  Grid grid;
  if (root.has_key("points")) grid.shape = GridShape::points;
  if (root.has_key("shape")) grid.shape = static_cast<GridShape>(root["shape"].get_choice(kShapeNames));
  if (grid.shape == GridShape::points) {
    for (const JsonField& point : root["points"].get_items()) grid.points.push_back(point.get_vector3());
    grid.x.count = std::ssize(grid.points);
  } else {
    for (const auto& [name, member] : kRangeFields) {
      const auto items = root[name].get_items();
      if (items.size() != 3) root[name].throw_invalid("must be [first, last, count]");
      grid.*member = {items[0].get_number(), items[1].get_number(), items[2].get_integer(1, kMaxVoxelCount)};
    }
    for (const auto& [name, member] : kPoseFields)
      if (root.has_key(name)) grid.*member = root[name].get_vector3();
  }
  validate(grid);
  return grid;
}

std::string to_json(const Grid& grid) {
  Json json{{"shape", kShapeNames.begin()[static_cast<int>(grid.shape)]}};
  for (const Vec3& point : grid.points) json["points"].push_back(to_json(point));
  if (grid.shape == GridShape::points) return json.dump();
  for (const auto& [name, member] : kRangeFields)
    json[name] = {(grid.*member).first, (grid.*member).last, (grid.*member).count};
  for (const auto& [name, member] : kPoseFields)
    if (grid.*member != Grid{}.*member) json[name] = to_json(grid.*member);
  return json.dump();
}

}  // namespace sono
