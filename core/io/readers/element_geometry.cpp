// Builds elements from a table of positions, for formats that store no normals.
#include <algorithm>
#include <ranges>

#include "core/io/readers/readers.hpp"

namespace sono {
namespace {

// Returns the circumcentre in the x-z plane. The result is not finite for collinear points.
Vec3 find_circle_centre(Vec3 p1, Vec3 p2, Vec3 p3) {
  const Vec3 a = p1 - p2;
  const Vec3 b = p3 - p2;
  const double determinant = 2 * (a.x * b.z - a.z * b.x);
  const Vec3 numerator{dot(a, a) * b.z - dot(b, b) * a.z, 0, dot(b, b) * a.x - dot(a, a) * b.x};
  return p2 + numerator * (1 / determinant);
}

void set_radial_normals(std::vector<Element>& elements) {
  constexpr double kOffCircleTolerance = 2e-5;  // metres
  // The length of the mean radial direction is 0.3 for an arc of 270 degrees, and 0 for a ring.
  constexpr double kMaxRingResultant = 0.3;
  // Smaller rings are catheters and endoscopes, which face outwards.
  constexpr double kMinEnclosingRadius = 10e-3;
  // Selects three well-separated points, independently of the element order.
  const auto positions = std::views::transform(elements, &Element::position);
  const auto find_farthest = [&](auto get_distance) { return std::ranges::max(positions, {}, get_distance); };
  const Vec3 p1 = find_farthest([&](Vec3 point) { return norm(point - elements[0].position); });
  const Vec3 p3 = find_farthest([&](Vec3 point) { return norm(point - p1); });
  const Vec3 p2 = find_farthest([&](Vec3 point) { return norm(cross(point - p1, p3 - p1)); });
  const Vec3 centre = find_circle_centre(p1, p2, p3);
  const double radius = norm(p2 - centre);
  if (!(radius < 1)) return;
  Vec3 resultant;
  for (const Element& element : elements) {
    if (!(std::abs(norm(element.position - centre) - radius) < kOffCircleTolerance)) return;
    resultant = resultant + normalize(element.position - centre) * (1 / static_cast<double>(elements.size()));
  }
  const bool is_ring = norm(resultant) < kMaxRingResultant;
  const bool faces_outwards = is_ring ? radius < kMinEnclosingRadius : resultant.z > 0.1 * norm(resultant);
  for (Element& element : elements)
    element.normal = normalize(element.position - centre) * (faces_outwards ? 1 : -1);
}

}  // namespace

std::vector<Element> read_element_positions(const h5::Node& table, bool is_coordinate_major) {
  const Shape shape = table.get_shape();
  if (shape.size() != 2 || shape[is_coordinate_major ? 0 : 1] != 3)
    fail(Fault::format, table.get_path(), " is ", format_shape(shape),
         "; it must hold x, y and z for each element");
  const std::vector<double> values = table.get_numbers();
  std::vector<Element> elements(values.size() / 3);
  const size_t stride = is_coordinate_major ? elements.size() : 1;
  for (size_t i = 0; i < elements.size(); ++i) {
    const size_t index = is_coordinate_major ? i : 3 * i;
    elements[i].position = {values[index], values[index + stride], values[index + 2 * stride]};
  }
  if (elements.size() >= 3) set_radial_normals(elements);
  return elements;
}

}  // namespace sono
