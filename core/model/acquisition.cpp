#include "core/model/acquisition.hpp"

#include <algorithm>
#include <span>

#include "core/base/error.hpp"

namespace sono {
namespace {

void check_condition(bool condition, const auto&... parts) {
  if (!condition) fail(Fault::format, "acquisition.", parts...);
}

bool is_unit_vector(Vec3 v) { return std::abs(norm(v) - 1) < 1e-6; }

void validate_range(std::string_view name, double value, double low, double high, const char* units) {
  check_condition(value >= low && value <= high, name, " is ", value, ", outside ", low, " to ", high,
                  "; specify it in ", units);
}

// A `value` of 0 means unknown.
void validate_frequency(const char* name, double value) {
  if (value != 0) validate_range(name, value, 1e3, 1e10, "Hz");
}

void validate_channel_map(const Acquisition& acquisition, std::span<const int> map, std::string_view name) {
  if (map.empty()) return;
  const int64_t channel_count = acquisition.get_channel_count(), element_count = ssize(acquisition.elements);
  check_condition(std::ssize(map) == channel_count && channel_count <= kMaxElementCount, name, " has ",
                  map.size(), " entries; expected ", channel_count, " in every map, at most ",
                  kMaxElementCount);
  for (const int index : map)
    check_condition(index >= -1 && index < element_count, name, ": element index ", index,
                    " is out of range; use 0 to ", element_count - 1, ", or -1 for a dead channel");
}

// Rejects a wave on the wrong side of the probe, which usually indicates a sign error. A source may lie on
// the probe's surface, or within kSurfaceTolerance of it because of rounding.
void validate_wave_side(const Acquisition& acquisition, const Transmit& transmit, const std::string& name) {
  constexpr double kSurfaceTolerance = 1e-3;
  const auto has_firing_element = [&](auto predicate) {
    for (size_t i = 0; i < acquisition.elements.size(); ++i)
      if (transmit.is_firing(i) && predicate(acquisition.elements[i])) return true;
    return acquisition.elements.empty();
  };
  const auto get_height = [&](const Element& e) { return dot(transmit.source - e.position, e.normal); };
  if (transmit.wave == Wave::plane)
    check_condition(
        has_firing_element([&](const Element& e) { return dot(transmit.direction, e.normal) >= 0; }), name,
        ".direction points into the probe; +z points into the body");
  if (transmit.wave == Wave::diverging)
    check_condition(has_firing_element([&](const Element& e) { return get_height(e) < kSurfaceTolerance; }),
                    name, ".source is in front of the probe; move it behind, or use \"wave\": \"focused\"");
  if (transmit.wave == Wave::focused)
    check_condition(has_firing_element([&](const Element& e) { return get_height(e) > -kSurfaceTolerance; }),
                    name, ".source is behind the probe; move it in front, or use \"wave\": \"diverging\"");
}

void validate_transmit(const Acquisition& acquisition, const Transmit& transmit, const std::string& name) {
  const auto check_element_values = [&](const std::vector<double>& values, const char* field) {
    check_condition(values.size() == acquisition.elements.size(), name, field, " has ", values.size(),
                    " entries, but the probe has ", acquisition.elements.size(), " elements");
    check_condition(std::ranges::all_of(values, [](double v) { return std::isfinite(v); }), name, field,
                    " contains NaN or infinity");
  };
  const auto check_time = [&](double value, const char* field) {
    validate_range(name + field, value, -0.1, 0.1, "seconds");
  };
  if (transmit.wave == Wave::delays) check_element_values(transmit.delays, ".delays");
  for (const double delay : transmit.delays) check_time(delay, ".delays");
  if (!transmit.apodization.empty()) {
    check_element_values(transmit.apodization, ".apodization");
    check_condition(transmit.wave == Wave::none ||
                        std::ranges::any_of(transmit.apodization, [](double v) { return v != 0; }),
                    name, ".apodization is all zeros; use \"wave\": \"none\" if no element fires");
  }
  check_condition(is_unit_vector(transmit.direction), name, ".direction must be finite and not zero");
  check_condition(std::isfinite(norm(transmit.source)), name, ".source is not finite");
  validate_wave_side(acquisition, transmit, name);
  check_time(transmit.time, ".time");
  check_time(transmit.start_time, ".start_time");
  check_time(transmit.phase_time, ".phase_time");
  check_condition(!transmit.channel_map.empty() || !acquisition.channel_map.empty() ||
                      acquisition.get_channel_count() == std::ssize(acquisition.elements),
                  name, ".channel_map is missing, though another transmit has one");
  validate_channel_map(acquisition, transmit.channel_map, name + ".channel_map");
}

double get_centered_index(int index, int count) { return index - (count - 1) / 2.0; }

}  // namespace

int64_t Acquisition::get_channel_count() const {
  if (!channel_map.empty()) return std::ssize(channel_map);
  if (!transmits.empty() && !transmits[0].channel_map.empty()) return std::ssize(transmits[0].channel_map);
  return std::ssize(elements);
}

int Acquisition::get_element_index(size_t transmit, size_t channel) const {
  const auto& map = transmits[transmit].channel_map.empty() ? channel_map : transmits[transmit].channel_map;
  return map.empty() ? static_cast<int>(channel) : map[channel];
}

void validate(const Acquisition& acquisition) {
  const int64_t element_count = ssize(acquisition.elements), transmit_count = ssize(acquisition.transmits);
  check_condition(element_count <= kMaxElementCount, "probe has more than ", kMaxElementCount, " elements");
  check_condition(transmit_count <= kMaxTransmitCount, "transmits has more than ", kMaxTransmitCount,
                  " entries");
  for (size_t i = 0; i < acquisition.elements.size(); ++i) {
    const Element& element = acquisition.elements[i];
    check_condition(std::isfinite(norm(element.position) + norm(element.line)), "probe.positions[", i,
                    "] is not finite");
    check_condition(norm(element.position) < 1, "probe.positions[", i, "] is ", norm(element.position),
                    " m from the origin; specify positions and pitch in metres");
    check_condition(is_unit_vector(element.normal), "probe.normals[", i, "] must be finite and not zero");
  }
  validate_channel_map(acquisition, acquisition.channel_map, "channel_map");
  for (size_t i = 0; i < acquisition.transmits.size(); ++i)
    validate_transmit(acquisition, acquisition.transmits[i], "transmits[" + std::to_string(i) + "]");

  check_condition(acquisition.elements.empty() || acquisition.sampling_frequency != 0,
                  "sampling_frequency is missing or 0; specify it in Hz");
  validate_frequency("sampling_frequency", acquisition.sampling_frequency);
  validate_frequency("center_frequency", acquisition.center_frequency);
  validate_frequency("demodulation_frequency", std::abs(acquisition.demodulation_frequency));
  validate_frequency("bandwidth", acquisition.bandwidth);
  check_condition(std::abs(acquisition.iq_sign) == 1, "iq_sign must be 1 or -1");
  validate_range("probe.element_width", acquisition.element_width, 0, 0.02, "metres");
  validate_range("sound_speed", acquisition.sound_speed, 100, 20000, "m/s");
  validate_range("lens_delay", acquisition.lens_delay, -1e-3, 1e-3, "seconds");
  validate_range("pulse_delay", acquisition.pulse_delay, -1e-3, 1e-3, "seconds");
  if (acquisition.frame_rate != 0) validate_range("frame_rate", acquisition.frame_rate, 1e-6, 1e7, "Hz");
  if (acquisition.ensemble_period != 0)
    validate_range("ensemble_period", acquisition.ensemble_period, 1e-7, 1e6, "seconds");
}

std::vector<Element> make_matrix_probe(int column_count, int row_count, double pitch_x, double pitch_y) {
  std::vector<Element> elements;
  for (int row = 0; row < row_count; ++row)
    for (int column = 0; column < column_count; ++column)
      elements.push_back({.position{get_centered_index(column, column_count) * pitch_x,
                                    get_centered_index(row, row_count) * pitch_y, 0}});
  return elements;
}

std::vector<Element> make_convex_probe(int element_count, double pitch, double radius) {
  std::vector<Element> elements;
  for (int i = 0; i < element_count; ++i) {
    const Vec3 normal = compute_direction(get_centered_index(i, element_count) * pitch / radius, 0);
    elements.push_back({.position = (normal - Vec3{0, 0, 1}) * radius, .normal = normal});
  }
  return elements;
}

std::vector<Element> make_row_column_probe(int column_count, int row_count, double pitch_x, double pitch_y) {
  std::vector<Element> elements = make_linear_probe(column_count, pitch_x);
  for (Element& element : elements) element.line = {0, row_count * pitch_y / 2, 0};
  for (Element element : make_matrix_probe(1, row_count, 0, pitch_y)) {
    element.line = {column_count * pitch_x / 2, 0, 0};
    elements.push_back(element);
  }
  return elements;
}

}  // namespace sono
