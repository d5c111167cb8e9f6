// Warnings and reports, which become messages on the bus.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace sono {

using Report = std::map<std::string, std::variant<int64_t, double, std::string, std::vector<double>>>;

// Posts to the element's bus. The Reporter of a Consumer is thread-safe.
class Reporter {
 public:
  virtual ~Reporter() = default;
  virtual void warn(const std::string& message) = 0;
  virtual void report(const std::string& name, const Report& fields) = 0;  // becomes an element message
};

}  // namespace sono
