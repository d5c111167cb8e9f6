// Strict parsing of user-written JSON: every error message contains the path of the invalid field.
// nlohmann/json is slow to compile, so include this header from source files only.
#pragma once

#include <initializer_list>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/math.hpp"

namespace sono {

using Json = nlohmann::json;

// Accepts a byte-order mark and comments. `document_name` identifies the document in error messages.
Json parse_json(std::string_view text, const std::string& document_name);

inline Json to_json(Vec3 v) { return {v.x, v.y, v.z}; }

// A value and its path from the root of the document.
class JsonField {
 public:
  using Names = std::initializer_list<std::string_view>;

  JsonField(const Json& value, std::string path) : value_(&value), path_(std::move(path)) {}

  const Json& get_json() const { return *value_; }
  bool has_key(const char* key) const { return value_->contains(key) && !value_->at(key).is_null(); }
  JsonField operator[](const char* key) const;

  // Throws unless the value is an object whose keys are all in `keys`.
  void check_keys(Names keys) const;

  double get_number() const;
  double get_number(const char* key, double fallback) const {
    return has_key(key) ? (*this)[key].get_number() : fallback;
  }
  int64_t get_integer(int64_t low, int64_t high) const;
  Vec3 get_vector3() const;
  size_t get_choice(Names names) const;  // returns the index of the string value in `names`
  // Returns the items of an array. A scalar is treated as an array of one item, because MATLAB's jsonencode
  // writes such arrays as scalars.
  std::vector<JsonField> get_items() const;

  [[noreturn]] void throw_invalid(const std::string& message) const;

 private:
  const Json* value_;
  std::string path_;
};

}  // namespace sono
