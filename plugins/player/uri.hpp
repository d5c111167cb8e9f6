// sono://PATH?NAME=VALUE&NAME=VALUE
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace sono {

struct Uri {
  struct Parameter {
    std::string name, value;
  };

  Uri() = default;
  // The path extends to the first "?", so sono://scan.mat is a relative path.
  explicit Uri(std::string_view text);

  // Removes all parameters named `name`. Returns the last one's value, or `default_value` if there is none.
  std::string take_parameter(std::string_view name, std::string default_value);

  std::string path;
  std::vector<Parameter> parameters;
};

}  // namespace sono
