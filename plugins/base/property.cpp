#include "plugins/base/property.hpp"

#include <algorithm>
#include <format>

#include "core/base/error.hpp"

namespace sono {
namespace detail {

constexpr gint64 kMaxExactInteger = gint64{1} << 53;

double get_number(const GValue* value) {
  switch (G_TYPE_FUNDAMENTAL(G_VALUE_TYPE(value))) {
    case G_TYPE_BOOLEAN: return g_value_get_boolean(value);
    case G_TYPE_ENUM: return g_value_get_enum(value);
    case G_TYPE_INT: return g_value_get_int(value);
    case G_TYPE_INT64:
      return static_cast<double>(std::clamp(g_value_get_int64(value), -kMaxExactInteger, kMaxExactInteger));
    default: return g_value_get_double(value);
  }
}

void set_number(GValue* value, double number) {
  switch (G_TYPE_FUNDAMENTAL(G_VALUE_TYPE(value))) {
    case G_TYPE_BOOLEAN: return g_value_set_boolean(value, number != 0);
    case G_TYPE_ENUM: return g_value_set_enum(value, static_cast<int>(number));
    case G_TYPE_INT: return g_value_set_int(value, static_cast<int>(number));
    case G_TYPE_INT64: return g_value_set_int64(value, static_cast<gint64>(number));
    default: return g_value_set_double(value, number);
  }
}

GType register_enum(const std::string& type_name, const std::vector<const char*>& nicks) {
  const std::string name = "GstSono" + type_name;
  if (const GType type = g_type_from_name(name.c_str())) return type;
  auto* values = g_new0(GEnumValue, nicks.size() + 1);  // never freed: the GType refers to it
  for (size_t i = 0; i < nicks.size(); ++i) values[i] = {static_cast<int>(i), nicks[i], nicks[i]};
  return g_enum_register_static(g_intern_string(name.c_str()), values);
}

}  // namespace detail

namespace {

bool is_number(const Property& row) {
  return row.type == G_TYPE_INT || row.type == G_TYPE_INT64 || row.type == G_TYPE_DOUBLE;
}

// For an out-of-range value, g_object_set() would only log a warning, and gst-launch-1.0 would run with the
// default. This subtype of `parent` accepts every value, so that check_ranges() can report an error.
GType register_spec_type(GType parent) {
  GTypeQuery query;
  g_type_query(parent, &query);
  const auto init_class = [](gpointer klass, gpointer) {
    G_PARAM_SPEC_CLASS(klass)->value_is_valid = [](GParamSpec*, const GValue*) -> gboolean { return TRUE; };
  };
  return g_type_register_static_simple(parent, g_intern_string(concat("GstSono", query.type_name).c_str()),
                                       query.class_size, init_class, query.instance_size, nullptr,
                                       GTypeFlags{});
}

template <class Spec>
GParamSpec* make_number_spec(GType parent, const Property& row, double default_value, GParamFlags flags) {
  using Number = decltype(Spec::minimum);
  static const GType type = register_spec_type(parent);
  auto* spec = static_cast<Spec*>(g_param_spec_internal(type, row.name, row.name, row.blurb, flags));
  using Limits = std::numeric_limits<Number>;
  spec->minimum =
      row.min > static_cast<double>(Limits::lowest()) ? static_cast<Number>(row.min) : Limits::lowest();
  spec->maximum = row.max < static_cast<double>(Limits::max()) ? static_cast<Number>(row.max) : Limits::max();
  spec->default_value = static_cast<Number>(default_value);
  return &spec->parent_instance;
}

}  // namespace

PropertyValue::PropertyValue(const Property& row, const std::any& settings) : GValue{} {
  row.get(settings, g_value_init(this, row.type));
}

bool PropertyValue::is_equal(const GValue* other) const {
  if (G_VALUE_HOLDS_DOUBLE(this)) return g_value_get_double(this) == g_value_get_double(other);
  if (G_VALUE_HOLDS_STRING(this)) return g_strcmp0(g_value_get_string(this), g_value_get_string(other)) == 0;
  return gst_value_compare(this, other) == GST_VALUE_EQUAL;
}

bool Property::has_equal_value(const std::any& first, const std::any& second) const {
  const PropertyValue second_value(*this, second);
  return PropertyValue(*this, first).is_equal(&second_value);
}

void Property::copy_value(const std::any& source, std::any& destination) const {
  const PropertyValue value(*this, source);
  set(destination, &value);
}

GParamSpec* PropertyTable::make_param_spec(const Property& row) const {
  int bits = G_PARAM_READABLE;
  if (row.set) bits |= G_PARAM_WRITABLE | (row.is_live ? GST_PARAM_MUTABLE_PLAYING : GST_PARAM_MUTABLE_READY);
  if (row.set && row.is_live && is_number(row)) bits |= GST_PARAM_CONTROLLABLE;
  const auto flags = static_cast<GParamFlags>(bits);
  const char* name = row.name;
  if (G_TYPE_IS_BOXED(row.type)) return g_param_spec_boxed(name, name, row.blurb, row.type, flags);
  const PropertyValue value(row, defaults);
  if (row.type == G_TYPE_STRING)
    return g_param_spec_string(name, name, row.blurb, g_value_get_string(&value), flags);
  const double initial = detail::get_number(&value);
  if (row.type == G_TYPE_BOOLEAN) return g_param_spec_boolean(name, name, row.blurb, initial != 0, flags);
  if (!is_number(row))
    return g_param_spec_enum(name, name, row.blurb, row.type, static_cast<int>(initial), flags);
  if (row.type == G_TYPE_INT) return make_number_spec<GParamSpecInt>(G_TYPE_PARAM_INT, row, initial, flags);
  if (row.type == G_TYPE_INT64)
    return make_number_spec<GParamSpecInt64>(G_TYPE_PARAM_INT64, row, initial, flags);
  return make_number_spec<GParamSpecDouble>(G_TYPE_PARAM_DOUBLE, row, initial, flags);
}

void PropertyTable::check_ranges(const std::any& settings) const {
  for (const Property& row : rows) {
    if (!is_number(row)) continue;
    const PropertyValue stored_value(row, settings);
    const double value = detail::get_number(&stored_value);
    if (!(value >= row.min && value <= row.max))
      fail(Fault::settings,
           std::format("{}={:g} is out of range; use {:.10g} to {:.10g}", row.name, value, row.min, row.max));
  }
}

}  // namespace sono
