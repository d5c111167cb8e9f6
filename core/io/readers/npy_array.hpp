// Loads the .npy file that a property names into host memory.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace sono {

struct NpyArray {
  std::vector<int64_t> shape;
  bool is_complex = false;
  std::vector<float> values;  // row-major and finite; a complex value is two floats

  std::string to_string() const;  // "real values of shape (2, 3)"
};

std::string format_tuple(const std::vector<int64_t>& shape);

// `property_name` is used in error messages. If the array has more than `max_value_count` values, the result
// has its `shape` but empty `values`.
NpyArray load_npy_array(const std::string& path, const char* property_name, int64_t max_value_count);

}  // namespace sono
