#include "core/io/readers/npy_array.hpp"

#include <algorithm>
#include <filesystem>
#include <format>
#include <ranges>

#include "core/io/arrays/npy.hpp"
#include "core/io/readers/recording.hpp"

namespace sono {
namespace {

// Reorders column-major `values` to row-major order.
std::vector<float> to_row_major(const std::vector<float>& values, const Shape& shape, int64_t part_count) {
  std::vector<float> output;
  for (int64_t index = 0; index < std::ssize(values) / part_count; ++index) {
    int64_t source_index = 0, remainder = index;
    for (const int64_t axis_size : std::views::reverse(shape)) {
      source_index = source_index * axis_size + remainder % axis_size;
      remainder /= axis_size;
    }
    output.append_range(std::span(values).subspan(source_index * part_count, part_count));
  }
  return output;
}

}  // namespace

std::string format_tuple(const std::vector<int64_t>& shape) { return std::format("({:n})", shape); }

std::string NpyArray::to_string() const {
  return concat(is_complex ? "complex" : "real", " values of shape ", format_tuple(shape));
}

NpyArray load_npy_array(const std::string& path, const char* property_name, int64_t max_value_count) try {
  if (std::error_code error; !std::filesystem::is_regular_file(path, error))
    fail(Fault::not_found, "no such file; check the path");
  if (!read_head(path).starts_with("\x93NUMPY"))
    fail(Fault::format, "not an .npy file; save it with numpy.save");
  const StoredArray array = open_npy_array(path);
  NpyArray result{array.get_shape(), array.is_complex()};
  if (array.is_column_major) std::ranges::reverse(result.shape);
  const int64_t part_count = result.is_complex ? 2 : 1;
  const int64_t value_count = std::ranges::fold_left(result.shape, int64_t{1}, std::multiplies{});
  if (value_count == 0) fail(Fault::format, "the array is empty; save it again");
  if (value_count > max_value_count) return result;
  result.values.resize(value_count * part_count);
  array.read(make_full_box(array.get_shape()), result.is_complex ? DataType::complex64 : DataType::float32,
             result.values.data());
  if (array.is_column_major) result.values = to_row_major(result.values, result.shape, part_count);
  return result;
} catch (const Error& error) {
  fail(error.get_fault(), property_name, "=", path, ": ", error.what());
}

}  // namespace sono
