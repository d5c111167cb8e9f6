#include <climits>

#include "core/base/error.hpp"
#include "core/base/json.hpp"
#include "core/model/stream.hpp"

namespace sono {
namespace {

constexpr size_t kMaxAxisCount = 8;

std::string read_string(const JsonField& field) {
  if (!field.get_json().is_string()) field.throw_invalid("must be a string");
  return field.get_json().get<std::string>();
}

std::vector<Axis> read_axes(const JsonField& description) {
  std::vector<Axis> axes;
  std::istringstream names(read_string(description["axes"]));
  for (std::string name; std::getline(names >> std::ws, name, ',');) {
    if (axes.size() == kMaxAxisCount)
      description["axes"].throw_invalid(concat("exceeds ", kMaxAxisCount, " axes"));
    axes.push_back({name});
  }
  const auto dims = description["dims"].get_items();
  if (dims.size() != axes.size())
    description["dims"].throw_invalid(concat("needs one number for each of the ", axes.size(), " axes"));
  for (size_t i = 0; i < axes.size(); ++i) axes[i].size = dims[i].get_integer(1, INT_MAX);
  return axes;
}

double read_rate(const JsonField& description, const Stream& stream) {
  if (description.has_key("rate")) {
    const double rate = description["rate"].get_number();
    if (rate < 0 || rate > INT_MAX) description["rate"].throw_invalid("must be in Hz, or 0 if unknown");
    return rate;
  }
  if (!stream.acquisition.layout && !stream.has_axis("frame")) return 0;
  return make_channel_stream(stream.acquisition, stream.type, get_nominal_frame_count(stream), 1).rate;
}

}  // namespace

Stream stream_from_json(std::string_view text) {
  const Json json = parse_json(text, "the stream's description");
  const JsonField description(json, "description");
  description.check_keys(
      {"kind", "type", "axes", "dims", "rate", "partial_of", "acquisition", "grid", "processing"});
  Stream stream{.kind = parse_kind(read_string(description["kind"])),
                .type = parse_data_type(read_string(description["type"])),
                .axes = read_axes(description)};
  const KindTraits& traits = get_kind_traits(stream.kind);
  if (!traits.is_public) description["kind"].throw_invalid("must be channel, beamformed or a map");
  if (!traits.needs_grid || description.has_key("acquisition"))
    stream.acquisition = acquisition_from_json(description["acquisition"].get_json().dump());
  if (traits.needs_grid) stream.grid = grid_from_json(description["grid"].get_json().dump());
  if (description.has_key("processing"))
    stream.provenance = provenance_from_json(description["processing"].get_json().dump());
  if (description.has_key("partial_of"))
    stream.nominal_frame_count = description["partial_of"].get_integer(0, INT_MAX);
  stream.rate = read_rate(description, stream);
  validate(stream);
  return stream;
}

std::string to_json(const Stream& stream) {
  Json json{{"kind", to_string(stream.kind)},
            {"type", to_string(stream.type)},
            {"axes", stream.get_axis_names()},
            {"rate", stream.rate},
            {"acquisition", Json::parse(to_json(stream.acquisition))}};
  for (const Axis& axis : stream.axes) json["dims"].push_back(axis.size);
  if (stream.nominal_frame_count > 0) json["partial_of"] = stream.nominal_frame_count;
  if (stream.grid) json["grid"] = Json::parse(to_json(*stream.grid));
  if (!stream.provenance.merge().empty()) json["processing"] = Json::parse(to_json(stream.provenance));
  return json.dump();
}

Provenance provenance_from_json(std::string_view text) {
  const Json json = parse_json(text, "processing");
  if (!json.is_object()) JsonField(json, "processing").throw_invalid("must map keys to numbers or strings");
  Provenance provenance;
  for (const auto& [key, value] : json.items()) {
    if (value.is_string()) {
      provenance.upstream[key] = value.get<std::string>();
    } else {
      provenance.upstream[key] = JsonField(value, "processing." + key).get_number();
    }
  }
  return provenance;
}

std::string to_json(const Provenance& provenance) {
  Json json = Json::object();
  for (const auto& entry : provenance.merge())
    std::visit([&](const auto& value) { json[entry.first] = value; }, entry.second);
  return json.dump();
}

}  // namespace sono
