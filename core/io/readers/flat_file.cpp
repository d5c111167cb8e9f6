// Reads raw binary files: one flat array, whose layout is "data" in the acquisition file.
#include <algorithm>
#include <format>

#include "core/io/readers/readers.hpp"

namespace sono {

RecordingPtr open_raw(const std::string& location, const RecordingOverrides& overrides) {
  const auto file = open_byte_source(location);
  FlatLayout layout = overrides.raw_layout.value_or(FlatLayout{});
  auto block_bytes = static_cast<double>(get_element_size(layout.scalar) * layout.part_count);
  for (const int64_t axis_size : layout.shape) block_bytes *= std::abs(static_cast<double>(axis_size));
  const auto bytes = static_cast<double>(file->size() - layout.offset);
  const auto inferred_size = std::ranges::find(layout.shape, -1);
  const bool is_inferred = inferred_size != layout.shape.end();
  // Excess bytes are the only evidence of an incorrect data.shape, which would produce an incorrect image.
  if (is_inferred ? bytes < block_bytes || std::fmod(bytes, block_bytes) != 0 : bytes != block_bytes)
    fail(Fault::format,
         std::format("its {:.0f} bytes of samples do not fit data.shape, {}, which needs {}{:.0f}; check "
                     "type, shape and offset, or remove the partial frame of a truncated file",
                     bytes, format_shape(layout.shape), is_inferred ? "a multiple of " : "", block_bytes));
  if (is_inferred) *inferred_size = static_cast<int64_t>(bytes / block_bytes);
  return make_array_recording({"the array", layout.scalar, make_flat_store(file, layout)}, overrides);
}

}  // namespace sono
