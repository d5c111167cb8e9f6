// Prints docs/reference/elements.md from the plugin's element and property metadata.
#include <gst/gst.h>

#include <iomanip>
#include <iostream>
#include <map>
#include <string>

#include "core/base/error.hpp"
#include "plugins/base/glib.hpp"

namespace sono {
namespace {

constexpr const char* kPageHeader = R"(# Elements and properties

<!-- Generated from the plugin: ./run build && ./run build/tests/sono-element-docs > docs/reference/elements.md -->

Properties marked **live** can change while playing, and those that are numbers can follow a `GstControlSource`.
The others take effect when the element starts. The usual properties of GStreamer's base classes, such as
`num-buffers` and `sync`, are left out. [Streams](streams.md) describes the kinds of data.
)";

std::string format_code(const std::string& text) { return "`" + text + "`"; }

void append_item(std::string& list, const std::string& item) { list += (list.empty() ? "" : ", ") + item; }

std::string format_pad_kinds(GstElementClass* element_class, const char* pad_name) {
  GstPadTemplate* pad_template = gst_element_class_get_pad_template(element_class, pad_name);
  if (!pad_template) return "";
  const GstPtr<GstCaps> caps(gst_pad_template_get_caps(pad_template));
  const GValue* kinds = gst_structure_get_value(gst_caps_get_structure(caps.get(), 0), "kind");
  if (!kinds) return "RGBA video";
  if (G_VALUE_HOLDS_STRING(kinds)) return format_code(g_value_get_string(kinds));
  std::string kind_list;
  for (guint i = 0; i < gst_value_list_get_size(kinds); ++i)
    append_item(kind_list, format_code(g_value_get_string(gst_value_list_get_value(kinds, i))));
  return kind_list;
}

std::string format_default(GParamSpec* spec) {
  const GValue* value = g_param_spec_get_default_value(spec);
  if (!(spec->flags & G_PARAM_WRITABLE)) return "read only";
  if (G_VALUE_HOLDS_DOUBLE(value)) return concat(g_value_get_double(value));
  if (G_VALUE_HOLDS_STRING(value))
    return g_value_get_string(value) ? format_code(g_value_get_string(value)) : "";
  const GstPtr<gchar> text(gst_value_serialize(value));
  return G_VALUE_HOLDS_ENUM(value) ? format_code(text.get()) : text.get();
}

template <class Spec>
std::string format_range(const Spec* spec) {
  return concat(std::setprecision(10), static_cast<double>(spec->minimum), " to ",
                static_cast<double>(spec->maximum));
}

void print_property(GParamSpec* spec) {
  const char* description = g_param_spec_get_blurb(spec);
  std::string values_text;
  if (G_IS_PARAM_SPEC_INT(spec)) values_text = format_range(G_PARAM_SPEC_INT(spec));
  if (G_IS_PARAM_SPEC_INT64(spec)) values_text = format_range(G_PARAM_SPEC_INT64(spec));
  if (G_IS_PARAM_SPEC_DOUBLE(spec)) values_text = format_range(G_PARAM_SPEC_DOUBLE(spec));
  if (G_IS_PARAM_SPEC_ENUM(spec))
    for (const GEnumValue* enum_value = G_PARAM_SPEC_ENUM(spec)->enum_class->values; enum_value->value_nick;
         ++enum_value)
      append_item(values_text, format_code(enum_value->value_nick));
  std::cout << "| " << format_code(spec->name) << " | " << format_default(spec) << " | " << values_text
            << " | " << (spec->flags & GST_PARAM_MUTABLE_PLAYING ? "yes" : "") << " | " << description
            << " |\n";
}

void print_element(const std::string& name, GstElementClass* element_class) {
  std::cout << "\n## " << name << "\n\n"
            << gst_element_class_get_metadata(element_class, GST_ELEMENT_METADATA_DESCRIPTION) << ".\n\n"
            << "| Property | Default | Values | Live | Meaning |\n|---|---|---|---|---|\n";
  guint property_count = 0;
  GParamSpec** specs = g_object_class_list_properties(G_OBJECT_CLASS(element_class), &property_count);
  std::map<std::string, GParamSpec*> declared_specs;
  for (guint i = 0; i < property_count; ++i)
    if (specs[i]->owner_type == G_TYPE_FROM_CLASS(element_class)) declared_specs[specs[i]->name] = specs[i];
  g_free(static_cast<void*>(specs));
  for (const auto& entry : declared_specs) print_property(entry.second);
}

void print_page() {
  std::map<std::string, GstPtr<GstElement>> elements;
  GList* features = gst_registry_get_feature_list_by_plugin(gst_registry_get(), "sono");
  for (GList* node = features; node; node = node->next)
    if (GST_IS_ELEMENT_FACTORY(node->data))
      elements[GST_OBJECT_NAME(node->data)].reset(GST_ELEMENT(
          gst_object_ref_sink(gst_element_factory_create(GST_ELEMENT_FACTORY(node->data), nullptr))));
  gst_plugin_feature_list_free(features);
  std::cout << kPageHeader << "\n| Element | Takes | Gives |\n|---|---|---|\n";
  for (const auto& [name, element] : elements)
    std::cout << "| [" << format_code(name) << "](#" << name << ") | "
              << format_pad_kinds(GST_ELEMENT_GET_CLASS(element.get()), "sink") << " | "
              << format_pad_kinds(GST_ELEMENT_GET_CLASS(element.get()), "src") << " |\n";
  for (const auto& [name, element] : elements) print_element(name, GST_ELEMENT_GET_CLASS(element.get()));
}

}  // namespace
}  // namespace sono

int main() {
  gst_init(nullptr, nullptr);
  sono::print_page();
}
