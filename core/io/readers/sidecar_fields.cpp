#include "core/io/readers/sidecar_fields.hpp"

#include <algorithm>
#include <filesystem>

#include "core/base/error.hpp"
#include "core/base/json.hpp"
#include "core/base/text.hpp"

namespace sono {
namespace {

constexpr int64_t kMaxIndex = int64_t{1} << 40;

// An absent key counts as an empty list.
std::vector<JsonField> list_items(const JsonField& root, const char* key) {
  if (!root.has_key(key) || root[key].get_json() == Json::array()) return {};
  return root[key].get_items();
}

std::string read_text(const JsonField& field) {
  if (!field.get_json().is_string()) field.throw_invalid("must be a string");
  return field.get_json().get<std::string>();
}

double read_seconds(const JsonField& field) {
  constexpr double kMaxSeconds = 1e9;
  const double time = field.get_number();
  if (!(time >= 0 && time <= kMaxSeconds)) field.throw_invalid("must be from 0 to 1e9 seconds");
  return time;
}

// Returns 0 if `key` is absent.
double read_seconds(const JsonField& root, const char* key) {
  return root.has_key(key) ? read_seconds(root[key]) : 0;
}

double invert_period(double period) { return period >= 1e-9 ? 1 / period : 0; }

std::vector<int64_t> read_indices(const JsonField& root, const char* key) {
  std::vector<int64_t> indices;
  for (const JsonField& index : list_items(root, key)) indices.push_back(index.get_integer(0, kMaxIndex));
  std::ranges::sort(indices);
  return indices;
}

// The JSON keys of the fields that plain and BIDS sidecars have in common.
struct CommonKeys {
  const char *ensemble_size, *burst_sizes, *burst_first, *burst_size;
  const char *onsets, *outliers, *rank_changes, *is_complete, *changes;
};

void read_common_fields(const JsonField& root, const CommonKeys& keys, SidecarFields& sidecar) {
  RecordedTimes& times = sidecar.times;
  times.frame_rate = sidecar.acquisition.frame_rate;
  times.ensemble_period = sidecar.acquisition.ensemble_period;
  if (root.has_key(keys.ensemble_size))
    sidecar.ensemble_size = root[keys.ensemble_size].get_integer(1, INT32_MAX);
  for (const JsonField& change : list_items(root, keys.burst_sizes))
    times.burst_sizes.emplace_back(change[keys.burst_first].get_integer(0, kMaxIndex),
                                   change[keys.burst_size].get_integer(1, INT32_MAX));
  for (const JsonField& onset : list_items(root, keys.onsets)) times.onsets.push_back(read_seconds(onset));
  if (!times.onsets.empty()) times.first_time = times.onsets[0];
  sidecar.outliers = read_indices(root, keys.outliers);
  sidecar.rank_changes = read_indices(root, keys.rank_changes);
  sidecar.is_complete = !root.has_key(keys.is_complete) || root[keys.is_complete].get_json() != false;
  sidecar.has_changes = !list_items(root, keys.changes).empty();
}

constexpr CommonKeys kPlainKeys{"ensemble_size", "burst_sizes",  "first_frame", "size",   "frame_times",
                                "outliers",      "rank_changes", "complete",    "changes"};
constexpr CommonKeys kBidsKeys{"SonoEnsembleSize", "SonoBurstSizes", "FirstVolume",     "Size",
                               "VolumeTiming",     "SonoOutliers",   "SonoRankChanges", "SonoComplete",
                               "SonoChanges"};

SidecarFields parse_plain_sidecar(const JsonField& root) {
  SidecarFields sidecar{.kind = parse_kind(read_text(root["kind"])),
                        .acquisition = acquisition_from_json(root["acquisition"].get_json().dump())};
  if (root.has_key("grid")) sidecar.grid = grid_from_json(root["grid"].get_json().dump());
  if (root.has_key("processing"))
    sidecar.provenance = provenance_from_json(root["processing"].get_json().dump());
  for (const JsonField& axis : root["axes"].get_items()) sidecar.axes.push_back(read_text(axis));
  if (std::ranges::contains(sidecar.axes, "wave")) {  // UFF
    sidecar.file_has_acquisition = sidecar.kind == Kind::channel;
    sidecar.axes.clear();
  }
  if (root.has_key("leading_axis")) sidecar.leading_axis = read_text(root["leading_axis"]);
  if (root.has_key("first_time")) sidecar.times.first_time = read_seconds(root["first_time"]);
  sidecar.times.map_rate = root.get_number("rate", invert_period(read_seconds(root, "frame_period")));
  sidecar.times.map_duration = read_seconds(root, "frame_duration");
  read_common_fields(root, kPlainKeys, sidecar);
  return sidecar;
}

// Without SonoStream, the provenance is every scalar field that is not about the acquisition or the timing.
Provenance extract_bids_provenance(const Json& json) {
  constexpr std::string_view kOtherKeys[] = {"BeamformingSoundVelocity",
                                             "CompoundSamplingFrequency",
                                             "DelayAfterTrigger",
                                             "DelayTime",
                                             "FrameAcquisitionDuration",
                                             "PulseRepetitionFrequency",
                                             "RepetitionTime",
                                             "SonoKind",
                                             "SonoUtcStart",
                                             "TransmitFrequency"};
  Provenance provenance;
  for (const auto& [key, value] : json.items()) {
    if (key.starts_with("Probe") || std::ranges::contains(kOtherKeys, key)) continue;
    const bool is_milliseconds = key.ends_with("Duration") || key.ends_with("Stride");
    if (value.is_string()) provenance.upstream[key] = value.get<std::string>();
    if (value.is_number()) provenance.upstream[key] = value.get<double>() / (is_milliseconds ? 1e3 : 1);
  }
  return provenance;
}

// A burst of IQ ends where the interval between onsets differs from the frame period by 1% or more.
void infer_bursts(SidecarFields& sidecar) {
  RecordedTimes& times = sidecar.times;
  std::vector<double> periods;
  const int64_t frame_count = std::ssize(times.onsets);
  for (int64_t first_frame = 0, end = 1; end <= frame_count; ++end) {
    if (end < frame_count &&
        std::abs((times.onsets[end] - times.onsets[end - 1]) * times.frame_rate - 1) < 0.01)
      continue;
    times.burst_sizes.emplace_back(first_frame, end - first_frame);
    sidecar.ensemble_size = std::max(sidecar.ensemble_size, end - first_frame);
    if (end < frame_count) periods.push_back(times.onsets[end] - times.onsets[first_frame]);
    first_frame = end;
  }
  std::ranges::sort(periods);
  if (!periods.empty()) times.ensemble_period = std::max(0.0, periods[(periods.size() - 1) / 2]);
  sidecar.acquisition.ensemble_period = times.ensemble_period;
}

SidecarFields parse_bids_sidecar(const JsonField& root) {
  SidecarFields sidecar;
  RecordedTimes& times = sidecar.times;
  const double repetition_time = read_seconds(root, "RepetitionTime");
  times.map_rate = invert_period(repetition_time);
  times.map_duration = root.has_key("FrameAcquisitionDuration")
                           ? read_seconds(root["FrameAcquisitionDuration"])
                           : std::max(0.0, repetition_time - read_seconds(root, "DelayTime"));
  if (repetition_time > 0) times.first_time = read_seconds(root, "DelayAfterTrigger");
  if (root.has_key("SonoStream")) {
    const Stream stream = stream_from_json(root["SonoStream"].get_json().dump());
    sidecar.kind = stream.kind;
    sidecar.acquisition = stream.acquisition;
    sidecar.grid = stream.grid;
    sidecar.provenance = stream.provenance;
    if (stream.rate > 0) times.map_rate = stream.rate;
  } else {
    if (root.has_key("SonoKind")) {
      sidecar.kind = parse_kind(read_text(root["SonoKind"]));
      sidecar.provenance = extract_bids_provenance(root.get_json());
    }
    Acquisition& acquisition = sidecar.acquisition;
    acquisition.center_frequency =
        root.get_number("TransmitFrequency", root.get_number("ProbeCenterFrequency", 0));
    acquisition.frame_rate = root.get_number("CompoundSamplingFrequency", 0);
    acquisition.sound_speed = root.get_number("BeamformingSoundVelocity", acquisition.sound_speed);
  }
  read_common_fields(root, kBidsKeys, sidecar);
  if (!root.has_key("SonoStream") && sidecar.kind == Kind::beamformed && times.frame_rate > 0)
    infer_bursts(sidecar);
  return sidecar;
}

// Returns the sidecar path, or an empty string if `location` has no NIfTI extension.
std::string derive_bids_path(const std::string& location) {
  std::string lowercase_path = location;
  std::ranges::transform(location, lowercase_path.begin(), [](unsigned char c) { return std::tolower(c); });
  for (const std::string_view extension : {".nii", ".nii.gz"})
    if (lowercase_path.ends_with(extension))
      return location.substr(0, location.size() - extension.size()) + ".json";
  return "";
}

}  // namespace

std::optional<SidecarFields> read_sidecar(const std::string& location, const std::string& acquisition_file) {
  const std::string bids_path = derive_bids_path(location);
  const std::string path = bids_path.empty() ? location + ".json" : bids_path;
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error) ||
      std::filesystem::equivalent(path, acquisition_file, error))
    return std::nullopt;
  // A sidecar that cannot be parsed is an error, since its times and flags would be lost silently.
  const Json json = parse_json(read_text_file(path, "sidecar"), "the sidecar " + path);
  if (!json.is_object()) return std::nullopt;
  if (!bids_path.empty()) return parse_bids_sidecar(JsonField(json, path));
  if (!json.contains("kind") || !json.contains("axes") || !json.contains("acquisition")) return std::nullopt;
  return parse_plain_sidecar(JsonField(json, path));
}

}  // namespace sono
