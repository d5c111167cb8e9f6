// Reads the HDF5 files of PICMUS, the plane-wave imaging challenge.
#include "core/io/arrays/hdf5_array.hpp"
#include "core/io/readers/readers.hpp"

namespace sono {

RecordingPtr open_picmus(const h5::Node& root, const RecordingOverrides& overrides) {
  const auto dataset = root.find("US/US_DATASET0000");
  if (!dataset) return nullptr;
  if (!dataset->find("data"))
    fail(Fault::format, "this PICMUS file holds a scan or a phantom; set location to its dataset file");
  PartialAcquisition acquisition;
  acquisition.probe_name = "probe_geometry";
  acquisition.transmits_name = "angles";
  acquisition.sampling_name = "sampling_frequency";
  acquisition.sampling_frequency = dataset->get_number("sampling_frequency", 0);
  acquisition.center_frequency = dataset->get_number("modulation_frequency", 0);
  acquisition.demodulation_frequency = acquisition.center_frequency;
  acquisition.sound_speed = dataset->get_number("sound_speed", acquisition.sound_speed);
  if (const auto geometry = dataset->find("probe_geometry"))
    acquisition.elements = read_element_positions(*geometry, true);
  const double start_time = dataset->get_number("initial_time", 0);
  acquisition.receive_settings = {{.start_time = start_time}};
  for (const double angle : dataset->get_numbers("angles"))
    acquisition.transmits.push_back({.direction = compute_direction(angle, 0), .start_time = start_time});

  StoredArray array = h5::open_array((*dataset)["data"]);
  if (acquisition.center_frequency == 0) array.imaginary.reset();  // RF has an all-zero imaginary part
  const StringList names = get_trailing_axes(array, {"frame", "transmit", "channel", "sample"});
  acquisition.frame_rate =
      dataset->get_number("PRF", 0) / static_cast<double>(get_axis_size(array, names, "transmit"));
  auto recording = make_channel_recording(std::move(array), names, std::move(acquisition), overrides);
  recording->info.format = "PICMUS";
  return recording;
}

}  // namespace sono
