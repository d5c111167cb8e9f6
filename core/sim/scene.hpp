// The simulated scene: the phantom and the acquisition that images it.
#pragma once

#include "core/sim/echoes.hpp"

namespace sono {

enum class Preset {
  vessels,
  vessels_3d,
  points,
  points_3d,
  linear,
  phased,
  convex,
  matrix,
  sparse,
  multiplexed,
  row_column
};
enum class Phantom { automatic, points, speckle, vessels };
enum class Signal { iq, rf };

// docs/guides/simulator.md documents each setting. A count, rate or period of 0 selects the scanner's
// default.
struct SceneSettings {
  Preset preset = Preset::vessels;
  int64_t seed = 0;
  std::string acquisition;  // the path of a JSON file that replaces the preset's acquisition
  Signal signal = Signal::iq;
  int samples = 0;
  double frame_rate = 0, ensemble_period = 0;

  Phantom phantom = Phantom::automatic;
  std::string targets;  // X,Y,Z;X,Y,Z in mm
  int scatterers = 0;
  double tissue_level = 26.0206;  // dB relative to blood
  double tissue_motion = 0.05;    // wavelengths
  double blood_speed = 1;         // a scale factor
  double noise = 0.5;
  double activation = 0, activation_start = 1, activation_duration = 0;  // percent, seconds, seconds
};

// A tube along a quadratic Bezier curve.
struct Vessel {
  Vec3 start, control, end;
  double radius = 0;
  double speed = 0;        // mean speed on the centreline; negative for flow from `end` to `start`
  bool is_active = false;  // if true, its power increases during a stimulus

  Vec3 get_position(double fraction) const;  // `fraction` is the curve parameter, in [0, 1]
  double get_length() const;
  double get_distance(Vec3 point) const;  // from `point` to the centreline
};

// A blood scatterer at a constant `offset` from the centreline. At the vessel's end it wraps to the start.
struct BloodCell {
  size_t vessel = 0;
  Vec3 offset;
  double fraction = 0, cycles_per_second = 0, amplitude = 0;
};

struct Scene {
  Acquisition acquisition;
  int64_t sample_count = 0, ensemble_size = 0;

  std::vector<Scatterer> tissue;  // positions without displacement
  std::vector<Vessel> vessels;
  std::vector<BloodCell> blood;
  double heart_rate = 0;           // Hz
  double max_displacement = 0;     // metres
  double motion_length_scale = 1;  // the distance over which the displacement varies
  double noise = 0;                // amplitude relative to the blood echoes in one channel
  double activation = 0;           // the relative increase in power during a stimulus
  // Seconds without, then with the stimulus, repeated. With stimulus_duration 0, the stimulus never ends.
  double rest_duration = 0, stimulus_duration = 0;

  // Returns the normalised cardiac displacement at `time`, in [-1, 1].
  double get_pulsation(double time) const;
  std::vector<Scatterer> compute_tissue(double pulsation) const;
  std::vector<Scatterer> compute_blood(double time) const;
};

// `settings.seed` determines the tissue and blood scatterers; vessels and point targets do not depend on it.
Scene make_scene(const SceneSettings& settings);

// Returns the geometry of the point targets and vessels, as JSON in SI units.
std::string make_ground_truth_json(const SceneSettings& settings);

}  // namespace sono
