// The reader of each file format, and their shared helpers.
#pragma once

#include <functional>

#include "core/io/arrays/hdf5.hpp"
#include "core/io/arrays/mat_file.hpp"
#include "core/io/readers/array_recording.hpp"

namespace sono {

// These readers return null if the file has another format.
RecordingPtr open_uff(const h5::Node& root, const RecordingOverrides& overrides);
RecordingPtr open_zea(const h5::Node& root, const RecordingOverrides& overrides);
RecordingPtr open_picmus(const h5::Node& root, const RecordingOverrides& overrides);
// `head` is from read_head().
RecordingPtr open_nifti(const std::string& location, std::string head, RecordingOverrides overrides);
RecordingPtr open_echoframe(const std::string& location, const std::string& head,
                            const RecordingOverrides& overrides);
// `settings` is `file` itself, unless the acquisition property names another .mat file.
RecordingPtr open_verasonics(MatFile& file, MatFile& settings, const RecordingOverrides& overrides);
// A receive buffer that was saved as .npy or with fwrite, for the workspace in `overrides.workspace`.
RecordingPtr open_verasonics_samples(const std::string& location, const RecordingOverrides& overrides);

RecordingPtr open_must(MatFile& file, MatFile& settings, const RecordingOverrides& overrides);
RecordingPtr open_must_array(StoredArray array, MatFile& settings, const RecordingOverrides& overrides);
RecordingPtr open_raw(const std::string& location, const RecordingOverrides& overrides);

using RecordingOpener = std::function<RecordingPtr(const std::string& location)>;
RecordingPtr open_series(const RecordingRequest& request, RecordingOpener open);
RecordingPtr apply_sidecar_times(RecordingPtr source, const RecordingOverrides& overrides);

// Sets center_frequency from the RF spectrum if the estimate is unambiguous. Always adds a warning.
void estimate_carrier(Recording& recording);

// Returns the index of `variable` in `candidates`. If `variable` is empty, returns 0 and, if there are
// several candidates, adds a warning that lists them.
size_t select_candidate(const StringList& candidates, const std::string& variable, StringList& warnings);
std::string format_list(const StringList& names);  // "a, b, c"

// `table` is 3 x N if `is_coordinate_major`, else N x 3. Elements on a circular arc get radial normals.
std::vector<Element> read_element_positions(const h5::Node& table, bool is_coordinate_major);

}  // namespace sono
