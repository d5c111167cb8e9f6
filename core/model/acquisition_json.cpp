// The acquisition's JSON schema, version 1.
#include <algorithm>

#include "core/base/error.hpp"
#include "core/base/json.hpp"
#include "core/model/acquisition.hpp"
#include "core/model/raw_layout_json.hpp"

namespace sono {
namespace {

constexpr int kVersion = 1;
const JsonField::Names kWaveNames = {"plane", "diverging", "focused", "delays", "none"};

// Scalar fields, omitted from the JSON if they are 0.
constexpr std::pair<const char*, double Acquisition::*> kNumericFields[] = {
    {"sampling_frequency", &Acquisition::sampling_frequency},
    {"center_frequency", &Acquisition::center_frequency},
    {"demodulation_frequency", &Acquisition::demodulation_frequency},
    {"bandwidth", &Acquisition::bandwidth},
    {"lens_delay", &Acquisition::lens_delay},
    {"pulse_delay", &Acquisition::pulse_delay},
    {"frame_rate", &Acquisition::frame_rate},
    {"ensemble_period", &Acquisition::ensemble_period}};

bool is_spherical(Wave wave) { return wave == Wave::diverging || wave == Wave::focused; }

// Normalises the vector unless it already has unit length, so that directions round-trip exactly.
Vec3 read_direction(const JsonField& field) {
  const Vec3 v = field.get_vector3();
  return std::abs(norm(v) - 1) < 1e-6 ? v : normalize(v);
}

std::vector<int> read_channel_map(const JsonField& parent) {
  std::vector<int> map;
  if (!parent.has_key("channel_map")) return map;
  for (const JsonField& item : parent["channel_map"].get_items())
    map.push_back(static_cast<int>(item.get_integer(-1, kMaxElementCount - 1)));
  return map;
}

double read_pitch(const JsonField& field) {
  const double pitch = field.get_number();
  if (pitch <= 0) field.throw_invalid("must be positive");
  if (pitch > 0.015) field.throw_invalid(concat("is ", pitch, ", which looks like millimetres; use metres"));
  return pitch;
}

std::vector<Element> read_regular_probe(const JsonField& probe) {
  enum ProbeType { linear, phased, convex, matrix, row_column };
  const size_t probe_type = probe["type"].get_choice({"linear", "phased", "convex", "matrix", "row-column"});
  const auto element_counts = probe["elements"].get_items(), pitches = probe["pitch"].get_items();
  const size_t rank = probe_type >= matrix ? 2 : 1;
  if (element_counts.size() != rank)
    probe["elements"].throw_invalid(rank == 2 ? "must be [columns, rows]" : "must be one number");
  if (pitches.empty() || pitches.size() > rank)
    probe["pitch"].throw_invalid("must be one number, or [x, y] for a 2D array");
  if (probe_type != convex && probe.has_key("radius"))
    probe["radius"].throw_invalid("needs \"type\": \"convex\"");
  const auto column_count = static_cast<int>(element_counts[0].get_integer(1, kMaxElementCount));
  const double pitch_x = read_pitch(pitches.front()), pitch_y = read_pitch(pitches.back());
  if (probe_type == convex) {
    const double radius = probe["radius"].get_number();
    if (radius <= 0 || radius >= 1) probe["radius"].throw_invalid("must be between 0 and 1, in metres");
    return make_convex_probe(column_count, pitch_x, radius);
  }
  if (rank == 1) return make_linear_probe(column_count, pitch_x);
  const auto row_count = static_cast<int>(element_counts[1].get_integer(1, kMaxElementCount / column_count));
  const auto make_probe = probe_type == matrix ? make_matrix_probe : make_row_column_probe;
  return make_probe(column_count, row_count, pitch_x, pitch_y);
}

std::vector<Element> read_probe(const JsonField& probe) {
  if (!probe.has_key("positions")) {
    probe.check_keys({"type", "elements", "pitch", "radius", "element_width", "positions"});
    return read_regular_probe(probe);
  }
  probe.check_keys({"positions", "normals", "lines", "element_width"});
  std::vector<Element> elements;
  for (const JsonField& item : probe["positions"].get_items())
    elements.push_back({.position = item.get_vector3()});
  for (const char* key : {"normals", "lines"}) {
    if (!probe.has_key(key)) continue;
    const auto items = probe[key].get_items();
    if (items.size() != elements.size())
      probe[key].throw_invalid(concat("has ", items.size(), " entries, but positions has ", elements.size()));
    for (size_t i = 0; i < items.size(); ++i) {
      if (key[0] == 'n') elements[i].normal = read_direction(items[i]);
      if (key[0] == 'l') elements[i].line = items[i].get_vector3();
    }
  }
  return elements;
}

// Parses an azimuth or [azimuth, elevation], and returns the direction.
Vec3 read_angle(const JsonField& field) {
  const auto angles = field.get_items();
  if (angles.empty() || angles.size() > 2) field.throw_invalid("must be an azimuth or [azimuth, elevation]");
  for (const JsonField& angle : angles)
    if (std::abs(angle.get_number()) >= kPi / 2)
      angle.throw_invalid(concat("is ", angle.get_number(), ", which looks like degrees; use radians"));
  return compute_direction(angles[0].get_number(), angles.size() == 2 ? angles[1].get_number() : 0);
}

// Reads "apodization" and "delays". A null delay marks an inactive element, whose apodization becomes 0.
void read_firing(const JsonField& field, Transmit& transmit) {
  if (field.has_key("apodization"))
    for (const JsonField& item : field["apodization"].get_items())
      transmit.apodization.push_back(item.get_number());
  if (!field.has_key("delays")) return;
  const auto delays = field["delays"].get_items();
  for (const JsonField& item : delays) {
    const bool is_inactive = item.get_json().is_null();
    if (is_inactive && transmit.apodization.empty()) transmit.apodization.assign(delays.size(), 1);
    if (is_inactive && transmit.delays.size() < transmit.apodization.size())
      transmit.apodization[transmit.delays.size()] = 0;
    transmit.delays.push_back(is_inactive ? 0 : item.get_number());
  }
}

Transmit read_transmit(const JsonField& field, Transmit transmit, double sound_speed) {
  field.check_keys({"wave", "angle", "direction", "source", "time", "delays", "apodization", "start_time",
                    "phase_time", "channel_map"});
  if (field.has_key("delays")) transmit.wave = Wave::delays;
  if (field.has_key("wave")) transmit.wave = static_cast<Wave>(field["wave"].get_choice(kWaveNames));
  const bool has_source = is_spherical(transmit.wave);
  const auto check_wave_key = [&](const char* key, bool is_allowed, const char* wave_names) {
    if (field.has_key(key) && !is_allowed)
      field[key].throw_invalid(concat("requires wave to be ", wave_names));
  };
  check_wave_key("source", has_source, "diverging or focused");
  check_wave_key("angle", transmit.wave == Wave::plane, "plane");
  check_wave_key("direction", transmit.wave == Wave::plane, "plane");
  check_wave_key("delays", transmit.wave == Wave::delays, "delays");
  if (field.has_key("angle") && field.has_key("direction"))
    field["angle"].throw_invalid("conflicts with direction; specify only one");
  if (has_source) transmit.source = field["source"].get_vector3();
  if (field.has_key("angle")) transmit.direction = read_angle(field["angle"]);
  if (field.has_key("direction")) transmit.direction = read_direction(field["direction"]);
  // By default a spherical wave passes the origin at time 0, as a plane wave does.
  const double travel_time = norm(transmit.source) / sound_speed;
  transmit.time = field.get_number("time", transmit.wave == Wave::diverging ? -travel_time : travel_time);
  transmit.start_time = field.get_number("start_time", transmit.start_time);
  transmit.phase_time = field.get_number("phase_time", transmit.phase_time);
  transmit.channel_map = read_channel_map(field);
  read_firing(field, transmit);
  return transmit;
}

std::vector<Transmit> read_transmits(const JsonField& root, double sound_speed) {
  const Transmit defaults{.start_time = root.get_number("start_time", 0),
                          .phase_time = root.get_number("phase_time", 0)};
  std::vector<Transmit> transmits;
  if (!root.has_key("transmits")) return transmits;
  const JsonField field = root["transmits"];
  if (field.has_key("angles")) {
    field.check_keys({"angles"});
    for (const JsonField& angle : field["angles"].get_items())
      transmits.emplace_back(defaults).direction = read_angle(angle);
    return transmits;
  }
  for (const JsonField& item : field.get_items())
    transmits.push_back(read_transmit(item, defaults, sound_speed));
  return transmits;
}

Json write_probe(const Acquisition& acquisition) {
  const auto& elements = acquisition.elements;
  Json probe;
  for (const Element& element : elements) probe["positions"].push_back(to_json(element.position));
  for (const auto& [key, member] : {std::pair{"normals", &Element::normal}, {"lines", &Element::line}})
    if (std::ranges::count(elements, Element{}.*member, member) < std::ssize(elements))
      for (const Element& element : elements) probe[key].push_back(to_json(element.*member));
  if (acquisition.element_width != 0) probe["element_width"] = acquisition.element_width;
  return probe;
}

Json write_transmit(const Transmit& transmit) {
  Json json{{"wave", kWaveNames.begin()[static_cast<int>(transmit.wave)]},
            {"time", transmit.time},
            {"start_time", transmit.start_time},
            {"phase_time", transmit.phase_time}};
  if (transmit.wave == Wave::plane) json["direction"] = to_json(transmit.direction);
  if (is_spherical(transmit.wave)) json["source"] = to_json(transmit.source);
  if (transmit.wave == Wave::delays) json["delays"] = transmit.delays;
  if (!transmit.apodization.empty()) json["apodization"] = transmit.apodization;
  if (!transmit.channel_map.empty()) json["channel_map"] = transmit.channel_map;
  return json;
}

}  // namespace

Acquisition acquisition_from_json(std::string_view text) {
  const Json json = parse_json(text, "the acquisition");
  const JsonField root(json, "acquisition");
  if (root.get_number("version", kVersion) != kVersion)
    root["version"].throw_invalid(concat("is not ", kVersion, "; update gst-sono to read it"));
  root.check_keys({"version", "probe", "transmits", "channel_map", "sampling_frequency", "center_frequency",
                   "demodulation_frequency", "bandwidth", "iq_sign", "sound_speed", "start_time",
                   "phase_time", "lens_delay", "pulse_delay", "frame_rate", "ensemble_period", "layout"});
  Acquisition acquisition;
  for (const auto& [key, member] : kNumericFields) acquisition.*member = root.get_number(key, 0);
  acquisition.sound_speed = root.get_number("sound_speed", acquisition.sound_speed);
  if (root.has_key("iq_sign")) acquisition.iq_sign = static_cast<int>(root["iq_sign"].get_integer(-1, 1));
  if (root.has_key("probe")) {
    acquisition.elements = read_probe(root["probe"]);
    acquisition.element_width = root["probe"].get_number("element_width", 0);
  }
  acquisition.transmits = read_transmits(root, acquisition.sound_speed);
  acquisition.channel_map = read_channel_map(root);
  if (root.has_key("layout")) acquisition.layout = read_layout(root["layout"]);
  validate(acquisition);
  return acquisition;
}

std::string to_json(const Acquisition& acquisition) {
  Json json{{"version", kVersion}, {"sound_speed", acquisition.sound_speed}};
  for (const auto& [key, member] : kNumericFields)
    if (acquisition.*member != 0) json[key] = acquisition.*member;
  if (acquisition.iq_sign != 1) json["iq_sign"] = acquisition.iq_sign;
  if (!acquisition.elements.empty()) json["probe"] = write_probe(acquisition);
  for (const Transmit& transmit : acquisition.transmits)
    json["transmits"].push_back(write_transmit(transmit));
  if (!acquisition.channel_map.empty()) json["channel_map"] = acquisition.channel_map;
  if (acquisition.layout) json["layout"] = to_json(*acquisition.layout);
  return json.dump();
}

}  // namespace sono
