// Writes the .npy files that properties such as `fir` and `points` name.
#pragma once

#include <fstream>

#include "core/base/error.hpp"
#include "tests/support/devices.hpp"

namespace sono::test {

// `shape` is the text of a Python tuple, without the parentheses.
template <class T>
std::string write_npy(const std::string& name, const std::string& shape, const std::vector<T>& values) {
  std::string header = concat("{'descr': '<", sizeof(T) == 16 ? "c" : "f", sizeof(T),
                              "', 'fortran_order': False, 'shape': (", shape, "), }");
  header.resize(117, ' ');
  const auto path = make_temp_directory() / (name + ".npy");
  std::ofstream file(path, std::ios::binary);
  file << std::string_view("\x93NUMPY\1\0\x76\0", 10) << header << '\n';
  file.write(reinterpret_cast<const char*>(values.data()), std::ssize(values) * sizeof(T));
  return path;
}

}  // namespace sono::test
