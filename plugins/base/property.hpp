// Property tables. An element's settings are one plain struct, held in a std::any, and each row of its
// table binds a GObject property to a member. The struct's initialisers are the defaults.
#pragma once

#include <any>
#include <vector>

#include "plugins/base/glib.hpp"

namespace sono {

struct Property {
  const char* name;
  const char* blurb;
  GType type;
  std::function<void(std::any&, const GValue*)> set;  // empty for a read-only property
  std::function<void(const std::any&, GValue*)> get;
  // The GParamSpec states this range. It is enforced when the settings are used, as an error on the bus.
  double min = -G_MAXDOUBLE, max = G_MAXDOUBLE;
  bool is_live = true;  // a change applies while playing; otherwise at the next start

  // All arguments hold the settings struct of this property's table.
  bool has_equal_value(const std::any& first, const std::any& second) const;
  void copy_value(const std::any& source, std::any& destination) const;

  Property&& set_mutable_ready() && {
    is_live = false;
    return std::move(*this);
  }
};

// An owning GValue, read from one property of a settings struct.
struct PropertyValue : GValue {
  PropertyValue(const Property& row, const std::any& settings);
  ~PropertyValue() { g_value_unset(this); }
  PropertyValue(const PropertyValue&) = delete;
  PropertyValue& operator=(const PropertyValue&) = delete;

  // Unlike gst_value_compare(), this treats NaN as different from every number.
  bool is_equal(const GValue* other) const;
};

namespace detail {

// Converts between a C++ value and a GValue of any numeric, boolean or enum type.
double get_number(const GValue* value);
void set_number(GValue* value, double number);
GType register_enum(const std::string& type_name, const std::vector<const char*>& nicks);

template <class S, class T>
Property make_scalar(const char* name, T S::* member, GType type, const char* blurb) {
  using Number = std::conditional_t<std::is_enum_v<T>, int, T>;
  return {name, blurb, type,
          [member](std::any& settings, const GValue* value) {
            std::any_cast<S&>(settings).*member = static_cast<T>(static_cast<Number>(get_number(value)));
          },
          [member](const std::any& settings, GValue* value) {
            set_number(value,
                       static_cast<double>(static_cast<Number>(std::any_cast<const S&>(settings).*member)));
          }};
}

}  // namespace detail

template <class S, class T>
Property number(const char* name, T S::* member, double min, double max, const char* blurb) {
  const GType type = std::is_same_v<T, int>  ? G_TYPE_INT
                     : std::is_integral_v<T> ? G_TYPE_INT64
                                             : G_TYPE_DOUBLE;
  Property property = detail::make_scalar(name, member, type, blurb);
  property.min = min;
  property.max = max;
  return property;
}

template <class S>
Property flag(const char* name, bool S::* member, const char* blurb) {
  return detail::make_scalar(name, member, G_TYPE_BOOLEAN, blurb);
}

// `nicks` are the names of the enum's values, in order. The GType is named "GstSono" + `type_name`.
template <class S, class Enum>
Property choice(const char* name, Enum S::* member, const char* type_name,
                const std::vector<const char*>& nicks, const char* blurb) {
  return detail::make_scalar(name, member, detail::register_enum(type_name, nicks), blurb);
}

// A null property value corresponds to an empty `member`.
template <class S>
Property text(const char* name, std::string S::* member, const char* blurb) {
  return {name, blurb, G_TYPE_STRING,
          [member](std::any& settings, const GValue* value) {
            const char* string = g_value_get_string(value);
            std::any_cast<S&>(settings).*member = string ? string : "";
          },
          [member](const std::any& settings, GValue* value) {
            const std::string& string = std::any_cast<const S&>(settings).*member;
            g_value_set_string(value, string.empty() ? nullptr : string.c_str());
          }};
}

// The default value of a settings struct, and the properties bound to its members.
struct PropertyTable {
  std::any defaults;
  std::vector<Property> rows;

  GParamSpec* make_param_spec(const Property& row) const;
  void check_ranges(const std::any& settings) const;
};

}  // namespace sono
