#include "plugins/base/caps.hpp"

#include <ranges>

#include "core/base/error.hpp"
#include "core/base/text.hpp"
#include "plugins/base/memory.hpp"

namespace sono {
namespace {

// Flags from GST_BUFFER_FLAG_LAST upwards are defined by the media type.
constexpr guint kRankChangedFlag = GST_BUFFER_FLAG_LAST;
constexpr guint kFollowsOutlierFlag = GST_BUFFER_FLAG_LAST << 1;

// The clocks of a buffer's GstReferenceTimestampMeta.
GstStaticCaps scanner_clock = GST_STATIC_CAPS("timestamp/x-sono-scanner");
GstStaticCaps unix_clock = GST_STATIC_CAPS("timestamp/x-unix");

GstReferenceTimestampMeta* get_reference_meta(GstBuffer* buffer, GstStaticCaps& clock) {
  return gst_buffer_get_reference_timestamp_meta(buffer, GstPtr<GstCaps>(gst_static_caps_get(&clock)).get());
}

void set_reference_time(GstBuffer* buffer, GstStaticCaps& clock, int64_t time) {
  if (GstReferenceTimestampMeta* meta = get_reference_meta(buffer, clock)) {
    meta->timestamp = time;
  } else {
    const GstPtr<GstCaps> clock_caps(gst_static_caps_get(&clock));
    gst_buffer_add_reference_timestamp_meta(buffer, clock_caps.get(), time, GST_CLOCK_TIME_NONE);
  }
}

const char* get_required_string(const GstStructure* structure, const char* field) {
  const char* text = gst_structure_get_string(structure, field);
  if (!text)
    fail(Fault::format, "the caps have no string field \"", field, "\"; see docs/reference/streams.md");
  return text;
}

std::vector<Axis> read_axes(const GstStructure* structure) {
  std::vector<Axis> axes;
  std::istringstream names(get_required_string(structure, "axes"));
  for (std::string name; std::getline(names >> std::ws, name, ',');) axes.push_back({name});
  const GValue* dims = gst_structure_get_value(structure, "dims");
  if (!dims || !GST_VALUE_HOLDS_ARRAY(dims) || gst_value_array_get_size(dims) != axes.size())
    fail(Fault::format, "the caps need dims=<...> with one number for each of the ", axes.size(), " axes");
  for (guint i = 0; i < axes.size(); ++i) {
    const GValue* axis_size = gst_value_array_get_value(dims, i);
    if (!G_VALUE_HOLDS_INT(axis_size)) fail(Fault::format, "the caps field dims must have items of type int");
    axes[i].size = g_value_get_int(axis_size);
  }
  return axes;
}

void write_axes(GstStructure* structure, const Stream& stream) {
  GValue dims = G_VALUE_INIT;
  gst_value_array_init(&dims, stream.axes.size());
  for (const Axis& axis : stream.axes) {
    GValue axis_size = G_VALUE_INIT;
    g_value_set_int(g_value_init(&axis_size, G_TYPE_INT), static_cast<int>(axis.size));
    gst_value_array_append_and_take_value(&dims, &axis_size);
  }
  gst_structure_set(structure, "axes", G_TYPE_STRING, stream.get_axis_names().c_str(), nullptr);
  gst_structure_take_value(structure, "dims", &dims);
}

GstStructure* make_tensor_structure(const Stream& stream, const std::string& device_name) {
  GstStructure* structure = gst_structure_new_empty(kMediaType);
  const auto set_string = [&](const char* field, const std::string& text) {
    if (!text.empty()) gst_structure_set(structure, field, G_TYPE_STRING, text.c_str(), nullptr);
  };
  set_string("kind", to_string(stream.kind));
  set_string("type", to_string(stream.type));
  write_axes(structure, stream);
  set_string("device", device_name);
  set_string("packing", stream.packing);
  if (const auto frame_count = static_cast<int>(stream.nominal_frame_count); frame_count > 0)
    gst_structure_set(structure, "partial-of", G_TYPE_INT, frame_count, nullptr);
  if (!stream.provenance.merge().empty()) set_string("processing", to_json(stream.provenance));
  if (stream.grid) set_string("grid", to_json(*stream.grid));
  set_string("acquisition", to_json(stream.acquisition));
  return structure;
}

GstStructure* make_video_structure(const Stream& stream) {
  return gst_structure_new("video/x-raw", "format", G_TYPE_STRING, "RGBA",                //
                           "width", G_TYPE_INT, static_cast<int>(stream.size("column")),  //
                           "height", G_TYPE_INT, static_cast<int>(stream.size("row")),    //
                           "interlace-mode", G_TYPE_STRING, "progressive",                //
                           "pixel-aspect-ratio", GST_TYPE_FRACTION, 1, 1, nullptr);
}

}  // namespace

std::string get_device_feature() { return concat("memory:", kDeviceMemoryType); }

Kinds get_tensor_kinds() {
  Kinds kinds = get_public_kinds();
  kinds.push_back(Kind::reordered);
  return kinds;
}

GstPtr<GstCaps> make_template_caps(const Kinds& kinds) {
  if (kinds == Kinds{Kind::picture})
    return GstPtr<GstCaps>(
        gst_caps_from_string("video/x-raw, format=RGBA, width=[1,16384], height=[1,16384], "
                             "framerate=[0/1,2147483647/1], pixel-aspect-ratio=1/1"));
  const auto names = join_text(std::views::transform(kinds, [](Kind kind) { return to_string(kind); }), ",");
  const std::string kind_field = kinds.size() == 1 ? ", kind=" + names : ", kind={" + names + "}";
  return GstPtr<GstCaps>(gst_caps_from_string(
      concat(kMediaType, kind_field, "; ", kMediaType, "(", get_device_feature(), ")", kind_field).c_str()));
}

GstPtr<GstCaps> to_caps(const Stream& stream, const std::string& device, bool is_on_device) {
  GstStructure* structure =
      stream.kind == Kind::picture ? make_video_structure(stream) : make_tensor_structure(stream, device);
  int numerator = 0, denominator = 1;
  gst_util_double_to_fraction(stream.rate, &numerator, &denominator);
  gst_structure_set(structure, "framerate", GST_TYPE_FRACTION, numerator, denominator, nullptr);
  GstPtr<GstCaps> caps(gst_caps_new_full(structure, nullptr));
  if (is_on_device)
    gst_caps_set_features(caps.get(), 0, gst_caps_features_from_string(get_device_feature().c_str()));
  return caps;
}

Stream parse_caps_shape(const GstCaps* caps) {
  const GstStructure* structure = gst_caps_get_structure(caps, 0);
  return {.kind = parse_kind(get_required_string(structure, "kind")),
          .type = parse_data_type(get_required_string(structure, "type")),
          .axes = read_axes(structure)};
}

Stream parse_caps(const GstCaps* caps) {
  const GstStructure* structure = gst_caps_get_structure(caps, 0);
  Stream stream = parse_caps_shape(caps);
  const bool needs_grid = get_kind_traits(stream.kind).needs_grid;
  if (!needs_grid || gst_structure_has_field(structure, "acquisition"))
    stream.acquisition = acquisition_from_json(get_required_string(structure, "acquisition"));
  if (needs_grid) stream.grid = grid_from_json(get_required_string(structure, "grid"));
  if (stream.kind == Kind::reordered) stream.packing = get_required_string(structure, "packing");
  if (gst_structure_has_field(structure, "processing"))
    stream.provenance = provenance_from_json(get_required_string(structure, "processing"));
  if (int nominal_count = 0; gst_structure_get_int(structure, "partial-of", &nominal_count))
    stream.nominal_frame_count = std::max(nominal_count, 0);
  int numerator = 0, denominator = 1;
  gst_structure_get_fraction(structure, "framerate", &numerator, &denominator);
  gst_util_fraction_to_double(numerator, denominator, &stream.rate);
  validate(stream);
  return stream;
}

std::string get_device_name(const GstCaps* caps) {
  const char* name = gst_structure_get_string(gst_caps_get_structure(caps, 0), "device");
  return name ? name : "";
}

void check_size(GstBuffer* buffer, size_t expected_bytes) {
  if (gst_buffer_get_size(buffer) != expected_bytes)
    fail(Fault::format, "a buffer has ", gst_buffer_get_size(buffer), " bytes, but its caps describe ",
         expected_bytes, "; send exactly one tensor per buffer");
}

// GST_CLOCK_TIME_NONE and GST_BUFFER_OFFSET_NONE convert to -1, which means unknown in a BufferTiming.
BufferTiming get_timing(GstBuffer* buffer) {
  BufferTiming timing{static_cast<int64_t>(GST_BUFFER_PTS(buffer)),
                      static_cast<int64_t>(GST_BUFFER_DURATION(buffer)),
                      static_cast<int64_t>(GST_BUFFER_OFFSET(buffer)), GST_BUFFER_IS_DISCONT(buffer)};
  if (const auto* meta = get_reference_meta(buffer, scanner_clock))
    timing.scanner_time = static_cast<int64_t>(meta->timestamp);
  if (const auto* meta = get_reference_meta(buffer, unix_clock))
    timing.utc_start = static_cast<int64_t>(meta->timestamp - std::max<int64_t>(timing.time, 0));
  timing.is_outlier = GST_BUFFER_FLAG_IS_SET(buffer, GST_BUFFER_FLAG_CORRUPTED);
  timing.rank_changed = GST_BUFFER_FLAG_IS_SET(buffer, kRankChangedFlag);
  timing.follows_outlier = GST_BUFFER_FLAG_IS_SET(buffer, kFollowsOutlierFlag);
  return timing;
}

void set_timing(GstBuffer* buffer, const BufferTiming& timing) {
  GST_BUFFER_PTS(buffer) = timing.time;
  GST_BUFFER_DURATION(buffer) = timing.duration;
  GST_BUFFER_OFFSET(buffer) = timing.sequence;
  GST_BUFFER_OFFSET_END(buffer) = timing.sequence < 0 ? GST_BUFFER_OFFSET_NONE : timing.sequence + 1;
  if (timing.is_discontinuous) GST_BUFFER_FLAG_SET(buffer, GST_BUFFER_FLAG_DISCONT);
  if (timing.is_outlier) GST_BUFFER_FLAG_SET(buffer, GST_BUFFER_FLAG_CORRUPTED);
  if (timing.rank_changed) GST_BUFFER_FLAG_SET(buffer, kRankChangedFlag);
  if (timing.follows_outlier) GST_BUFFER_FLAG_SET(buffer, kFollowsOutlierFlag);
  if (timing.scanner_time >= 0) set_reference_time(buffer, scanner_clock, timing.scanner_time);
  if (timing.utc_start >= 0)
    set_reference_time(buffer, unix_clock, timing.utc_start + std::max<int64_t>(timing.time, 0));
}

}  // namespace sono
