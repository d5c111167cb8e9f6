#include "core/model/firing.hpp"

#include <algorithm>

namespace sono {
namespace {

// Returns the minimum of function(element_index, position) over the firing elements; 0 if no element fires.
double find_firing_minimum(const Acquisition& acquisition, const Transmit& transmit, auto function) {
  double minimum = INFINITY;
  for (size_t i = 0; i < acquisition.elements.size(); ++i)
    if (transmit.is_firing(i)) minimum = std::min(minimum, function(i, acquisition.elements[i].position));
  return std::isfinite(minimum) ? minimum : 0;
}

// Returns 1 if a spherical wave crosses the elements after Transmit::time, -1 if before, 0 for other waves.
double get_path_sign(Wave wave) { return wave == Wave::diverging ? 1 : wave == Wave::focused ? -1 : 0; }

}  // namespace

std::vector<double> get_firing_times(const Acquisition& acquisition, const Transmit& transmit) {
  std::vector<double> times;
  times.reserve(acquisition.elements.size());
  for (const Element& element : acquisition.elements) {
    const double path_length = transmit.wave == Wave::plane
                                   ? dot(transmit.direction, element.position)
                                   : get_path_sign(transmit.wave) * norm(element.position - transmit.source);
    const bool has_delays = transmit.wave == Wave::delays;
    times.push_back(transmit.time +
                    (has_delays ? transmit.delays[times.size()] : path_length / acquisition.sound_speed));
  }
  return times;
}

double get_first_firing_time(const Acquisition& acquisition, const Transmit& transmit) {
  const std::vector<double> times = get_firing_times(acquisition, transmit);
  return find_firing_minimum(acquisition, transmit, [&](size_t element, Vec3) { return times[element]; });
}

bool is_polarity_coded(const Transmit& transmit) {
  double weight_sum = 0;
  double absolute_sum = 0;
  for (const double weight : transmit.apodization) {
    weight_sum += weight;
    absolute_sum += std::abs(weight);
  }
  return transmit.wave != Wave::none && std::abs(weight_sum) < absolute_sum / 2;
}

void set_sound_speed(Acquisition& acquisition, double sound_speed) {
  const double slowness_change = 1 / acquisition.sound_speed - 1 / sound_speed;  // s/m
  for (Transmit& transmit : acquisition.transmits) {
    const auto get_distance = [&](size_t, Vec3 position) { return norm(position - transmit.source); };
    if (const double sign = get_path_sign(transmit.wave); sign != 0)
      transmit.time += sign * slowness_change * find_firing_minimum(acquisition, transmit, get_distance);
  }
  acquisition.sound_speed = sound_speed;
}

}  // namespace sono
