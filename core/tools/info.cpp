// sono-info: prints a recording's metadata and acquisition.
#include <charconv>
#include <iostream>

#include "core/base/error.hpp"
#include "core/io/readers/file_source.hpp"
#include "core/io/readers/replay.hpp"

namespace sono {
namespace {

constexpr const char* kUsage = R"(Usage: sono-info FILE [PROPERTY=VALUE ...]

Prints a recording's metadata as comments, then its acquisition. The output is a JSON file
for sonofilesrc's acquisition property: save it, and correct any wrong values.

The properties are sonofilesrc's: acquisition, variable, axes, spacing, kind, sequence,
center-frequency, sound-speed, frame-rate, ensemble-period, timestamps and ensemble-size.
)";

bool parse_value(const std::string& text, std::string& value) {
  value = text;
  return true;
}

// Accepts non-negative numbers only.
bool parse_value(const std::string& text, auto& value) {
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);
  return result.ec == std::errc{} && result.ptr == end && value >= 0;
}

// `argument` is NAME=VALUE.
void set_property(Playback::Settings& settings, const std::string& argument) {
  const auto try_set = [&](const std::string& name, auto& member) {
    return argument.starts_with(name + '=') && parse_value(argument.substr(name.size() + 1), member);
  };
  if (!(try_set("acquisition", settings.acquisition) || try_set("variable", settings.variable) ||
        try_set("axes", settings.axes) || try_set("spacing", settings.spacing) ||
        try_set("kind", settings.kind) || try_set("timestamps", settings.timestamps) ||
        try_set("ensemble-size", settings.ensemble_size) || try_set("sequence", settings.sequence) ||
        try_set("center-frequency", settings.center_frequency) ||
        try_set("sound-speed", settings.sound_speed) || try_set("frame-rate", settings.frame_rate) ||
        try_set("ensemble-period", settings.ensemble_period)))
    fail(Fault::settings, argument, ": unknown property or invalid value; see sono-info --help");
}

// Replaces control characters with spaces, so that a newline in a file name or field cannot end the comment.
void print_comment(const std::string& label, const auto&... parts) {
  std::string text = concat(label, ": ", parts...);
  for (char& c : text) c = static_cast<unsigned char>(c) < ' ' ? ' ' : c;
  std::cout << "// " << text << '\n';
}

// Formats compact `json` with one member per line, except that an array of numbers stays on one line.
std::string indent_json(const std::string& json) {
  std::string text;
  std::vector<bool> is_multiline;  // for each open bracket
  const auto add_newline = [&] { text += '\n' + std::string(2 * is_multiline.size(), ' '); };
  for (size_t i = 0; i < json.size(); ++i) {
    const char c = json[i];
    if (c == '}' || c == ']') {
      const bool was_multiline = is_multiline.back();
      is_multiline.pop_back();
      if (was_multiline) add_newline();
    }
    text += c;
    if (c == '{' || c == '[') is_multiline.push_back(std::string_view("{[\"").contains(json[i + 1]));
    if ((c == '{' || c == '[' || c == ',') && is_multiline.back()) {
      add_newline();
    } else if (c == ':' || c == ',') {
      text += ' ';
    }
  }
  return text;
}

void print_info(const Playback::Settings& settings) {
  const auto producer = open_file(settings);
  const Stream* stream = producer->peek_stream();
  if (!stream) fail(Fault::format, settings.location, ": the file contains no buffers");
  Acquisition acquisition = stream->acquisition;
  print_comment("file", settings.location);
  if (const auto* playback = dynamic_cast<const Playback*>(producer.get())) {
    // `ensemble_period` is the burst period, not the buffer period.
    acquisition = playback->get_stored_acquisition();
    const auto& info = playback->get_info();
    print_comment("format", info.format);
    if (!info.attribution.empty()) print_comment("credit", info.attribution);
    const int64_t stored_count = playback->count_stored_frames();
    print_comment("frames", stored_count,
                  stored_count < info.frame_count ? concat(", numbered 0 to ", info.frame_count - 1) : "",
                  info.has_samples ? "" : ", but the file has only their settings");
    for (int sequence_number = 1; const std::string& sequence : info.sequences)
      print_comment(concat("sequence=", sequence_number++), sequence);
    for (const std::string& field : info.unused_fields) print_comment("left out", field);
  } else if (const auto* replay = dynamic_cast<const Replay*>(producer.get())) {
    print_comment("format", ".sono");
    print_comment("frames", replay->get_frame_count());
  }
  std::string axis_sizes_text;
  for (const Axis& axis : stream->axes) axis_sizes_text += concat(", ", axis.name, " ", axis.size);
  print_comment("buffer", to_string(stream->kind), ", ", to_string(stream->type), axis_sizes_text);
  if (producer->get_duration() >= 0)
    print_comment("duration", static_cast<double>(producer->get_duration()) * 1e-9, " s");
  for (const std::string& warning : producer->get_warnings()) print_comment("note", warning);
  std::string json = to_json(acquisition);
  if (stream->grid) json.insert(1, "\"grid\":" + to_json(*stream->grid) + ",");
  std::cout << indent_json(json) << '\n';
}

}  // namespace
}  // namespace sono

int main(int argc, char** argv) {
  const std::string first_argument = argc > 1 ? argv[1] : "";
  if (argc < 2 || first_argument == "--help" || first_argument == "-h") {
    (argc < 2 ? std::cerr : std::cout) << sono::kUsage;
    return argc < 2 ? 2 : 0;
  }
  try {
    sono::Playback::Settings settings;
    settings.location = first_argument;
    settings.allow_missing_samples = true;
    for (int i = 2; i < argc; ++i) sono::set_property(settings, argv[i]);
    sono::print_info(settings);
    return std::cout.flush() ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << "sono-info: " << error.what() << '\n';
    return 1;
  }
}
