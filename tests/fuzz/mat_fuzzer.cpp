// libFuzzer target for the array locator of MAT v6 and v7 files. An input is one byte of options, a line with
// a path, then the elements of a file. It may be rejected with a sono::Error; anything else is a finding.
#include <libdeflate.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "core/io/readers/mat_samples.hpp"

namespace sono {
namespace {

enum Option : uint8_t { kBigEndian = 1, kCompress = 2 };

void run_ignoring_errors(const auto& action) {
  try {
    action();
  } catch (const Error&) {
    return;
  }
}

// Mutations of compressed bytes rarely pass the checksum, so the target can compress the variable itself.
std::string compress_variable(const std::string& variable) {
  static libdeflate_compressor* const compressor = libdeflate_alloc_compressor(0);
  std::string element(8 + libdeflate_zlib_compress_bound(compressor, variable.size()), 0);
  const size_t byte_count =
      libdeflate_zlib_compress(compressor, variable.data(), variable.size(), &element[8], element.size() - 8);
  const uint32_t tag[] = {15, static_cast<uint32_t>(byte_count)};
  std::memcpy(element.data(), tag, sizeof tag);
  element.resize(8 + byte_count);
  return element;
}

void read_array(const StoredArray& array) {
  constexpr int64_t kMaxValueCount = 1 << 16;
  const int64_t value_count = std::ranges::fold_left(array.get_shape(), int64_t{1}, std::multiplies{});
  if (value_count > kMaxValueCount) return;
  std::vector<float> values(value_count * (array.is_complex() ? 2 : 1));
  array.read(make_full_box(array.get_shape()), array.get_narrowest_type(), values.data());
}

void read_settings(const MatStruct& fields, const MatValue& value) {
  for (const std::string& name : value.get_field_names())
    run_ignoring_errors(
        [&] { fields.get_entry(static_cast<double>(fields.get_entry_count())).get_text(name.c_str()); });
}

void read_file(MatFile& file, const std::string& path) {
  run_ignoring_errors([&] { read_array(open_mat_samples(file, path)); });
  for (const MatVariable& variable : file.get_variables()) {
    run_ignoring_errors([&] { read_array(file.open_variable(variable, 1)); });
    run_ignoring_errors([&] {
      if (const auto fields = file.find_struct(variable.name))
        if (const auto value = file.find_value(variable.name)) read_settings(*fields, *value);
    });
  }
  for (const MatVariable& array : file.list_arrays())
    run_ignoring_errors([&] { read_array(file.open_array(array.name)); });
}

void fuzz_mat(std::string_view input) {
  constexpr size_t kHeaderBytes = 128;
  const size_t line_end = input.find('\n', 1);
  if (line_end == std::string_view::npos) return;
  const std::string elements(input.substr(line_end + 1));
  const std::string content =
      std::string(kHeaderBytes, ' ') + (input[0] & kCompress ? compress_variable(elements) : elements);
  static const int descriptor = memfd_create("fuzz", 0);
  if (ftruncate(descriptor, 0) != 0 ||
      pwrite(descriptor, content.data(), content.size(), 0) != std::ssize(content))
    std::abort();
  run_ignoring_errors([&] {
    const auto file = open_mat_v7(concat("/proc/self/fd/", descriptor), (input[0] & kBigEndian) != 0);
    read_file(*file, std::string(input.substr(1, line_end - 1)));
  });
}

}  // namespace
}  // namespace sono

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  sono::fuzz_mat({reinterpret_cast<const char*>(data), size});
  return 0;
}
