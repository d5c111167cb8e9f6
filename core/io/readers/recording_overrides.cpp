#include "core/io/readers/recording_overrides.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "core/base/json.hpp"
#include "core/base/text.hpp"
#include "core/io/arrays/mat_file.hpp"
#include "core/model/firing.hpp"

namespace sono {
namespace {

std::vector<std::string> split_words(std::string text) {
  std::ranges::replace(text, ',', ' ');
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

std::string parse_text(const JsonField& field) {
  if (!field.get_json().is_string()) field.throw_invalid("must be a string");
  return field.get_json().get<std::string>();
}

// Accepts "z,x" or ["z", "x"].
std::vector<std::string> parse_axes(const JsonField& field) {
  std::string text;
  for (const JsonField& item : field.get_items()) text += parse_text(item) + ",";
  return split_words(text);
}

std::vector<double> parse_spacing(const std::string& text) {
  std::vector<double> spacing;
  for (const std::string& word : split_words(text)) {
    double spacing_mm = 0;
    const char* end = word.data() + word.size();
    if (std::from_chars(word.data(), end, spacing_mm).ptr != end ||
        !(spacing_mm >= 1e-3 && spacing_mm <= 100))
      fail(Fault::settings, "spacing=", text,
           ": use millimetres from 0.001 to 100 for each spatial axis, as in spacing=0.05,0.1");
    spacing.push_back(spacing_mm * 1e-3);
  }
  return spacing;
}

FlatLayout read_raw_layout(const JsonField& data) {
  constexpr int64_t kMaxSize = int64_t{1} << 50;
  constexpr Scalar kComplexTypes[] = {Scalar::int16, Scalar::float32, Scalar::float64};
  constexpr size_t kRealTypeCount = 10;  // in the order of Scalar
  const size_t type_index =
      data["type"].get_choice({"int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
                               "float32", "float64", "complex-int16", "complex64", "complex128"});
  FlatLayout layout = type_index < kRealTypeCount ? FlatLayout{static_cast<Scalar>(type_index)}
                                                  : FlatLayout{kComplexTypes[type_index - kRealTypeCount], 2};
  for (const JsonField& axis_size : data["shape"].get_items())
    layout.shape.push_back(axis_size.get_integer(-1, kMaxSize));
  if (std::ranges::contains(layout.shape, 0) || std::ranges::count(layout.shape, -1) > 1)
    data["shape"].throw_invalid("must be positive sizes, of which one may be -1 (inferred)");
  if (data.has_key("offset")) layout.offset = data["offset"].get_integer(0, kMaxSize);
  layout.is_big_endian = data.has_key("byte_order") && data["byte_order"].get_choice({"little", "big"}) == 1;
  return layout;
}

// If `user_json` has neither "positions" nor "type", it describes a linear probe if it has "pitch", and
// otherwise updates the recorded probe in `merged_json`.
void merge_probe(Json& merged_json, Json user_json, int64_t column_count) {
  if (user_json.is_object() && !user_json.contains("positions") && !user_json.contains("type")) {
    if (!user_json.contains("pitch")) return merged_json.update(user_json);
    user_json["type"] = "linear";
    if (merged_json.contains("positions")) column_count = std::ssize(merged_json["positions"]);
    user_json.emplace("elements", column_count);
  }
  merged_json = std::move(user_json);
}

// Copies start_time, phase_time and channel_map from `old_transmits` to `transmits` that do not set them.
void copy_receive_settings(Json& transmits, const std::vector<Transmit>& old_transmits) {
  if (transmits.is_object() && transmits.size() == 1 && transmits.contains("angles")) {
    Json angle_list = Json::array();
    const JsonField angles(transmits["angles"], "");
    for (const JsonField& angle : angles.get_items()) angle_list.push_back(Json{{"angle", angle.get_json()}});
    transmits = std::move(angle_list);
  }
  if (transmits.is_object() && !transmits.contains("angles")) transmits = Json::array({transmits});
  if (!transmits.is_array()) return;
  for (size_t i = 0; i < transmits.size(); ++i) {
    if (!transmits[i].is_object()) continue;
    const Transmit& old_transmit = old_transmits[i % old_transmits.size()];
    transmits[i].emplace("start_time", old_transmit.start_time);
    transmits[i].emplace("phase_time", old_transmit.phase_time);
    if (!old_transmit.channel_map.empty()) transmits[i].emplace("channel_map", old_transmit.channel_map);
  }
}

// Recorded delays are relative to a firing, not to the time at which the wave passes the origin. So a
// transmit in `user_json` without "time" or "start_time" is shifted to the recorded firing time.
void align_firing_times(Acquisition& acquisition, const Json& user_json, const Acquisition& original,
                        const std::vector<Transmit>& receive_settings) {
  for (size_t i = 0; i < acquisition.transmits.size(); ++i) {
    Transmit& transmit = acquisition.transmits[i];
    const Transmit& old_transmit = receive_settings[i % receive_settings.size()];
    const Json& user_transmit = user_json[std::min(i, user_json.size() - 1)];
    if (old_transmit.wave != Wave::delays || transmit.wave == Wave::delays ||
        user_transmit.contains("time") || user_transmit.contains("start_time"))
      continue;
    const bool has_delays =
        !old_transmit.delays.empty() && old_transmit.delays.size() == original.elements.size();
    transmit.time += (has_delays ? get_first_firing_time(original, old_transmit) : 0) -
                     get_first_firing_time(acquisition, transmit);
  }
}

Kind parse_map_kind(const std::string& text) {
  for (const Kind kind : {Kind::power, Kind::velocity, Kind::envelope, Kind::activation})
    if (split_words(text) == std::vector<std::string>{to_string(kind)}) return kind;
  fail(Fault::settings, "kind=", text, " is not a kind of map; use power, velocity, envelope or activation");
}

void require_field(const Json& json, const char* key, const std::string& name) {
  if (!json.contains(key))
    fail(Fault::settings, name, " is missing; set acquisition to a JSON file that defines \"", key, "\"");
}

}  // namespace

RecordingOverrides::RecordingOverrides(const RecordingRequest& request) : request_(request) {
  sidecar = read_sidecar(request.location, request.acquisition);
  if (sidecar) {
    axes = sidecar->axes;
    grid = sidecar->grid;
    if (sidecar->kind != Kind::channel && sidecar->kind != Kind::beamformed) kind = sidecar->kind;
  }
  if (!request.acquisition.empty()) read_file(request.acquisition);
  if (!request.variable.empty()) variable = request.variable;
  if (!request.axes.empty()) axes = split_words(request.axes);
  if (!request.spacing.empty()) {
    spacing = parse_spacing(request.spacing);
    grid.reset();
  }
  if (!request.kind.empty()) kind = parse_map_kind(request.kind);
}

void RecordingOverrides::read_file(const std::string& location) {
  std::error_code error;
  if (std::filesystem::is_regular_file(location, error) && std::filesystem::file_size(location, error) > 0 &&
      is_mat_file(read_head(location))) {
    workspace = location;
    return;
  }
  Json json = parse_json(read_text_file(location, "acquisition"), "acquisition=" + location);
  const JsonField root(json, "acquisition");
  if (!json.is_object()) root.throw_invalid("must be a JSON object");
  if (root.has_key("grid")) grid = grid_from_json(json["grid"].dump());
  if (root.has_key("data")) {
    const JsonField data = root["data"];
    data.check_keys({"variable", "axes", "type", "shape", "offset", "byte_order"});
    if (data.has_key("variable")) variable = parse_text(data["variable"]);
    if (data.has_key("axes")) axes = parse_axes(data["axes"]);
    if (data.has_key("type") || data.has_key("shape")) raw_layout = read_raw_layout(data);
  }
  Json fields = Json::object();
  for (const auto& [key, value] : json.items())
    if (key != "grid" && key != "data" && !value.is_null()) fields[key] = value;
  fields_json_ = fields.dump();
  // Rejects unknown keys now, so that a misspelled key is not reported later as a missing field.
  for (auto& value : fields) value = nullptr;
  acquisition_from_json(fields.dump());
}

Acquisition RecordingOverrides::merge(Acquisition original, const PartialAcquisition* channel_data) const {
  if (sidecar) {
    const double file_frame_rate = original.frame_rate;
    if (!sidecar->file_has_acquisition) original = sidecar->acquisition;
    original.frame_rate = sidecar->acquisition.frame_rate;
    original.ensemble_period = sidecar->acquisition.ensemble_period;
    if (original.frame_rate == 0 && !sidecar->kind) original.frame_rate = file_frame_rate;
  }
  Json user_json = Json::parse(fields_json_), merged_json = Json::parse(to_json(original));
  for (const auto& [key, value] : {std::pair{"center_frequency", request_.center_frequency},
                                   {"sound_speed", request_.sound_speed},
                                   {"frame_rate", request_.frame_rate},
                                   {"ensemble_period", request_.ensemble_period}})
    if (value > 0) user_json[key] = value;
  if (const Json speed = user_json.value("sound_speed", Json()); speed.is_number() && speed > 0) {
    if (user_json.contains("transmits") && merged_json.contains("transmits") &&
        user_json["transmits"] == merged_json["transmits"])
      user_json.erase("transmits");  // an unmodified copy of sono-info's output
    set_sound_speed(original, speed.get<double>());
    merged_json = Json::parse(to_json(original));
  }
  // An overridden center_frequency also becomes the demodulation frequency of RF.
  if (channel_data && !channel_data->is_iq && user_json.contains("center_frequency"))
    merged_json.erase("demodulation_frequency");
  if (user_json.contains("probe")) {
    merge_probe(merged_json["probe"], user_json["probe"], channel_data ? channel_data->column_count : 0);
    user_json.erase("probe");
  }
  // Precedence, highest first: the user's per-transmit value, the user's global value, the recorded value.
  const bool has_new_waves = user_json.contains("transmits");
  const auto& receive_settings =
      channel_data && original.transmits.empty() ? channel_data->receive_settings : original.transmits;
  Json user_transmits = has_new_waves ? user_json["transmits"] : Json();
  merged_json.update(user_json);
  if (has_new_waves && !receive_settings.empty())
    copy_receive_settings(merged_json["transmits"], receive_settings);
  if (user_transmits.is_object()) user_transmits = Json::array({user_transmits});
  if (merged_json.contains("transmits") && merged_json["transmits"].is_array())
    for (size_t i = 0; Json& transmit : merged_json["transmits"]) {
      const Json user_transmit =
          user_transmits.is_array() && i < user_transmits.size() ? user_transmits[i++] : Json();
      for (const char* key : {"start_time", "phase_time", "channel_map"})
        if (user_json.contains(key) && transmit.is_object() && !user_transmit.contains(key))
          transmit.erase(key);
    }

  if (channel_data) {
    require_field(merged_json, "probe", channel_data->probe_name);
    require_field(merged_json, "transmits", channel_data->transmits_name);
    require_field(merged_json, "sampling_frequency", channel_data->sampling_name);
  }
  Acquisition acquisition = acquisition_from_json(merged_json.dump());
  if (has_new_waves && !receive_settings.empty() && !user_json.contains("start_time"))
    align_firing_times(acquisition, user_transmits, original, receive_settings);
  return acquisition;
}

Acquisition RecordingOverrides::resolve_channel_acquisition(const PartialAcquisition& original) const {
  Acquisition acquisition = merge(original, &original);
  if (original.is_iq && acquisition.get_carrier_frequency() == 0)
    fail(Fault::settings, original.carrier_name, " is missing, and IQ needs it; set center-frequency");
  if (acquisition.bandwidth == 0)
    acquisition.bandwidth = original.fractional_bandwidth * acquisition.center_frequency;
  return acquisition;
}

Acquisition RecordingOverrides::resolve_image_acquisition(const Acquisition& original) const {
  return merge(original, nullptr);
}

Acquisition RecordingOverrides::resolve_replay_acquisition(const Stream& stream) const {
  check_no_workspace();
  if (stream.kind != Kind::channel) return resolve_image_acquisition(stream.acquisition);
  const auto& layout = stream.acquisition.layout;
  PartialAcquisition acquisition{stream.acquisition};
  acquisition.is_iq = is_complex(stream.type) || (layout && layout->has_iq_pairs);
  return resolve_channel_acquisition(acquisition);
}

Kind RecordingOverrides::choose_image_kind(const std::string& array_name, bool is_real) const {
  if (is_real) return kind.value_or(Kind::power);
  if (kind)
    fail(Fault::settings, "kind=", to_string(*kind), " needs a real array, but ", array_name, " is complex");
  return Kind::beamformed;
}

void RecordingOverrides::add_sidecar_info(Recording::RecordingInfo& info) const {
  const bool is_map = !info.frame.has_axis("frame");
  if (info.frame.kind == Kind::channel && kind)
    fail(Fault::settings, "kind=", to_string(*kind), " applies to maps, but the file holds channel data");
  if (!sidecar) return;
  if (sidecar->ensemble_size > 0 && !is_map) info.ensemble_size = sidecar->ensemble_size;
  info.frame.provenance = sidecar->provenance;
  if (sidecar->has_changes)
    info.warnings.emplace_back(
        "its processing changed while it was recorded; see \"changes\" in its sidecar");
  if (!sidecar->is_complete)
    info.warnings.emplace_back("the recording is incomplete: its run failed, was stopped or is in progress");
}

bool RecordingOverrides::has_field(const char* key) const { return Json::parse(fields_json_).contains(key); }

void RecordingOverrides::check_no_workspace() const {
  if (!workspace.empty())
    fail(Fault::settings, "acquisition=", workspace, ": this format has no .mat settings; use a JSON file");
}

}  // namespace sono
