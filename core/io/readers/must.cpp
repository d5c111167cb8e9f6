// Reads MAT files that follow the MUST toolbox's conventions: an RF or IQ array and a parameter struct.
// Also reads a MAT array without such a struct, described by RecordingOverrides.
#include <algorithm>

#include "core/io/readers/mat_samples.hpp"
#include "core/io/readers/readers.hpp"
#include "core/io/readers/waveform.hpp"

namespace sono {
namespace {

using Matrix = std::vector<std::vector<double>>;

bool is_parameter_struct(const MatStruct& fields) {
  return fields.get_entry_count() == 1 && (fields.find("fs") || fields.find("pitch"));
}

// Finds a parameter struct with the same parent as `array_name`, such as recording.param for recording.RF.
std::optional<MatStruct> find_sibling_parameters(MatFile& file, const std::string& array_name) {
  const std::string parent_path = array_name.substr(0, array_name.rfind('.'));
  const auto parent = file.find_value(parent_path);
  if (!parent || parent->get_count() != 1) return std::nullopt;
  for (const std::string& field : parent->get_field_names())
    if (const auto value = parent->get_field(field, 0))
      if (MatStruct fields(concat(parent_path, ".", field), value); is_parameter_struct(fields))
        return fields;
  return std::nullopt;
}

std::string get_numeric_suffix(const std::string& name) {
  return name.substr(name.find_last_not_of("0123456789") + 1);
}

// Among several parameter structs, prefers the one with the numeric suffix of `array_name`: param2 for RF2.
std::optional<MatStruct> choose_parameters(MatFile& file, const std::string& array_name) {
  std::vector<MatVariable> structs;
  for (const MatVariable& variable : file.get_variables())
    if (const auto fields = file.find_struct(variable.name); fields && is_parameter_struct(*fields))
      structs.push_back(variable);
  if (structs.empty()) return find_sibling_parameters(file, array_name);
  const auto has_array_suffix = [&](const MatVariable& variable) {
    return get_numeric_suffix(variable.name) == get_numeric_suffix(array_name);
  };
  if (std::ranges::any_of(structs, has_array_suffix)) std::erase_if(structs, std::not_fn(has_array_suffix));
  if (structs.size() > 1)
    fail(Fault::format, "several structs (", format_names(structs), ") could describe ", array_name,
         "; save only the one that applies");
  return file.find_struct(structs[0].name);
}

std::vector<Element> read_probe(const MatStruct& parameters, int64_t element_count) {
  if (const auto centers = parameters.find("elements")) {
    const std::vector<double> xy = centers->get_numbers();
    if (centers->get_row_count() != 2 || std::ssize(xy) != 2 * element_count)
      parameters.throw_invalid("elements", "must be 2 by ", element_count, ": the x and y of each element");
    std::vector<Element> elements(element_count);
    for (int64_t i = 0; i < element_count; ++i) elements[i].position = {xy[2 * i], xy[2 * i + 1], 0};
    return elements;
  }
  if (!parameters.find("pitch")) return {};
  const double pitch = parameters.get_number("pitch"), radius = parameters.get_number("radius", INFINITY);
  if (!(pitch > 0 && pitch <= 0.015)) parameters.throw_invalid("pitch", "is ", pitch, "; expected metres");
  if (std::isinf(radius)) return make_linear_probe(static_cast<int>(element_count), pitch);
  if (!(radius > pitch && radius < 1))
    parameters.throw_invalid("radius", "is ", radius, "; expected metres, or Inf for a linear probe");
  // MUST measures the pitch along a chord, and depth from the line between the outer elements.
  const double arc_pitch = 2 * radius * std::asin(pitch / radius / 2);
  auto elements = make_convex_probe(static_cast<int>(element_count), arc_pitch, radius);
  const double chord_z = elements[0].position.z;
  for (Element& element : elements) element.position.z -= chord_z;
  return elements;
}

// Returns `field` as [transmit][element], from a vector (one transmit) or a matrix with a row per transmit.
Matrix read_element_matrix(const MatStruct& parameters, const char* field, int64_t element_count) {
  const auto array = parameters.find(field);
  if (!array) return {};
  const std::vector<double> values = array->get_numbers();
  const int64_t row_count = std::ssize(values) == element_count ? 1 : array->get_row_count();
  if (std::ssize(values) != row_count * element_count)
    parameters.throw_invalid(field, "has ", values.size(), " values, but the data has ", element_count,
                             " elements; expected one column per element");
  Matrix matrix(row_count);
  for (int64_t i = 0; i < std::ssize(values); ++i) matrix[i % row_count].push_back(values[i]);
  return matrix;
}

// The first element fires at time 0.
std::vector<double> compute_steering_delays(const std::vector<Element>& elements, double angle,
                                            double sound_speed) {
  std::vector<double> delays(elements.size());
  for (size_t i = 0; i < elements.size(); ++i)
    delays[i] = dot(elements[i].position, compute_direction(angle, 0)) / sound_speed;
  const double min_delay = std::ranges::min(delays);
  for (double& delay : delays) delay -= min_delay;
  return delays;
}

std::vector<Transmit> read_transmits(const MatStruct& parameters, const PartialAcquisition& acquisition,
                                     int64_t element_count) {
  const double start_time = acquisition.receive_settings[0].start_time;
  if (parameters.get_number("passive", 0) != 0) return {{.wave = Wave::none, .start_time = start_time}};
  Matrix delays = read_element_matrix(parameters, "TXdelay", element_count);
  const std::vector<double> angles = parameters.get_numbers("TXangle");
  // A script that loops over TXangle saves only its last TXdelay, so the delays are recomputed.
  if (!acquisition.elements.empty() && (delays.empty() || (delays.size() == 1 && angles.size() > 1))) {
    delays.clear();
    for (const double angle : angles) {
      if (!(std::abs(angle) < kPi / 2))
        parameters.throw_invalid("TXangle", "contains ", angle, "; expected radians");
      delays.push_back(compute_steering_delays(acquisition.elements, angle, acquisition.sound_speed));
    }
  }
  const Matrix weights = read_element_matrix(parameters, "TXapodization", element_count);
  if (weights.size() > 1 && weights.size() != delays.size())
    parameters.throw_invalid("TXapodization", "has ", weights.size(), " rows; expected 1, or 1 per transmit");
  std::vector<Transmit> transmits;
  for (size_t i = 0; i < delays.size(); ++i) {
    Transmit transmit{.wave = Wave::delays, .delays = delays[i], .start_time = start_time};
    if (!weights.empty()) transmit.apodization = weights[i % weights.size()];
    // A NaN delay marks an inactive element.
    for (size_t element = 0; element < transmit.delays.size(); ++element) {
      if (!std::isnan(transmit.delays[element])) continue;
      transmit.apodization.resize(transmit.delays.size(), 1);
      transmit.apodization[element] = 0;
      transmit.delays[element] = 0;
    }
    transmits.push_back(std::move(transmit));
  }
  return transmits;
}

// Reads the parameters that apply to both channel data and beamformed data.
PartialAcquisition read_pulse(const MatStruct& parameters) {
  PartialAcquisition acquisition;
  acquisition.center_frequency = parameters.get_number("fc", parameters.get_number("f0", 0));
  acquisition.sound_speed = parameters.get_number("c", acquisition.sound_speed);
  return acquisition;
}

PartialAcquisition read_parameters(const MatStruct& parameters, const std::string& array_name,
                                   int64_t column_count) {
  if (const double element_count = parameters.get_number("Nelements", static_cast<double>(column_count));
      element_count != static_cast<double>(column_count) || column_count > kMaxElementCount)
    parameters.throw_invalid("Nelements", "is ", element_count, ", but ", array_name, " has ", column_count,
                             " columns (at most ", kMaxElementCount,
                             "); store it as samples by elements, or set axes");
  PartialAcquisition acquisition = read_pulse(parameters);
  const std::string& name = parameters.get_name();
  acquisition.probe_name = name + ".pitch";
  acquisition.transmits_name = name + ".TXdelay (or TXangle)";
  acquisition.sampling_name = name + ".fs";
  acquisition.carrier_name = name + ".fc";
  acquisition.sampling_frequency = parameters.get_number("fs", 0);
  acquisition.elements = read_probe(parameters, column_count);
  const double width_from_kerf =
      parameters.find("kerf") ? parameters.get_number("pitch", 0) - parameters.get_number("kerf") : 0;
  acquisition.element_width = parameters.get_number("width", std::max(width_from_kerf, 0.0));
  acquisition.fractional_bandwidth = parameters.get_number("bandwidth", 0) / 100;
  acquisition.receive_settings = {{.wave = Wave::delays, .start_time = parameters.get_number("t0", 0)}};
  acquisition.transmits = read_transmits(parameters, acquisition, column_count);
  return acquisition;
}

// MUST scripts save the same parameter struct with beamformed IQ, conventionally named IQb. So complex data
// is classified by array.name and `column_count`.
bool is_channel_data(const StoredArray& array, const MatStruct& parameters, int64_t column_count) {
  if (!array.is_complex()) return true;
  std::string name = array.name;
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name.starts_with("iqb") || name.starts_with("biq") || name.contains("bf") || name.contains("beam"))
    return false;
  const auto delays = parameters.find("TXdelay");
  return parameters.get_number("Nelements", 0) == static_cast<double>(column_count) ||
         (delays && (delays->get_count() == column_count ||
                     delays->get_count() == column_count * delays->get_row_count()));
}

}  // namespace

std::unique_ptr<Recording> open_must(MatFile& file, MatFile& settings, const RecordingOverrides& overrides) {
  return open_must_array(open_mat_samples(file, overrides.variable), settings, overrides);
}

std::unique_ptr<Recording> open_must_array(StoredArray array, MatFile& settings,
                                           const RecordingOverrides& overrides) {
  const auto parameters = choose_parameters(settings, array.name);
  const bool has_user_axes = !overrides.axes.empty();
  const Shape& shape = array.get_shape();
  // Only column-major arrays have a default axis order: sample, element, then transmit or frame.
  if (!has_user_axes && !(parameters && array.is_column_major && shape.size() > 1 &&
                          is_channel_data(array, *parameters, shape[shape.size() - 2])))
    throw_unnamed_axes(array);
  StringList names = has_user_axes ? get_user_axes(array, overrides)
                                   : get_trailing_axes(array, {"frame", "transmit", "channel", "sample"});
  std::unique_ptr<Recording> recording;
  if (!parameters) {
    recording = make_array_recording(std::move(array), overrides);
  } else if (has_spatial_axis(names)) {
    recording = make_image_recording(std::move(array), names, read_pulse(*parameters), {}, overrides);
  } else {
    const int64_t column_count = get_axis_size(array, names, "channel");
    PartialAcquisition acquisition = read_parameters(*parameters, array.name, column_count);
    acquisition.column_count = column_count;
    acquisition.is_iq = is_iq_array(array, names);
    // A third and last axis is slow time, unless there are several transmits.
    if (!has_user_axes && names.size() == 3 &&
        overrides.resolve_channel_acquisition(acquisition).transmits.size() == 1)
      names[0] = "frame";
    const double prf = parameters->get_number("PRF", 1 / parameters->get_number("PRP", INFINITY));
    acquisition.frame_rate = prf / static_cast<double>(get_axis_size(array, names, "transmit"));
    if (parameters->get_number("TXfreqsweep", 0) != 0 && !overrides.has_field("pulse_delay"))
      parameters->throw_invalid("TXfreqsweep", "specifies a chirp, a coded excitation; ",
                                kCodedWaveformRemedy);
    recording = make_channel_recording(std::move(array), names, std::move(acquisition), overrides);
    for (const char* field : {"fnumber", "RXangle"})
      if (parameters->find(field))
        recording->info.unused_fields.push_back(concat(field, ": set the receive aperture on sonodas"));
  }
  recording->info.format = parameters ? "MUST" : "MATLAB array";
  return recording;
}

}  // namespace sono
