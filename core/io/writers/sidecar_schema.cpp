#include "core/io/writers/sidecar_schema.hpp"

#include <algorithm>

#include "core/io/writers/writer.hpp"
#include "core/model/wave_fit.hpp"

namespace sono {

// To store another stage's report in sidecars, add a row. Its "sequence" field selects the recording's part.
const std::vector<ReportTable> kReportTables{{"sonosvd",
                                              {"SonoSvdCuts", "svd_cuts"},
                                              {{"sequence", {"Sequence", "sequence"}},
                                               {"tissue-rank", {"TissueRank", "tissue_rank"}},
                                               {"noise-rank", {"NoiseRank", "noise_rank"}}}}};

std::optional<ReportRow> make_report_row(const std::string& name, const Report& fields) {
  const auto format_value = [](const auto& value) { return Json(value).dump(); };
  ReportRow row{.sequence = get_integer_field(fields, "sequence"), .first_column = 0};
  for (const ReportTable& table : kReportTables) {
    if (table.report_name == name) {
      for (const auto& [field_name, key] : table.columns)
        row.values.push_back(fields.contains(field_name) ? std::visit(format_value, fields.at(field_name))
                                                         : "-1");
      return row;
    }
    row.first_column += table.columns.size();
  }
  return std::nullopt;
}

namespace {

// Returns value * scale rounded to 9 decimals, so that 0.3 mm is not written as 0.30000000000000004.
double round_scaled(double value, double scale) { return std::round(value * scale * 1e9) / 1e9; }

// ---- fUSI-BIDS ----

void add_probe(Json& json, const std::vector<Element>& elements) {
  const size_t element_count = elements.size();
  if (element_count < 2) return;
  json["ProbeNumberOfElements"] = element_count;
  const auto get_distance = [&](size_t a, size_t b) {
    return norm(elements[b].position - elements[a].position);
  };
  const double column_pitch = get_distance(0, 1);
  size_t column_count = 1;
  while (column_count < element_count &&
         std::abs(get_distance(column_count - 1, column_count) - column_pitch) < 1e-3 * column_pitch)
    ++column_count;
  if (column_count == element_count) json["ProbePitch"] = round_scaled(column_pitch, 1e3);
  if (column_count == element_count || element_count % column_count != 0) return;
  const double row_pitch = get_distance(0, column_count);
  for (size_t i = column_count; i < element_count; ++i)
    if (std::abs(get_distance(i - column_count, i) - row_pitch) > 1e-3 * row_pitch) return;
  json["ProbeNumberOfElements"] = {column_count, element_count / column_count};
  json["ProbePitch"] = {round_scaled(column_pitch, 1e3), round_scaled(row_pitch, 1e3)};
}

void add_waves(Json& json, const Acquisition& acquisition) {
  std::vector<Transmit> waves;
  waves.reserve(acquisition.transmits.size());
  for (const Transmit& transmit : acquisition.transmits) waves.push_back(fit_wave(acquisition, transmit));
  const auto has_only = [&](Wave wave) {
    return std::ranges::count(waves, wave, &Transmit::wave) == std::ssize(waves);
  };
  const bool is_plane = has_only(Wave::plane), is_diverging = has_only(Wave::diverging);
  const bool is_2d = std::ranges::all_of(waves, [](auto& wave) { return std::abs(wave.direction.y) < 1e-9; });
  for (const Transmit& wave : waves) {
    const double azimuth = round_scaled(std::atan2(wave.direction.x, wave.direction.z), 180 / kPi);
    const double elevation = round_scaled(std::asin(wave.direction.y), 180 / kPi);
    if (is_plane) json["PlaneWaveAngles"].push_back(is_2d ? Json(azimuth) : Json{azimuth, elevation});
    if (is_diverging) json["VirtualSources"].push_back(to_json(wave.source * 1e3));
  }
}

Json get_bids_fields(const Stream& stream) {
  const Acquisition& acquisition = stream.acquisition;
  Json json = Json::parse(to_json(stream.provenance));
  for (const auto& item : json.items())  // fUSI-BIDS specifies these in milliseconds
    if (item.value().is_number() && (item.key().ends_with("Duration") || item.key().ends_with("Stride")))
      item.value() = round_scaled(item.value().get<double>(), 1e3);
  const auto add_positive = [&](const char* key, double value) {
    if (value > 0) json[key] = value;
  };
  add_positive("ProbeCenterFrequency", acquisition.center_frequency);
  add_positive("TransmitFrequency", acquisition.center_frequency);
  add_positive("CompoundSamplingFrequency", acquisition.frame_rate);
  add_positive("PulseRepetitionFrequency",
               acquisition.frame_rate * static_cast<double>(acquisition.transmits.size()));
  if (!acquisition.elements.empty()) json["BeamformingSoundVelocity"] = acquisition.sound_speed;
  const Grid& grid = stream.grid.value();
  const double first_z = grid.get_position(0).z, last_z = grid.get_position(grid.get_voxel_count() - 1).z;
  json["Depth"] = {round_scaled(std::min(first_z, last_z), 1e3),
                   round_scaled(std::max(first_z, last_z), 1e3)};
  json["SonoKind"] = to_string(stream.kind);
  add_probe(json, acquisition.elements);
  add_waves(json, acquisition);
  return json;
}

// The NIfTI affine is float32, so the stream description is stored too, to read the file back exactly.
void add_bids_stream(Json& json, const Stream& stream) { json["SonoStream"] = Json::parse(to_json(stream)); }

void add_bids_timing(Json& json, const Stream& /*stream*/, const FrameTimes& times) {
  const double period = times.get_period();
  const double duration = times.get_duration() > 0 ? times.get_duration() : period;
  if (duration <= 0) return;
  if (!times.is_regular()) {
    json["FrameAcquisitionDuration"] = duration;
  } else if (period > 0) {
    json["RepetitionTime"] = period;
    if (times.get_first_onset() > 0) json["DelayAfterTrigger"] = times.get_first_onset();
    if (period - duration > 1e-6) json["DelayTime"] = round_scaled(period - duration, 1);
  } else {
    json["VolumeTiming"] = Json::array({times.get_first_onset()});  // single volume, stream.rate == 0
    json["FrameAcquisitionDuration"] = duration;
  }
}

// ---- .npy and UFF ----

Json get_plain_fields(const Stream& stream) {
  Json json = Json::parse(to_json(stream));
  for (const char* key : {"type", "axes", "dims", "rate", "partial_of"}) json.erase(key);
  return json;
}

void add_plain_stream(Json& json, const Stream& stream) {
  if (!stream.has_axis("frame")) json["rate"] = stream.rate;
  if (stream.grid && stream.axes[0].name != "z") json["leading_axis"] = stream.axes[0].name;
}

void add_plain_timing(Json& json, const Stream& stream, const FrameTimes& times) {
  if (!stream.has_axis("frame") && times.get_duration() > 0) json["frame_duration"] = times.get_duration();
  if (!times.is_regular()) return;
  json["first_time"] = times.get_first_onset();
  json["frame_period"] = times.get_period();
}

}  // namespace

const SidecarSchema kBidsSchema{get_bids_fields, add_bids_stream, add_bids_timing, &SidecarKey::bids};
const SidecarSchema kPlainSchema{get_plain_fields, add_plain_stream, add_plain_timing, &SidecarKey::plain};

}  // namespace sono
