// Reads channel data and beamformed data in UFF, the ultrasound file format of USTB.
#include <algorithm>

#include "core/io/arrays/hdf5_array.hpp"
#include "core/io/readers/readers.hpp"
#include "core/io/readers/uff_objects.hpp"

namespace sono {
namespace {

using h5::Node;

// Searches `depth` levels of groups without a class, and of arrays of class `type`.
void collect_objects(const Node& group, const std::string& type, int depth, std::vector<Node>& objects) {
  for (const std::string& name : group.list_children()) {
    const Node node = group[name];
    if (!node.is_group()) continue;
    const std::string class_name = node.get_text_attribute("class");
    if (class_name == type && node.find("data")) {
      objects.push_back(node);
    } else if (depth > 0 && (class_name == type || class_name.empty())) {
      collect_objects(node, type, depth - 1, objects);
    }
  }
}

std::string read_attribution(const Node& object) {
  std::string attribution;
  for (const char* name : {"author", "reference"}) try {
      if (const auto node = object.find(name))
        attribution += (attribution.empty() ? "" : "; ") + uff::read_text(*node);
    } catch (const Error&) {
      attribution += concat(" (", name, " is not readable)");
    }
  return attribution;
}

std::vector<Element> read_elements(const Node& geometry) {
  const Shape shape = geometry.get_shape();
  if (shape.size() != 2 || shape[0] != 7)
    fail(Fault::format, geometry.get_path(), " is ", format_shape(shape),
         "; it must have 7 rows and a column for each element");
  const std::vector<double> rows = geometry.get_numbers();
  std::vector<Element> elements(shape[1]);
  for (int64_t i = 0; i < shape[1]; ++i) {
    const auto get_value = [&](int index) { return rows[index * shape[1] + i]; };
    elements[i] = {.position{get_value(0), get_value(1), get_value(2)},
                   .normal = compute_direction(get_value(3), get_value(4))};
  }
  return elements;
}

// USTB's beamformer also ignores these fields.
StringList list_unused_fields(const Node& object) {
  StringList fields;
  if (object.get_number("probe/origin/distance", 0) != 0)
    fields.emplace_back("probe/origin: probe/geometry defines the positions");
  if (object.get_number("pulse/phase", 0) != 0) fields.emplace_back("pulse/phase: it is not compensated");
  if (object.find("pulse/waveform")) fields.emplace_back("pulse/waveform: no matched filter is applied");
  return fields;
}

RecordingPtr open_channel_data(const Node& object, const RecordingOverrides& overrides,
                               StringList& warnings) {
  PartialAcquisition acquisition;
  acquisition.probe_name = object.get_path() + "/probe/geometry";
  acquisition.transmits_name = object.get_path() + "/sequence";
  acquisition.sampling_name = object.get_path() + "/sampling_frequency";
  acquisition.sampling_frequency = object.get_number("sampling_frequency", 0);
  acquisition.sound_speed = object.get_number("sound_speed", acquisition.sound_speed);
  acquisition.demodulation_frequency = object.get_number("modulation_frequency", 0);
  acquisition.center_frequency = object.get_number("pulse/center_frequency", 0);
  if (acquisition.center_frequency == 0)
    acquisition.center_frequency = std::abs(acquisition.demodulation_frequency);
  acquisition.fractional_bandwidth = object.get_number("pulse/fractional_bandwidth", 0);
  if (const auto geometry = object.find("probe/geometry")) acquisition.elements = read_elements(*geometry);
  acquisition.element_width = object.get_number("probe/element_width", 0);
  const double initial_time = object.get_number("initial_time", 0);
  acquisition.receive_settings = {{.start_time = initial_time}};
  if (const auto sequence = object.find("sequence"))
    acquisition.transmits = uff::read_waves(*sequence, acquisition, initial_time, warnings);

  StoredArray array = h5::open_array(object["data"]);
  if (acquisition.demodulation_frequency == 0) {
    if (array.imaginary && object.find("modulation_frequency") &&
        !overrides.has_field("demodulation_frequency")) {
      array.imaginary.reset();  // RF, or its analytic signal
      warnings.push_back(
          array.name +
          " is complex, but modulation_frequency is 0, so its real part is read as RF; if it is "
          "IQ, set \"demodulation_frequency\" in the acquisition file");
    }
    acquisition.carrier_name = object.get_path() + "/modulation_frequency";
  } else if (!array.is_complex()) {
    fail(Fault::format, array.name, " is real, but modulation_frequency is ",
         acquisition.demodulation_frequency, "; save RF with a modulation_frequency of 0");
  }
  const StringList names = get_trailing_axes(array, {"frame", "transmit", "channel", "sample"});
  acquisition.frame_rate = object.get_number("PRF", object.get_number("prf", 0)) /
                           static_cast<double>(get_axis_size(array, names, "transmit"));
  auto recording = make_channel_recording(std::move(array), names, std::move(acquisition), overrides);
  recording->info.unused_fields = list_unused_fields(object);
  return recording;
}

RecordingPtr open_beamformed_data(const Node& object, const RecordingOverrides& overrides) {
  std::optional<Grid> grid = overrides.grid;
  if (!grid && object.find("scan")) grid = uff::read_scan(object["scan"]);
  if (!grid)
    fail(Fault::settings, object.get_path(),
         "/scan has no pixel positions; set acquisition to a JSON file that defines \"grid\"");
  StoredArray array = h5::open_array(object["data"]);
  // USTB stores pixels fastest, and pyuff_ustb stores them slowest.
  const Shape& shape = array.get_shape();
  StringList names{"pixel", "", "transmit", "frame"};
  if (shape.empty() || shape.size() > names.size())
    fail(Fault::format, array.name, " is ", format_shape(shape), "; expected 1 to 4 axes");
  names.resize(shape.size());
  if (shape.back() == grid->get_voxel_count()) std::ranges::reverse(names);
  if (shape.front() != grid->get_voxel_count() && shape.back() != grid->get_voxel_count())
    fail(Fault::format, array.name, " is ", format_shape(shape), ", but its scan has ",
         grid->get_voxel_count(), " pixels; correct the scan");
  if (get_axis_size(array, names, "") > 1)
    fail(Fault::format, array.name, " has a channel axis; sum over it before saving");
  Acquisition acquisition;
  acquisition.center_frequency =
      object.get_number("pulse/center_frequency", std::abs(object.get_number("modulation_frequency", 0)));
  // A frame_rate of 1 is USTB's default, so it is treated as unknown.
  if (const double rate = object.get_number("frame_rate", 1); rate != 1) acquisition.frame_rate = rate;
  return make_image_recording(std::move(array), names, acquisition, std::move(grid), overrides);
}

}  // namespace

RecordingPtr open_uff(const Node& root, const RecordingOverrides& overrides) {
  constexpr int kMaxDepth = 2;
  for (const char* path : {"unique_waves", "uff.channel_data/unique_waves", "channel_data/unique_waves"})
    if (root.find(path))
      fail(Fault::format,
           "this is UFF v0.3, which is not USTB's format of the same name; save it with USTB or pyuff_ustb");
  std::vector<Node> objects;
  collect_objects(root, "uff.channel_data", kMaxDepth, objects);
  const size_t channel_object_count = objects.size();
  collect_objects(root, "uff.beamformed_data", kMaxDepth, objects);
  if (objects.empty()) return nullptr;
  StringList paths, warnings;
  for (const Node& object : objects) paths.push_back(object.get_path());
  const size_t index = select_candidate(paths, overrides.variable, warnings);
  auto recording = index < channel_object_count ? open_channel_data(objects[index], overrides, warnings)
                                                : open_beamformed_data(objects[index], overrides);
  recording->info.format = "UFF";
  recording->info.warnings.append_range(warnings);
  recording->info.attribution = read_attribution(objects[index]);
  return recording;
}

}  // namespace sono
