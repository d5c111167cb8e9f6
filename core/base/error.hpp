// The library's only exception type. Its message is shown to users, so it states the cause and the remedy.
#pragma once

#include <cstddef>
#include <sstream>
#include <stdexcept>
#include <string>

namespace sono {

// Selects the domain and code of the error message on the GStreamer bus.
enum class Fault { settings, format, not_found, read, write, memory, device };

class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& message) : std::runtime_error(message), fault_(fault) {}
  Fault get_fault() const { return fault_; }

 private:
  Fault fault_;
};

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] void fail(Fault fault, const Parts&... parts) {
  throw Error(fault, concat(parts...));
}

// Returns, for example, "2147483648 bytes (2 GiB)".
inline std::string format_bytes(size_t bytes) {
  return concat(bytes, " bytes (", static_cast<double>(bytes) / (1 << 30), " GiB)");
}

}  // namespace sono
