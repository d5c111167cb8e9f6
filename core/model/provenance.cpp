#include "core/model/provenance.hpp"

namespace sono {
namespace {

void append_item(Provenance::Fields::mapped_type& list, const std::string& item) {
  const auto* items = std::get_if<std::string>(&list);
  list = items ? *items + "; " + item : item;
}

}  // namespace

Provenance::Fields Provenance::merge() const {
  Fields fields = upstream;
  for (const auto& [key, value] : added) {
    if (key == kClutterFilters || key == kChangedSettings) {
      append_item(fields[key], std::get<std::string>(value));
    } else {
      fields[key] = value;
    }
  }
  return fields;
}

void Provenance::append(const char* key, const std::string& item) { append_item(added[key], item); }

}  // namespace sono
