#include "core/io/readers/recording.hpp"

#include <algorithm>
#include <filesystem>

#include "core/io/arrays/hdf5_array.hpp"
#include "core/io/arrays/npy.hpp"
#include "core/io/readers/readers.hpp"
#include "core/io/sono/framing.h"

namespace sono {
namespace {

constexpr int64_t kMaxFrameCount = int64_t{1} << 32;
constexpr size_t kMaxFrameBytes = size_t{16} << 30;

RecordingPtr set_format(const char* format, RecordingPtr recording) {
  recording->info.format = format;
  return recording;
}

RecordingPtr open_hdf5(const std::string& location, const RecordingOverrides& overrides) {
  const h5::Node root = h5::Node::open(location);
  if (!overrides.axes.empty() && !overrides.variable.empty()) {
    const auto dataset = root.find(overrides.variable);
    if (!dataset)
      fail(Fault::settings, "it has no dataset ", overrides.variable,
           " (its root holds: ", format_list(root.list_children()),
           "); set variable to the dataset's full path");
    return set_format("HDF5 dataset", make_array_recording(h5::open_array(*dataset), overrides));
  }
  for (const auto open_format : {open_uff, open_zea, open_picmus})
    if (auto recording = open_format(root, overrides)) return recording;
  fail(Fault::format, "an HDF5 file that is not UFF, zea or PICMUS channel data (it holds: ",
       format_list(root.list_children()), "); to read one of its datasets, set variable and axes");
}

RecordingPtr open_matlab(const std::string& location, const RecordingOverrides& overrides) {
  const auto file = open_mat_file(location);
  const auto workspace = overrides.workspace.empty() ? nullptr : open_mat_file(overrides.workspace);
  MatFile& settings = workspace ? *workspace : *file;
  if (auto recording = open_verasonics(*file, settings, overrides)) return recording;
  return open_must(*file, settings, overrides);
}

RecordingPtr detect_and_open(const std::string& location, const RecordingOverrides& overrides) {
  const std::string head = read_head(location);
  if (is_mat_file(head)) return open_matlab(location, overrides);
  if (!overrides.workspace.empty() && overrides.axes.empty() && !h5::is_hdf5(head))
    if (auto recording = open_verasonics_samples(location, overrides)) return recording;
  const bool is_npy = head.starts_with("\x93NUMPY");
  if (is_npy && !overrides.workspace.empty())
    return open_must_array(open_npy_array(location), *open_mat_file(overrides.workspace), overrides);
  if (!is_npy && !overrides.raw_layout && !h5::is_hdf5(head))
    if (auto recording = open_echoframe(location, head, overrides)) return recording;
  overrides.check_no_workspace();
  if (h5::is_hdf5(head)) return open_hdf5(location, overrides);
  if (is_npy) return set_format("NumPy array", make_array_recording(open_npy_array(location), overrides));
  if (head.starts_with(SONO_MAGIC))
    fail(Fault::settings, ".sono files cannot be read as a series; concatenate them with cat");
  if (overrides.raw_layout) return set_format("raw binary", open_raw(location, overrides));
  if (auto recording = open_nifti(location, head, overrides)) return recording;
  fail(Fault::format,
       "not in a known format (UFF, zea, PICMUS, EchoFrame, NIfTI, .mat v6 to v7.3, .npy or .sono); for raw "
       "binary, set acquisition to a JSON file whose \"data\" defines its type, shape and axes");
}

RecordingPtr open_and_validate(const std::string& location, const RecordingOverrides& overrides) {
  auto recording = detect_and_open(location, overrides);
  Recording::RecordingInfo& info = recording->info;
  overrides.add_sidecar_info(info);
  validate(info.frame);
  if (info.frame_count < 1 || info.frame_count > kMaxFrameCount || info.frame.bytes() > kMaxFrameBytes)
    fail(Fault::format, "it declares ", info.frame_count, " frames of ", info.frame.bytes(),
         " bytes; the limits are ", kMaxFrameCount, " frames and ", format_bytes(kMaxFrameBytes),
         " per frame, so check its shape and axes");
  return apply_sidecar_times(std::move(recording), overrides);
}

}  // namespace

std::string read_head(const std::string& location) {
  constexpr int64_t kHeadBytes = 1024;
  std::error_code error;
  const auto status = std::filesystem::status(location, error);
  if (error) fail(Fault::not_found, error.message(), "; check location");
  if (!is_regular_file(status)) fail(Fault::not_found, "not a regular file; set location to a recording");
  const auto file = open_byte_source(location);
  std::string head(std::min(kHeadBytes, file->size()), 0);
  file->read(0, std::ssize(head), head.data());
  if (head.empty()) fail(Fault::format, "the file is empty; copy or save it again");
  return head;
}

RecordingPtr open_recording(const RecordingRequest& request) {
  const auto open = [overrides = RecordingOverrides(request)](const std::string& location) {
    return open_and_validate(location, overrides);
  };
  auto recording = is_series(request.location) ? open_series(request, open) : open(request.location);
  const Stream& frame = recording->info.frame;
  const bool is_rf = frame.kind == Kind::channel && !is_complex(frame.type);
  if (is_rf && frame.acquisition.get_carrier_frequency() == 0) estimate_carrier(*recording);
  return recording;
}

std::string format_list(const StringList& names) {
  constexpr size_t kMaxNameCount = 20;
  std::string text = names.empty() ? "nothing" : names[0];
  for (size_t i = 1; i < std::min(kMaxNameCount, names.size()); ++i) text += ", " + names[i];
  return names.size() > kMaxNameCount ? concat(text, " and ", names.size() - kMaxNameCount, " more") : text;
}

size_t select_candidate(const StringList& candidates, const std::string& variable, StringList& warnings) {
  if (variable.empty()) {
    if (candidates.size() > 1)
      warnings.push_back(concat("reading ", candidates[0], " of ", format_list(candidates),
                                "; set variable to read another"));
    return 0;
  }
  for (size_t i = 0; i < candidates.size(); ++i)
    if (candidates[i] == variable || candidates[i] == "/" + variable) return i;
  fail(Fault::settings, "variable=", variable,
       " is not in the file; set variable to one of: ", format_list(candidates));
}

}  // namespace sono
