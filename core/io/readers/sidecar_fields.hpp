// Parses the JSON sidecar of an exported file. docs/guides/export.md lists the fields.
#pragma once

#include "core/model/stream.hpp"

namespace sono {

// The acquisition times and rates of an export as recorded, before any override.
struct RecordedTimes {
  std::optional<double> first_time;                      // seconds
  std::vector<double> onsets;                            // empty if frames are evenly spaced
  std::vector<std::pair<int64_t, int64_t>> burst_sizes;  // (first frame, burst size) at each size change
  double frame_rate = 0, ensemble_period = 0;
  double map_rate = 0, map_duration = 0;
};

struct SidecarFields {
  std::optional<Kind> kind;  // empty in the BIDS sidecar of another program
  Acquisition acquisition;
  std::optional<Grid> grid;
  Provenance provenance;
  std::vector<std::string> axes;  // empty if the data file names its axes
  std::string leading_axis;       // of an image: "transmit", "direction" or empty
  bool file_has_acquisition = false;
  int64_t ensemble_size = 0;
  RecordedTimes times;
  std::vector<int64_t> outliers, rank_changes;  // ascending indices along the file's time axis
  bool is_complete = true;
  bool has_changes = false;
};

// Reads NAME.json for NAME.nii or NAME.nii.gz, and otherwise `location` with .json appended. Returns nullopt
// if that file is absent, is `acquisition_file`, or is not a sidecar.
std::optional<SidecarFields> read_sidecar(const std::string& location, const std::string& acquisition_file);

}  // namespace sono
