#include "plugins/base/element.hpp"

#include <ranges>

#include "plugins/base/report.hpp"

namespace sono {
namespace {

constexpr guint kRowsPerTable = 256;  // property ID = 1 + table * kRowsPerTable + row

GQuark get_instance_key() {
  static const GQuark key = g_quark_from_static_string("sono-element");
  return key;
}

void init_class(gpointer klass, gpointer data) {
  const auto& type = *static_cast<const ElementType*>(data);
  auto* object_class = G_OBJECT_CLASS(klass);
  object_class->set_property = [](GObject* object, guint id, const GValue* value, GParamSpec*) {
    ElementBase::get_instance(object).set_property((id - 1) / kRowsPerTable, (id - 1) % kRowsPerTable, value);
  };
  object_class->get_property = [](GObject* object, guint id, GValue* value, GParamSpec*) {
    ElementBase::get_instance(object).get_property((id - 1) / kRowsPerTable, (id - 1) % kRowsPerTable, value);
  };
  guint first_id = 1;
  for (const PropertyTable& table : type.tables) {
    for (guint row = 0; row < table.rows.size(); ++row)
      g_object_class_install_property(object_class, first_id + row, table.make_param_spec(table.rows[row]));
    first_id += kRowsPerTable;
  }
  gst_element_class_set_metadata(GST_ELEMENT_CLASS(klass), type.info.title, type.classification,
                                 type.info.description, "The gst-sono authors");
  if (!type.info.input.empty()) add_pad_template(klass, GST_PAD_SINK, make_template_caps(type.info.input));
  if (!type.info.output.empty()) add_pad_template(klass, GST_PAD_SRC, make_template_caps(type.info.output));
  type.init_class(klass);
}

void init_instance(GTypeInstance* instance, gpointer klass) {
  const auto& type =
      *static_cast<const ElementType*>(g_type_get_qdata(G_TYPE_FROM_CLASS(klass), get_instance_key()));
  g_object_set_qdata_full(G_OBJECT(instance), get_instance_key(),
                          type.create(GST_ELEMENT(instance), type).release(), delete_object<ElementBase>);
}

std::string get_context_device(GstElement* element) {
  const GstPtr<GstContext> context(gst_element_get_context(element, kDeviceContext));
  const char* name =
      context ? gst_structure_get_string(gst_context_get_structure(context.get()), "device") : nullptr;
  return name ? name : "";
}

}  // namespace

bool register_element(GstPlugin* plugin, ElementType type) {
  auto* stored_type = new ElementType(std::move(type));  // types are never unregistered
  GTypeQuery parent_query;
  g_type_query(stored_type->parent, &parent_query);
  const GTypeInfo info{.class_size = static_cast<guint16>(parent_query.class_size),
                       .class_init = init_class,
                       .class_data = stored_type,
                       .instance_size = static_cast<guint16>(parent_query.instance_size),
                       .instance_init = init_instance};
  std::string type_name = concat("Gst", stored_type->info.name);  // instance names derive from it: sonodas0
  type_name[3] = g_ascii_toupper(type_name[3]);
  const GType gtype = g_type_register_static(stored_type->parent, type_name.c_str(), &info, GTypeFlags{});
  g_type_set_qdata(gtype, get_instance_key(), stored_type);
  return gst_element_register(plugin, stored_type->info.name, GST_RANK_NONE, gtype);
}

ElementBase::ElementBase(GstElement* element, const ElementType& type)
    : element_(element), type_(type), category_(_gst_debug_category_new(type.info.name, 0, type.info.title)) {
  for (const PropertyTable& table : type.tables) values_.push_back(table.defaults);
}

ElementBase& ElementBase::find_instance(gpointer element) {
  return *static_cast<ElementBase*>(g_object_get_qdata(G_OBJECT(element), get_instance_key()));
}

void ElementBase::set_property(size_t table_index, size_t row_index, const GValue* value) {
  const Property& property = type_.tables[table_index].rows[row_index];
  const std::scoped_lock lock(mutex_);
  if (PropertyValue(property, values_[table_index]).is_equal(value)) return;
  property.set(values_[table_index], value);
  ++revision_;
}

void ElementBase::get_property(size_t table_index, size_t row_index, GValue* value) {
  const std::scoped_lock lock(mutex_);
  type_.tables[table_index].rows[row_index].get(values_[table_index], value);
}

ElementBase::Snapshot ElementBase::take_snapshot() {
  const std::scoped_lock lock(mutex_);
  return {values_, revision_};
}

void ElementBase::check_ranges(const Snapshot& settings) const {
  for (size_t i = 0; i < type_.tables.size(); ++i) type_.tables[i].check_ranges(settings.values[i]);
}

ElementBase::Snapshot ElementBase::get_effective_settings(const Snapshot& initial_settings) {
  Snapshot settings = take_snapshot();
  for (const auto& [index, table] : std::views::enumerate(type_.tables))
    for (const Property& row : table.rows)
      if (row.set && !row.is_live) row.copy_value(initial_settings.values[index], settings.values[index]);
  return settings;
}

bool ElementBase::has_equal_values(const Snapshot& left, const Snapshot& right) const {
  for (const auto& [index, table] : std::views::enumerate(type_.tables))
    for (const Property& row : table.rows)
      if (row.set && !row.has_equal_value(left.values[index], right.values[index])) return false;
  return true;
}

void ElementBase::restore_settings(const Snapshot& previous, const Snapshot& rejected) {
  std::vector<const char*> restored_names;
  {
    const std::scoped_lock lock(mutex_);
    if (revision_ != rejected.revision) return;
    for (const auto& [index, table] : std::views::enumerate(type_.tables)) {
      for (const Property& row : table.rows) {
        if (!row.set || !row.is_live || row.has_equal_value(previous.values[index], values_[index])) continue;
        row.copy_value(previous.values[index], values_[index]);
        restored_names.push_back(row.name);
      }
    }
    revision_ = previous.revision;
  }
  for (const char* name : restored_names) g_object_notify(G_OBJECT(element_), name);
}

Device& ElementBase::choose_device(const std::string& requested_name, const std::string& upstream_name) {
  if (!requested_name.empty() && requested_name != "auto") return get_device(requested_name);
  if (Device* device = find_device(upstream_name)) return *device;  // stored caps may name a missing device
  if (get_context_device(element_).empty())
    gst_element_post_message(element_, gst_message_new_need_context(GST_OBJECT(element_), kDeviceContext));
  if (const std::string name = get_context_device(element_); !name.empty()) return get_device(name);

  std::string warning;
  Device& device = get_default_device(warning);
  if (!warning.empty()) post_warning(element_, warning);
  GstContext* context = gst_context_new(kDeviceContext, TRUE);
  gst_structure_set(gst_context_writable_structure(context), "device", G_TYPE_STRING,
                    device.get_name().c_str(), nullptr);
  gst_element_set_context(element_, context);
  gst_element_post_message(element_, gst_message_new_have_context(GST_OBJECT(element_), context));
  return device;
}

GstPad* ElementBase::add_pad(const char* name) {
  GstPad* pad = gst_pad_new_from_template(gst_element_get_pad_template(get_element(), name), name);
  gst_element_add_pad(get_element(), pad);
  return pad;
}

void ElementBase::post_report(const std::string& name, const Report& fields) {
  GstStructure* structure = to_structure(name, fields).release();
  GST_CAT_INFO_OBJECT(category_, element_, "%" GST_PTR_FORMAT, structure);
  gst_element_post_message(element_, gst_message_new_element(GST_OBJECT(element_), structure));
}

}  // namespace sono
