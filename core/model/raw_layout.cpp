#include <algorithm>
#include <climits>

#include "core/base/error.hpp"
#include "core/model/raw_layout_json.hpp"
#include "core/model/raw_records.hpp"

namespace sono {
namespace {

constexpr int64_t kMaxLength = 1 << 22, kMaxRecordCount = 1 << 24;

// Reads a list of integers, or flattens a list of such lists. `min_value` is the smallest valid item.
std::vector<int64_t> read_table(const JsonField& layout, const char* key, int64_t min_value) {
  std::vector<int64_t> table;
  if (!layout.has_key(key)) return table;
  for (const JsonField& row : layout[key].get_items())
    for (const JsonField& item : row.get_items()) table.push_back(item.get_integer(min_value, INT_MAX));
  return table;
}

void check_condition(bool condition, const auto&... parts) {
  if (!condition) fail(Fault::format, "acquisition.layout", parts...);
}

void check_sizes(const Stream& stream, int64_t transmit_count, int64_t channel_count) {
  const RawLayout& layout = *stream.acquisition.layout;
  check_condition(stream.get_axis_names() == "raw", " applies to data whose one axis is \"raw\", not \"",
                  stream.get_axis_names(), "\"; remove it, or change the axes");
  const int64_t record_count = transmit_count * channel_count;
  check_condition(record_count >= 1 && record_count <= kMaxRecordCount, " has ", record_count,
                  " records per frame; transmits times channels must be 1 to ", kMaxRecordCount);
  const auto check_table = [&](const std::vector<int64_t>& table, const char* name) {
    check_condition(std::ssize(table) == channel_count || std::ssize(table) == record_count, name, " has ",
                    table.size(), " entries; expected one for each of the ", channel_count,
                    " channels, or such a list for each of the ", transmit_count, " transmits");
  };
  check_table(layout.channel_offsets, ".channel_offsets");
  if (!layout.blanked_counts.empty()) check_table(layout.blanked_counts, ".blanked");
  check_condition(layout.transmit_offsets.empty() || std::ssize(layout.transmit_offsets) == transmit_count,
                  ".transmit_offsets has ", layout.transmit_offsets.size(), " entries, but there are ",
                  transmit_count, " transmits");
  check_condition(!layout.transmit_offsets.empty() || std::ssize(layout.channel_offsets) == record_count,
                  ".transmit_offsets is missing; specify one for each transmit");
  check_condition(layout.frame_count == 1 || layout.frame_stride > 0, ".frame_stride is missing; add it");
  check_condition(!layout.has_iq_pairs || (!is_complex(stream.type) && layout.sample_count % 2 == 0),
                  ".iq_pairs needs int16 or float32 data and an even number of samples");
  check_condition(layout.q_delay == 0 || layout.has_iq_pairs, ".q_delay needs \"iq_pairs\": true");
  check_condition(std::abs(layout.q_delay * stream.acquisition.sampling_frequency) <= 1,
                  ".q_delay exceeds one sample period; specify it in seconds");
}

}  // namespace

RawLayout read_layout(const JsonField& field) {
  field.check_keys({"frames", "samples", "frame_stride", "sample_stride", "transmit_offsets",
                    "channel_offsets", "blanked", "iq_pairs", "q_delay"});
  RawLayout layout{.sample_count = field["samples"].get_integer(1, kMaxLength),
                   .transmit_offsets = read_table(field, "transmit_offsets", 0),
                   .channel_offsets = read_table(field, "channel_offsets", -1),
                   .blanked_counts = read_table(field, "blanked", 0),
                   .q_delay = field.get_number("q_delay", 0)};
  if (field.has_key("frames")) layout.frame_count = field["frames"].get_integer(1, kMaxLength);
  if (field.has_key("frame_stride")) layout.frame_stride = field["frame_stride"].get_integer(0, INT_MAX);
  if (field.has_key("sample_stride")) layout.sample_stride = field["sample_stride"].get_integer(1, INT_MAX);
  if (field.has_key("iq_pairs")) {
    if (!field["iq_pairs"].get_json().is_boolean()) field["iq_pairs"].throw_invalid("must be true or false");
    layout.has_iq_pairs = field["iq_pairs"].get_json().get<bool>();
  }
  return layout;
}

Json to_json(const RawLayout& layout) {
  Json json{{"frames", layout.frame_count},
            {"samples", layout.sample_count},
            {"frame_stride", layout.frame_stride},
            {"sample_stride", layout.sample_stride},
            {"channel_offsets", layout.channel_offsets}};
  if (!layout.transmit_offsets.empty()) json["transmit_offsets"] = layout.transmit_offsets;
  if (!layout.blanked_counts.empty()) json["blanked"] = layout.blanked_counts;
  if (layout.has_iq_pairs) json["iq_pairs"] = true;
  if (layout.q_delay != 0) json["q_delay"] = layout.q_delay;
  return json;
}

std::vector<RawRecord> compute_raw_records(const Stream& stream) {
  check_condition(stream.acquisition.layout.has_value(), " is missing; the axis \"raw\" requires it");
  const RawLayout& layout = *stream.acquisition.layout;
  const int64_t transmit_count = std::ssize(stream.acquisition.transmits);
  const int64_t channel_count = stream.acquisition.get_channel_count();
  check_sizes(stream, transmit_count, channel_count);
  const int64_t value_count = stream.values();
  const int64_t last_offset =
      (layout.frame_count - 1) * layout.frame_stride + (layout.sample_count - 1) * layout.sample_stride;
  const auto get_entry = [](const std::vector<int64_t>& table, int64_t index) {
    return table.empty() ? 0 : table[index % table.size()];
  };
  std::vector<RawRecord> records;
  for (int64_t index = 0; index < transmit_count * channel_count; ++index) {
    const int64_t channel_offset = get_entry(layout.channel_offsets, index);
    const RawRecord record{get_entry(layout.transmit_offsets, index / channel_count) + channel_offset,
                           std::min(get_entry(layout.blanked_counts, index), layout.sample_count)};
    check_condition(channel_offset < 0 || record.offset + last_offset < value_count, ": channel ",
                    index % channel_count, " of transmit ", index / channel_count, " ends at index ",
                    record.offset + last_offset, ", but the buffer has ", value_count,
                    " values; check the offsets, which are 0-based and count values");
    records.push_back(channel_offset < 0 ? RawRecord{0, layout.sample_count} : record);
  }
  return records;
}

}  // namespace sono
