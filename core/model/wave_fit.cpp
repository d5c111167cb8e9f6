#include "core/model/wave_fit.hpp"

#include <Eigen/Dense>
#include <optional>

namespace sono {
namespace {

using Eigen::MatrixXd;
using Eigen::Vector3d;
using Eigen::VectorXd;

// The active elements, with `points` relative to `centre` and `paths` relative to `mean_path`. A path is a
// firing time multiplied by the sound speed.
struct FiringSet {
  MatrixXd points;  // one column per element
  VectorXd paths;
  Vector3d centre, normal;
  double mean_path = 0;
};

Vector3d to_eigen(Vec3 v) { return {v.x, v.y, v.z}; }
Vec3 from_eigen(const Vector3d& v) { return {v.x(), v.y(), v.z()}; }

FiringSet gather_firings(const Acquisition& acquisition, const Transmit& transmit) {
  std::vector<size_t> indices;
  for (size_t i = 0; i < acquisition.elements.size(); ++i)
    if (transmit.is_firing(i)) indices.push_back(i);
  FiringSet f{MatrixXd(3, indices.size()), VectorXd(indices.size()), {}, Vector3d::Zero()};
  for (int k = 0; k < std::ssize(indices); ++k) {
    f.points.col(k) = to_eigen(acquisition.elements[indices[k]].position);
    f.paths[k] = (transmit.time + transmit.delays[indices[k]]) * acquisition.sound_speed;
    f.normal += to_eigen(acquisition.elements[indices[k]].normal);
  }
  f.centre = f.points.rowwise().mean();
  f.mean_path = f.paths.mean();
  f.points.colwise() -= f.centre;
  f.paths.array() -= f.mean_path;
  f.normal.normalize();
  return f;
}

// Returns the minimum-norm solution, which has no component in directions that the elements do not span.
VectorXd solve_least_squares(const MatrixXd& matrix, const VectorXd& target) {
  Eigen::CompleteOrthogonalDecomposition<MatrixXd> solver;
  return solver.setThreshold(1e-6).compute(matrix).solve(target);
}

bool is_flat(const FiringSet& f) { return (f.normal.transpose() * f.points).cwiseAbs().maxCoeff() < 1e-7; }

// `vector` is the direction of a plane wave or the source of a spherical wave. `path` is Transmit::time
// multiplied by the sound speed. `error` is the maximum absolute residual, in metres.
struct WaveFit {
  Wave wave;
  Vector3d vector;
  double path, error;
};

WaveFit make_fit(const FiringSet& f, Wave wave, const Vector3d& vector, const VectorXd& distances) {
  const VectorXd start_paths = f.paths - distances;
  const double mean_path = start_paths.mean();
  return {wave, vector, mean_path + f.mean_path, (start_paths.array() - mean_path).abs().maxCoeff()};
}

std::optional<WaveFit> fit_plane(const FiringSet& f) {
  Vector3d direction = solve_least_squares(f.points.transpose(), f.paths);
  if (is_flat(f)) {
    if (direction.norm() >= 1) return std::nullopt;
    direction += f.normal * std::sqrt(1 - direction.squaredNorm());
  }
  if (direction.dot(f.normal) < 1e-3) return std::nullopt;
  direction.normalize();
  return make_fit(f, Wave::plane, direction, (f.points.colwise() + f.centre).transpose() * direction);
}

// (path - offset)^2 = |point - source|^2 is linear in source, offset and |source|^2 - offset^2.
std::optional<WaveFit> fit_sphere(const FiringSet& f) {
  const double radius = f.points.colwise().norm().maxCoeff();
  MatrixXd terms(f.paths.size(), 5);
  terms << 2 * f.points.transpose(), -2 * f.paths, VectorXd::Constant(f.paths.size(), -radius);
  const VectorXd solution =
      solve_least_squares(terms, f.points.colwise().squaredNorm().transpose() - f.paths.cwiseAbs2());
  Vector3d source = solution.head<3>();
  const double offset = solution[3];
  const double sign = offset > 0 ? -1 : 1;  // a focus is reached after the elements fire
  if (is_flat(f)) {
    const double height_squared = solution[4] * radius + offset * offset - source.squaredNorm();
    if (height_squared < 0) return std::nullopt;
    source -= sign * f.normal * std::sqrt(height_squared);
  }
  return make_fit(f, sign > 0 ? Wave::diverging : Wave::focused, source + f.centre,
                  sign * (f.points.colwise() - source).colwise().norm().transpose());
}

}  // namespace

Transmit fit_wave(const Acquisition& acquisition, Transmit transmit) {
  if (transmit.wave != Wave::delays) return transmit;
  const FiringSet firings = gather_firings(acquisition, transmit);
  const double carrier_frequency = std::abs(acquisition.get_carrier_frequency());
  const double frequency = carrier_frequency != 0 ? carrier_frequency : acquisition.sampling_frequency / 4;
  const double tolerance = acquisition.sound_speed / frequency / 16;
  if (firings.paths.size() <= 1) return transmit;

  std::optional<WaveFit> best_fit = fit_plane(firings);
  // A sphere also fits the rounding noise of a plane wave, so it is selected only if its error is much lower.
  if (!best_fit || best_fit->error > tolerance / 4) {
    const auto sphere_fit = fit_sphere(firings);
    if (sphere_fit && (!best_fit || best_fit->error > tolerance || sphere_fit->error < best_fit->error / 4))
      best_fit = sphere_fit;
  }
  if (!best_fit || !(best_fit->error <= tolerance)) return transmit;
  transmit.wave = best_fit->wave;
  (best_fit->wave == Wave::plane ? transmit.direction : transmit.source) = from_eigen(best_fit->vector);
  transmit.time = best_fit->path / acquisition.sound_speed;
  transmit.delays.clear();
  return transmit;
}

}  // namespace sono
