// Settings of a test run that come from environment variables.
#pragma once

#include <glib.h>

#include <string>

namespace sono::test {

inline int get_environment_int(const char* name, int default_value) {
  const char* text = g_getenv(name);
  return text ? std::stoi(text) : default_value;
}

}  // namespace sono::test
