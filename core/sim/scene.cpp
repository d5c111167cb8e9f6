#include "core/sim/scene.hpp"

#include <algorithm>
#include <random>

#include "core/base/json.hpp"
#include "core/sim/scanner.hpp"

namespace sono {
namespace {

constexpr double kMillimetre = 1e-3;

// A Bezier curve in normalised ViewVolume coordinates that starts on branch `parent`. `radius` is in mm and
// `speed` in mm/s.
struct Branch {
  int parent;
  double parent_fraction;  // the curve parameter of the start point on the parent
  Vec3 control, end;
  double radius, speed;
};
constexpr Vec3 kRoot{-0.1, -0.1, 0.97};
constexpr Branch kTree[] = {
    {-1, 0, {0.1, 0, 0.8}, {0, 0, 0.64}, 0.34, 30},
    {0, 1, {-0.45, -0.35, 0.48}, {-0.55, -0.6, 0.06}, 0.22, 24},
    {0, 1, {0.4, 0.35, 0.42}, {0.62, 0.6, 0.08}, 0.22, 24},
    {0, 0.45, {0.55, -0.45, 0.72}, {0.8, -0.65, 0.42}, 0.15, 20},
    {0, 0.3, {-0.55, 0.45, 0.78}, {-0.8, 0.65, 0.46}, 0.15, 20},
    // The remaining branches are 2D only: a volume has too few resolution cells to resolve them.
    {1, 0.35, {-0.08, 0, 0.32}, {-0.16, 0, 0.05}, 0.11, 17},
    {2, 0.4, {0.14, 0, 0.26}, {0.2, 0, 0.05}, 0.11, 17},
    {1, 0.6, {-0.72, 0, 0.28}, {-0.85, 0, 0.1}, 0.08, 14},
    {2, 0.62, {0.76, 0, 0.26}, {0.86, 0, 0.12}, 0.08, 14},
    {3, 0.45, {0.44, 0, 0.6}, {0.52, 0, 0.46}, 0.07, 12},
    {4, 0.5, {-0.46, 0, 0.64}, {-0.52, 0, 0.52}, 0.07, 12},
};
constexpr size_t kVolumeBranchCount = 5;
constexpr int kActiveBranch = 2;  // this branch and its children respond to the stimulus

std::vector<Vessel> make_vessel_tree(const Scanner& scanner, double speed_scale) {
  const ViewVolume& view = scanner.view;
  std::vector<Vessel> vessels;
  for (const Branch& branch : std::span(kTree, view.half_width_y > 0 ? kVolumeBranchCount : std::size(kTree)))
    vessels.push_back({branch.parent < 0 ? view.get_position(kRoot)
                                         : vessels[branch.parent].get_position(branch.parent_fraction),
                       view.get_position(branch.control), view.get_position(branch.end),
                       branch.radius * kMillimetre * scanner.vessel_size_scale,
                       branch.speed * kMillimetre * scanner.vessel_speed_scale * speed_scale,
                       vessels.size() == kActiveBranch || branch.parent == kActiveBranch});
  return vessels;
}

Phantom get_phantom(const SceneSettings& settings) {
  if (settings.phantom != Phantom::automatic) return settings.phantom;
  const bool has_vessels = settings.targets.empty() && settings.preset <= Preset::vessels_3d;
  return has_vessels ? Phantom::vessels : Phantom::points;
}

// The targets in `settings` are always included; a preset's default targets only with Phantom::points.
std::vector<Vec3> get_targets(const SceneSettings& settings, const Scanner& scanner) {
  if (get_phantom(settings) != Phantom::points && settings.targets.empty()) return {};
  return scanner.targets;
}

using RandomEngine = std::mt19937_64;

double draw_uniform(RandomEngine& random, double low, double high) {
  return std::uniform_real_distribution(low, high)(random);
}

// Adds about `blood_count` blood scatterers, with a parabolic velocity profile across each vessel.
void fill_vessels(Scene& scene, int blood_count, bool is_2d, RandomEngine& random) {
  const auto get_weight = [](const Vessel& vessel) { return vessel.get_length() * vessel.radius; };
  double total_weight = 0;
  for (const Vessel& vessel : scene.vessels) total_weight += get_weight(vessel);
  for (size_t index = 0; index < scene.vessels.size(); ++index) {
    const Vessel& vessel = scene.vessels[index];
    const Vec3 axis = normalize(vessel.end - vessel.start), lateral = normalize(cross({0, 1, 0}, axis));
    const auto cell_count = std::llround(blood_count * get_weight(vessel) / total_weight);
    for (int64_t i = 0; i < cell_count; ++i) {
      const double radius = is_2d ? draw_uniform(random, -1, 1) : std::sqrt(draw_uniform(random, 0, 1));
      const double angle = is_2d ? 0 : draw_uniform(random, 0, 2 * kPi);
      const Vec3 radial = lateral * std::cos(angle) + cross(axis, lateral) * std::sin(angle);
      scene.blood.push_back(
          {index, radial * (radius * vessel.radius),
           (static_cast<double>(i) + draw_uniform(random, 0, 1)) / static_cast<double>(cell_count),
           vessel.speed * (1 - radius * radius) / vessel.get_length(), random() % 2 == 0 ? 1.0 : -1.0});
    }
  }
}

void fill_tissue(Scene& scene, int tissue_count, double level, const ViewVolume& view, RandomEngine& random) {
  // Samples are scaled below, because `level` may be 0 and the distribution requires a positive stddev.
  std::normal_distribution<double> normal;
  while (std::ssize(scene.tissue) < tissue_count) {
    const Vec3 p = view.get_position(
        {draw_uniform(random, -1.1, 1.1), draw_uniform(random, -1.1, 1.1), draw_uniform(random, 0, 1.12)});
    if (std::ranges::all_of(scene.vessels, [&](const Vessel& v) { return v.get_distance(p) > v.radius; }))
      scene.tissue.push_back({p, normal(random) * (level * std::sqrt(0.5))});
  }
}

// The displacement is mainly along z, and varies with x and depth so that the clutter's rank exceeds 1.
Vec3 displace_point(const Scene& scene, Vec3 p, double pulsation) {
  const double x = p.x / scene.motion_length_scale, z = p.z / scene.motion_length_scale;
  const Vec3 direction{0.3 * std::sin(2 * x), 0, (0.75 + 0.2 * std::sin(2 * x)) * std::exp(-z * z)};
  return p + direction * (scene.max_displacement * pulsation);
}

}  // namespace

Vec3 Vessel::get_position(double fraction) const {
  const double complement = 1 - fraction;
  return start * (complement * complement) + control * (2 * complement * fraction) +
         end * (fraction * fraction);
}

double Vessel::get_length() const {
  return (2 * norm(end - start) + norm(control - start) + norm(end - control)) / 3;
}

double Vessel::get_distance(Vec3 point) const {
  constexpr int kChordCount = 8;
  double min_distance = INFINITY;
  for (double i = 0; i < kChordCount; ++i) {
    const Vec3 start = get_position(i / kChordCount), chord = get_position((i + 1) / kChordCount) - start;
    const double fraction = std::clamp(dot(point - start, chord) / dot(chord, chord), 0.0, 1.0);
    min_distance = std::min(min_distance, norm(point - start - chord * fraction));
  }
  return min_distance;
}

double Scene::get_pulsation(double time) const { return std::sin(2 * kPi * heart_rate * time); }

std::vector<Scatterer> Scene::compute_tissue(double pulsation) const {
  std::vector<Scatterer> scatterers = tissue;
  for (Scatterer& scatterer : scatterers)
    scatterer.position = displace_point(*this, scatterer.position, pulsation);
  return scatterers;
}

std::vector<Scatterer> Scene::compute_blood(double time) const {
  std::vector<Scatterer> scatterers;
  const double pulsation = get_pulsation(time);
  const double cycle_duration = rest_duration + stimulus_duration;
  const double cycle_time = stimulus_duration > 0 ? std::fmod(time + 1e-9, cycle_duration) : time + 1e-9;
  const double gain = cycle_time >= rest_duration ? std::sqrt(1 + activation) : 1;
  for (const BloodCell& cell : blood) {
    const double cycles = cell.fraction + cell.cycles_per_second * time;
    const Vec3 position = vessels[cell.vessel].get_position(cycles - std::floor(cycles)) + cell.offset;
    scatterers.push_back({displace_point(*this, position, pulsation),
                          cell.amplitude * (vessels[cell.vessel].is_active ? gain : 1)});
  }
  return scatterers;
}

Scene make_scene(const SceneSettings& settings) {
  const Scanner scanner = make_scanner(settings);
  const Phantom phantom = get_phantom(settings);
  Scene scene{scanner.acquisition, scanner.sample_count, scanner.ensemble_size};
  double target_amplitude = 1;
  if (phantom != Phantom::points) {
    const int default_count = scanner.tissue_count + scanner.blood_count;
    const int scatterer_count = settings.scatterers > 0 ? settings.scatterers : default_count;
    const double tissue_amplitude = std::pow(10, settings.tissue_level / 20);
    RandomEngine random(settings.seed);
    int blood_count = 0;
    if (phantom == Phantom::vessels) {
      blood_count = static_cast<int>(int64_t{scatterer_count} * scanner.blood_count / default_count);
      scene.vessels = make_vessel_tree(scanner, settings.blood_speed);
      fill_vessels(scene, blood_count, scanner.view.half_width_y == 0, random);
    }
    fill_tissue(scene, scatterer_count - blood_count, tissue_amplitude, scanner.view, random);
    target_amplitude = 30 * tissue_amplitude;
    scene.heart_rate = 4;
    scene.max_displacement =
        settings.tissue_motion * scene.acquisition.sound_speed / scene.acquisition.center_frequency;
    scene.motion_length_scale = scanner.view.bottom;
    scene.noise = settings.noise;
    scene.activation = settings.activation / 100;
    scene.rest_duration = settings.activation_start;
    scene.stimulus_duration = settings.activation_duration;
  }
  for (const Vec3 target : get_targets(settings, scanner)) scene.tissue.push_back({target, target_amplitude});
  return scene;
}

std::string make_ground_truth_json(const SceneSettings& settings) {
  const Scanner scanner = make_scanner(settings);
  Json json{{"targets", Json::array()}, {"vessels", Json::array()}};
  for (const Vec3 target : get_targets(settings, scanner)) json["targets"].push_back(to_json(target));
  if (get_phantom(settings) == Phantom::vessels)
    for (const Vessel& vessel : make_vessel_tree(scanner, settings.blood_speed))
      json["vessels"].push_back({{"from", to_json(vessel.start)},
                                 {"via", to_json(vessel.control)},
                                 {"to", to_json(vessel.end)},
                                 {"radius", vessel.radius},
                                 {"speed", vessel.speed},
                                 {"active", vessel.is_active}});
  return json.dump();
}

}  // namespace sono
