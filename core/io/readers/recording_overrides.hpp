// The metadata that overrides or completes a recording's: properties, the acquisition file and the sidecar.
// See docs/guides/files.md.
#pragma once

#include "core/io/arrays/stored_array.hpp"
#include "core/io/readers/recording.hpp"
#include "core/io/readers/sidecar_fields.hpp"

namespace sono {

// The acquisition fields that a file records. Missing fields are empty or 0.
struct PartialAcquisition : Acquisition {
  double fractional_bandwidth = 0;
  bool is_iq = false;
  int64_t column_count = 0;  // the channel count; the element count of a probe that has only a pitch
  // The times and channel maps of transmits whose waves are not recorded; repeated cyclically. Wave::delays
  // here means that time 0 is the firing time of the first element.
  std::vector<Transmit> receive_settings;
  // The format's names for these fields, for error messages.
  std::string probe_name = "the probe", transmits_name = "the list of transmits";
  std::string sampling_name = "the sampling frequency", carrier_name = "the carrier of the IQ data";
};

class RecordingOverrides {
 public:
  explicit RecordingOverrides(const RecordingRequest& request);

  // resolve_*() apply the overrides to the recorded acquisition, and throw if a field is missing or invalid.
  Acquisition resolve_channel_acquisition(const PartialAcquisition& original) const;
  Acquisition resolve_image_acquisition(const Acquisition& original) const;
  Acquisition resolve_replay_acquisition(const Stream& stream) const;
  // `array_name` is used in error messages.
  Kind choose_image_kind(const std::string& array_name, bool is_real) const;
  // Copies the sidecar's ensemble size and provenance to `info`, and adds its warnings.
  void add_sidecar_info(Recording::RecordingInfo& info) const;
  bool has_field(const char* key) const;  // whether the acquisition file has `key`
  void check_no_workspace() const;        // throws if `workspace` is set
  const RecordingRequest& get_request() const { return request_; }

  std::string variable;
  std::vector<std::string> axes;
  std::vector<double> spacing;  // metres
  std::optional<Grid> grid;
  std::optional<FlatLayout> raw_layout;  // one size may be -1: inferred from the file size
  std::string workspace;                 // a .mat file with the settings
  std::optional<Kind> kind;              // of a real image array
  std::optional<SidecarFields> sidecar;

 private:
  void read_file(const std::string& location);
  Acquisition merge(Acquisition original, const PartialAcquisition* channel_data) const;

  RecordingRequest request_;
  std::string fields_json_ = "{}";
};

}  // namespace sono
