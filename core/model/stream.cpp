#include "core/model/stream.hpp"

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "core/base/error.hpp"
#include "core/base/text.hpp"
#include "core/model/raw_records.hpp"
#include "core/model/reordered_layout.hpp"

namespace sono {
namespace {

// Indexed by Kind. Columns: name, type, axes, needs_grid, is_public, is_map.
constexpr auto kKindTraits = std::to_array<KindTraits>({
    {"channel", {}, "frame,transmit,channel,sample", false, true, false},
    {"reordered", {}, "frame,transmit,channel,sample", false, false, false},
    {"beamformed", DataType::complex64, "z,y,x,frame", true, true, false},
    {"power", DataType::float32, "z,y,x", true, true, true},
    {"velocity", DataType::float32, "z,y,x", true, true, true},
    {"envelope", DataType::float32, "z,y,x", true, true, true},
    {"activation", DataType::float32, "z,y,x", true, true, true},
    {"picture", DataType::uint8, "row,column,colour", false, false, false},
});
constexpr std::array kTypeNames = {"int16", "float32", "complex-int16", "complex64", "uint8"};
constexpr std::array<size_t, kTypeNames.size()> kTypeBytes = {2, 4, 4, 8, 1};

template <class Enum>
Enum parse_enum(const auto& names, std::string_view name, const char* category) {
  const auto it = std::ranges::find(names, name);
  if (it != names.end()) return static_cast<Enum>(it - names.begin());
  fail(Fault::format, "unknown ", category, " \"", name, "\"; use one of: ", join_text(names));
}

double compute_ensemble_rate(const Acquisition& acquisition, int64_t frame_count) {
  if (acquisition.ensemble_period > 0) return 1 / acquisition.ensemble_period;
  return acquisition.frame_rate / static_cast<double>(frame_count);
}

void check_axis_size(const Stream& stream, const char* axis, int64_t expected_size, const char* source) {
  if (stream.size(axis) != expected_size)
    fail(Fault::format, "the data's ", axis, " axis has ", stream.size(axis), " entries, but ", source,
         " has ", expected_size, "; the sizes must be equal");
}

void validate_channels(const Stream& stream) {
  constexpr int64_t kMaxLength = 1 << 22;  // sample positions must stay exact in float32
  if (stream.type == DataType::uint8) fail(Fault::format, "channel data cannot be uint8; use int16");
  if (stream.has_axis("raw") || stream.acquisition.layout) {
    compute_raw_records(stream);
    return;
  }
  constexpr std::array<std::string_view, 4> kRequiredAxes{"frame", "transmit", "channel", "sample"};
  if (!std::ranges::is_permutation(stream.axes, kRequiredAxes, {}, &Axis::name))
    fail(Fault::format, "channel data has axes \"", stream.get_axis_names(),
         "\"; expected frame, transmit, channel and sample, in any order");
  if (stream.size("sample") > kMaxLength || stream.size("frame") > kMaxLength)
    fail(Fault::format, "a buffer can contain at most ", kMaxLength, " samples or frames; split the data");
  check_axis_size(stream, "channel", stream.acquisition.get_channel_count(),
                  "acquisition.probe (or channel_map)");
  check_axis_size(stream, "transmit", std::ssize(stream.acquisition.transmits), "acquisition.transmits");
}

void validate_image(const Stream& stream) {
  const KindTraits& traits = get_kind_traits(stream.kind);
  const std::string expected_axes = traits.axes, actual_axes = stream.get_axis_names();
  const DataType type = traits.type.value_or(stream.type);
  if (stream.type != type || (actual_axes != expected_axes && actual_axes != "transmit," + expected_axes &&
                              actual_axes != "direction," + expected_axes))
    fail(Fault::format, to_string(stream.kind), " data must be ", to_string(type), " with axes \"",
         expected_axes, "\", not ", to_string(stream.type), " with \"", actual_axes, "\"");
  if (!stream.grid) fail(Fault::format, to_string(stream.kind), " data needs a grid; add one to the caps");
  validate(*stream.grid);
  check_axis_size(stream, "x", stream.grid->x.count, "grid.x");
  check_axis_size(stream, "y", stream.grid->y.count, "grid.y");
  check_axis_size(stream, "z", stream.grid->z.count, "grid.z");
}

}  // namespace

const KindTraits& get_kind_traits(Kind kind) { return kKindTraits.at(std::to_underlying(kind)); }

std::vector<Kind> find_kinds(bool KindTraits::* flag) {
  std::vector<Kind> kinds;
  for (size_t index = 0; index < kKindTraits.size(); ++index)
    if (kKindTraits[index].*flag) kinds.push_back(static_cast<Kind>(index));
  return kinds;
}

const char* to_string(Kind kind) { return get_kind_traits(kind).name; }
const char* to_string(DataType type) { return kTypeNames.at(std::to_underlying(type)); }
Kind parse_kind(std::string_view name) {
  return parse_enum<Kind>(std::views::transform(kKindTraits, &KindTraits::name), name, "kind");
}
DataType parse_data_type(std::string_view name) { return parse_enum<DataType>(kTypeNames, name, "type"); }
size_t get_element_size(DataType type) { return kTypeBytes.at(std::to_underlying(type)); }

bool Stream::has_axis(std::string_view axis) const { return std::ranges::contains(axes, axis, &Axis::name); }

int64_t Stream::size(std::string_view axis) const {
  const auto it = std::ranges::find(axes, axis, &Axis::name);
  return it == axes.end() ? 1 : it->size;
}

int64_t Stream::get_stride(std::string_view axis) const {
  int64_t stride = 0;
  for (const Axis& entry : axes) stride = entry.name == axis ? 1 : stride * entry.size;
  return stride;
}

int64_t Stream::values() const {
  constexpr int64_t kMaxValueCount = int64_t{1} << 50;
  int64_t value_count = 1;
  for (const Axis& axis : axes) {
    if (axis.size < 1)
      fail(Fault::format, "the ", axis.name, " axis has ", axis.size, " entries; the minimum is 1");
    if (axis.size > kMaxValueCount / value_count)
      fail(Fault::memory, "not enough memory for over 2^50 values per buffer; use fewer frames or voxels");
    value_count *= axis.size;
  }
  return value_count;
}

size_t Stream::bytes() const {
  const size_t dense_bytes = values() * get_element_size(type);
  return kind == Kind::reordered ? get_reordered_layout(*this).bytes() : dense_bytes;
}

std::string Stream::get_axis_names() const {
  return join_text(std::views::transform(axes, &Axis::name), ",");
}

void validate(const Stream& stream) {
  validate(stream.acquisition);
  if (stream.kind == Kind::channel || stream.kind == Kind::reordered) {
    validate_channels(stream);
  } else if (get_kind_traits(stream.kind).needs_grid) {
    validate_image(stream);
  }
  stream.bytes();
}

int64_t get_frame_count(const Stream& stream) {
  const auto& layout = stream.acquisition.layout;
  return layout && stream.has_axis("raw") ? layout->frame_count : stream.size("frame");
}

int64_t get_nominal_frame_count(const Stream& stream) {
  return std::max(stream.nominal_frame_count, get_frame_count(stream));
}

Stream resize_frames(Stream stream, int64_t frame_count) {
  if (auto& layout = stream.acquisition.layout; layout && stream.has_axis("raw")) {
    if (layout->frame_count == 1) layout->frame_stride = stream.values();
    layout->frame_count = frame_count;
    stream.axes[0].size = frame_count * layout->frame_stride;
  }
  for (Axis& axis : stream.axes)
    if (axis.name == "frame") axis.size = frame_count;
  return stream;
}

Stream make_channel_stream(Acquisition acquisition, DataType type, int64_t frame_count,
                           int64_t sample_count) {
  Stream stream{.kind = Kind::channel, .type = type, .rate = compute_ensemble_rate(acquisition, frame_count)};
  stream.axes = {{"frame", frame_count},
                 {"transmit", std::ssize(acquisition.transmits)},
                 {"channel", acquisition.get_channel_count()},
                 {"sample", sample_count}};
  stream.acquisition = std::move(acquisition);
  return stream;
}

Stream make_beamformed_stream(Acquisition acquisition, Grid grid, int64_t frame_count) {
  Stream stream{.kind = Kind::beamformed, .rate = compute_ensemble_rate(acquisition, frame_count)};
  stream.axes = {{"z", grid.z.count}, {"y", grid.y.count}, {"x", grid.x.count}, {"frame", frame_count}};
  stream.acquisition = std::move(acquisition);
  stream.grid = std::move(grid);
  return stream;
}

Stream make_map_stream(Stream stream, Kind kind) {
  stream.kind = kind;
  stream.type = DataType::float32;
  stream.axes.pop_back();
  return stream;
}

}  // namespace sono
