// EchoFrame's recordings: bf_acq.dat, pdi_acq.dat and rf_acq.dat, with ScanParameters.mat in their directory.
// Each file is a header, then buffers that are padded to whole disk sectors. A buffer is one block of frames.
#include <algorithm>
#include <filesystem>

#include "core/io/readers/echoframe_file.hpp"
#include "core/io/readers/echoframe_rf.hpp"
#include "core/io/readers/readers.hpp"

namespace sono {
namespace {

namespace fs = std::filesystem;
using namespace echoframe;
using RecordingInfo = Recording::RecordingInfo;

// The axes are in millimetres. croppingROI is [top, bottom, left, right], 0-based and inclusive.
Grid read_grid(const Parameters& parameters, bool is_power) {
  const MatStruct& recon = parameters.recon;
  const bool is_cropped = is_power ? parameters.pdi && parameters.pdi->get_number("cropPDI", 0) != 0
                                   : recon.get_number("cropBF", 0) != 0;
  const std::vector<double> roi = recon.get_numbers("croppingROI");
  const auto read_axis = [&](const char* field, const char* legacy_field, size_t roi_index) {
    const std::vector<double> axis = recon.get_numbers(recon.find(legacy_field) ? legacy_field : field);
    if (axis.empty()) recon.throw_invalid(field, "is missing; add it to the file");
    if (!is_cropped) return AxisRange{axis.front() * 1e-3, axis.back() * 1e-3, std::ssize(axis)};
    if (roi.size() != 4 || !(roi[roi_index] >= 0 && roi[roi_index] <= roi[roi_index + 1] &&
                             roi[roi_index + 1] < static_cast<double>(axis.size())))
      recon.throw_invalid("croppingROI", "must be four 0-based indices within zAxis and xAxis");
    const auto first_index = static_cast<int64_t>(roi[roi_index]);
    const auto last_index = static_cast<int64_t>(roi[roi_index + 1]);
    return AxisRange{axis[first_index] * 1e-3, axis[last_index] * 1e-3, last_index - first_index + 1};
  };
  return make_cartesian_grid(read_axis("xAxis", "x_axis", 2), {}, read_axis("zAxis", "z_axis", 0));
}

// The sliding windows from which EchoFrame computed the power Doppler maps of each block. `size` and `hop`
// are in frames.
struct PowerWindows {
  int64_t size = 0, hop = 0, count = 0;
};

PowerWindows read_power_windows(const Parameters& parameters) {
  if (!parameters.pdi) return {};
  PowerWindows windows{read_count(*parameters.pdi, "ensembleSize"), read_count(*parameters.pdi, "shiftSize")};
  if (windows.size <= parameters.frames_per_block)
    windows.count = (parameters.frames_per_block - windows.size) / windows.hop + 1;
  return windows;
}

// The row-major shape of one buffer, assuming that the file has data type `type`.
Shape compute_buffer_shape(TypeCode type, const Parameters& parameters) {
  if (type == TypeCode::int16) return compute_rf_shape(parameters);
  const bool is_power = type == TypeCode::float32;
  const Grid grid = read_grid(parameters, is_power);
  return {is_power ? read_power_windows(parameters).count : parameters.frames_per_block, grid.x.count,
          grid.z.count};
}

// A version 0 header has no type, so the type is inferred from values_per_buffer.
TypeCode infer_data_type(const Header& header, const Parameters& parameters) {
  if (header.data_type != TypeCode::unknown) return header.data_type;
  const auto value_count = static_cast<double>(header.values_per_buffer);
  for (const TypeCode type : {TypeCode::complex64, TypeCode::float32})
    if (multiply_sizes(compute_buffer_shape(type, parameters)) == value_count) return type;
  return parameters.receive.find("nSamples") ? TypeCode::int16 : TypeCode::complex64;
}

// Seconds from the first block to each block, from the scanner's time tag of each transmit. Empty if the
// tags were not stored, or disagree with the sequence, as they do when tagging was disabled.
std::vector<double> read_block_onsets(const fs::path& directory, const Parameters& parameters,
                                      int64_t block_count) {
  constexpr double kTickSeconds = 25e-6, kWrapSeconds = kTickSeconds * 4294967296.0;
  const std::string location = directory / "rfTimeTag_acq.dat";
  if (std::error_code error; fs::file_size(location, error) == 0 || error || parameters.frame_rate == 0)
    return {};
  const std::optional<Header> header = parse_header(read_head(location));
  const int64_t tag_count = parameters.frames_per_block * parameters.transmit_count;
  if (!header || header->values_per_buffer != tag_count || header->buffer_count < block_count) return {};
  const auto source = open_buffers(location, *header, tag_count * static_cast<int64_t>(sizeof(double)));
  const auto read_tag = [&](int64_t index) {
    double tag_time = 0;
    source->read(index * static_cast<int64_t>(sizeof tag_time), sizeof tag_time, &tag_time);
    return tag_time;
  };
  const auto compute_interval = [&](int64_t first_index, int64_t last_index) {
    return std::fmod(read_tag(last_index) - read_tag(first_index) + kWrapSeconds, kWrapSeconds);
  };
  const double nominal_span = static_cast<double>(tag_count - 1) /
                              (parameters.frame_rate * static_cast<double>(parameters.transmit_count));
  std::vector<double> onsets;
  for (int64_t block = 0; block < block_count; ++block) {
    const int64_t first_tag = block * tag_count;
    const double span = compute_interval(first_tag, first_tag + tag_count - 1);
    const double step = block > 0 ? compute_interval(first_tag - tag_count, first_tag) : 0;
    if (!(std::abs(span - nominal_span) <= 0.02 * nominal_span + 2 * kTickSeconds)) return {};
    if (block > 0 && !(step > span && step < kWrapSeconds / 2)) return {};
    onsets.push_back(std::round(((block > 0 ? onsets.back() : 0) + step) / kTickSeconds) * kTickSeconds);
  }
  return onsets;
}

void apply_block_onsets(const std::vector<double>& onsets, RecordingInfo& info) {
  if (onsets.size() < 2) return;
  for (int64_t block = 0; block < std::ssize(onsets); ++block) info.bursts.push_back({block, onsets[block]});
  info.frame.acquisition.ensemble_period = onsets.back() / static_cast<double>(onsets.size() - 1);
}

// Here ensemble-period is the period of the blocks, each of which may have several maps.
void apply_map_times(std::vector<double> onsets, const Parameters& parameters, RecordingInfo& info) {
  const Acquisition& acquisition = info.frame.acquisition;
  if (acquisition.frame_rate == 0) return;
  const PowerWindows windows = read_power_windows(parameters);
  const int64_t block_count = info.frame_count / windows.count;
  double period = acquisition.ensemble_period;
  if (onsets.size() > 1) period = onsets.back() / static_cast<double>(onsets.size() - 1);
  if (period == 0) {
    period = static_cast<double>(parameters.frames_per_block) / acquisition.frame_rate;
    if (block_count > 1) info.timing_assumption = "rfTimeTag_acq.dat is missing or has no valid time tags";
  }
  for (int64_t block = std::ssize(onsets); block < block_count; ++block)
    onsets.push_back(static_cast<double>(block) * period);
  for (int64_t map = 0; map < info.frame_count; ++map) {
    const auto first_frame = static_cast<double>(map % windows.count * windows.hop);
    info.bursts.push_back({map, onsets[map / windows.count] + first_frame / acquisition.frame_rate});
  }
  info.frame.rate = static_cast<double>(windows.count) / period;
  info.map_duration = static_cast<double>(windows.size) / acquisition.frame_rate;
}

std::unique_ptr<Recording> open_images(StoredArray array, const Parameters& parameters,
                                       RecordingOverrides overrides) {
  const bool is_power = !array.is_complex();
  if (is_power && !overrides.kind) overrides.kind = Kind::power;
  const Grid grid = read_grid(parameters, is_power);
  const Acquisition acquisition{.center_frequency = parameters.probe.get_number("Fc"),
                                .sound_speed = parameters.recon.get_number("c0"),
                                .frame_rate = parameters.frame_rate};
  return make_image_recording(std::move(array), {"block", "frame", "x", "z"}, acquisition, grid, overrides);
}

}  // namespace

std::unique_ptr<Recording> open_echoframe(const std::string& location, const std::string& head,
                                          const RecordingOverrides& overrides) {
  const fs::path directory = fs::path(location).parent_path();
  const std::string settings_path =
      overrides.workspace.empty() ? (directory / "ScanParameters.mat").string() : overrides.workspace;
  const std::optional<Header> header = parse_header(head);
  std::error_code error;
  const bool has_settings = fs::is_regular_file(settings_path, error);
  if (!has_settings && header)
    fail(Fault::not_found, "this EchoFrame recording needs ", settings_path,
         "; restore it, or set acquisition to its path");
  // EchoFrame writes the header last, so an interrupted recording has an all-zero header.
  const bool has_blank_header = head.find_first_not_of('\0') >= kHeaderFieldBytes;
  if (!has_settings || (!header && !has_blank_header)) return nullptr;
  const std::string settings_head = read_head(settings_path);
  if (!is_mat_file(settings_head) && !h5::is_hdf5(settings_head)) return nullptr;
  const auto settings = (h5::is_hdf5(settings_head) ? open_mat_v73 : open_mat_file)(settings_path);
  if (!settings->find("ReconSpec")) return nullptr;
  if (!header || header->buffer_count == 0)
    fail(Fault::read, "this EchoFrame recording is incomplete: its header has a buffer count of 0");

  const Parameters parameters = read_parameters(*settings);
  const TypeCode type = infer_data_type(*header, parameters);
  FlatLayout layout = get_value_layout(type);
  layout.shape = compute_buffer_shape(type, parameters);
  if (multiply_sizes(layout.shape) != static_cast<double>(header->values_per_buffer))
    fail(Fault::format, "its buffers have ", header->values_per_buffer, " values, but ", settings_path,
         " describes ", format_shape(layout.shape), "; use the ScanParameters.mat of this recording");
  layout.shape.insert(layout.shape.begin(), header->buffer_count);
  const int64_t buffer_bytes =
      header->values_per_buffer * static_cast<int64_t>(get_element_size(layout.scalar)) * layout.part_count;
  StoredArray array{"the recording", layout.scalar,
                    make_flat_store(open_buffers(location, *header, buffer_bytes), layout)};
  auto recording = type == TypeCode::int16 ? open_rf(std::move(array), parameters, overrides)
                                           : open_images(std::move(array), parameters, overrides);
  RecordingInfo& info = recording->info;
  info.format = "EchoFrame";
  std::vector<double> onsets;
  if (info.frame.acquisition.ensemble_period == 0)
    onsets = read_block_onsets(directory, parameters, header->buffer_count);
  if (info.frame.has_axis("frame")) {
    info.ensemble_size = parameters.frames_per_block;
    apply_block_onsets(onsets, info);
  } else {
    apply_map_times(std::move(onsets), parameters, info);
  }
  return recording;
}

}  // namespace sono
