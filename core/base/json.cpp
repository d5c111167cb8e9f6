#include "core/base/json.hpp"

#include <algorithm>
#include <set>

#include "core/base/error.hpp"
#include "core/base/text.hpp"

namespace sono {

Json parse_json(std::string_view text, const std::string& document_name) {
  constexpr int kMaxDepth = 32;                 // limits the recursion when a value is copied or printed
  std::vector<std::set<std::string>> key_sets;  // one set for each open object
  const auto check_event = [&](int depth, Json::parse_event_t event, Json& value) {
    if (depth > kMaxDepth)
      fail(Fault::format, document_name, " is nested more than ", kMaxDepth, " levels deep");
    if (event == Json::parse_event_t::object_start) key_sets.emplace_back();
    if (event == Json::parse_event_t::object_end) key_sets.pop_back();
    if (event == Json::parse_event_t::key && !key_sets.back().insert(value.get<std::string>()).second)
      fail(Fault::format, document_name, " contains the key ", value.dump(), " twice; remove one");
    return true;
  };
  try {
    return Json::parse(text, check_event, true, true);
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    fail(Fault::format, document_name, " is not valid JSON in UTF-8: ", reason.substr(reason.find(']') + 2));
  }
}

void JsonField::throw_invalid(const std::string& message) const { fail(Fault::format, path_, " ", message); }

JsonField JsonField::operator[](const char* key) const {
  if (!has_key(key)) fail(Fault::format, path_, ".", key, " is missing; add it");
  return {value_->at(key), path_ + "." + key};
}

void JsonField::check_keys(Names keys) const {
  if (!value_->is_object()) throw_invalid("must be an object with keys from: " + join_text(keys));
  for (const auto& item : value_->items())
    if (!std::ranges::contains(keys, item.key()))
      throw_invalid(concat("has an unknown key \"", item.key(), "\"; valid keys: ", join_text(keys)));
}

double JsonField::get_number() const {
  if (!value_->is_number()) throw_invalid(concat("must be a number, not ", value_->type_name()));
  return value_->get<double>();
}

int64_t JsonField::get_integer(int64_t low, int64_t high) const {
  const double value = get_number();
  if (value != std::floor(value) || value < static_cast<double>(low) || value > static_cast<double>(high))
    throw_invalid(concat("must be an integer from ", low, " to ", high, ", not ", value));
  return static_cast<int64_t>(value);
}

Vec3 JsonField::get_vector3() const {
  const auto components = get_items();
  if (components.size() != 3) throw_invalid("must be [x, y, z]");
  return {components[0].get_number(), components[1].get_number(), components[2].get_number()};
}

size_t JsonField::get_choice(Names names) const {
  const auto* it = value_->is_string() ? std::ranges::find(names, value_->get<std::string>()) : names.end();
  if (it == names.end()) throw_invalid("must be one of: " + join_text(names));
  return it - names.begin();
}

std::vector<JsonField> JsonField::get_items() const {
  if (!value_->is_array()) return {*this};
  std::vector<JsonField> items;
  for (const Json& item : *value_) items.emplace_back(item, path_ + "[" + std::to_string(items.size()) + "]");
  return items;
}

}  // namespace sono
