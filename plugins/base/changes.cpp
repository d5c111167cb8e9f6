#include "plugins/base/changes.hpp"

#include "core/base/error.hpp"

namespace sono {
namespace {

std::string format_value(const Property& row, const std::any& settings) {
  const PropertyValue value(row, settings);
  if (row.type == G_TYPE_DOUBLE) return concat(g_value_get_double(&value));
  const GstPtr<gchar> text(gst_value_serialize(&value));
  return text ? text.get() : "";
}

}  // namespace

void record_changes(Stream& stream, const char* element_name, const PropertyTable& table,
                    const std::any& initial_settings, const std::any& current_settings) {
  const Kind kind = stream.kind;
  if (kind != Kind::channel && kind != Kind::reordered && kind != Kind::beamformed && kind != Kind::power)
    return;
  std::string changes;
  for (const Property& row : table.rows)
    if (const std::string text = format_value(row, current_settings);
        row.set && text != format_value(row, initial_settings))
      changes += concat(" ", row.name, "=", text);
  if (!changes.empty()) stream.provenance.append(kChangedSettings, element_name + changes);
}

}  // namespace sono
