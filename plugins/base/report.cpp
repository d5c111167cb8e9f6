#include "plugins/base/report.hpp"

namespace sono {
namespace {

void set_field(GValue* out, int64_t number) { g_value_set_int64(g_value_init(out, G_TYPE_INT64), number); }
void set_field(GValue* out, double number) { g_value_set_double(g_value_init(out, G_TYPE_DOUBLE), number); }
void set_field(GValue* out, const std::string& text) {
  g_value_set_string(g_value_init(out, G_TYPE_STRING), text.c_str());
}
void set_field(GValue* out, const std::vector<double>& numbers) {
  gst_value_array_init(out, numbers.size());
  for (const double number : numbers) {
    GValue item = G_VALUE_INIT;
    set_field(&item, number);
    gst_value_array_append_and_take_value(out, &item);
  }
}

}  // namespace

GstPtr<GstStructure> to_structure(const std::string& name, const Report& fields) {
  GstStructure* structure = gst_structure_new_empty(name.c_str());
  for (const auto& [field_name, content] : fields) {
    GValue value = G_VALUE_INIT;
    std::visit([&](const auto& alternative) { set_field(&value, alternative); }, content);
    gst_structure_take_value(structure, field_name.c_str(), &value);
  }
  return GstPtr<GstStructure>(structure);
}

}  // namespace sono
