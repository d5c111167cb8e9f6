#include "core/io/arrays/stored_array.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <limits>
#include <ranges>
#include <span>
#include <utility>

#include "core/base/error.hpp"
#include "core/base/parallel.hpp"
#include "core/base/unique_fd.hpp"
#include "core/io/arrays/boxes.hpp"

namespace sono {
namespace {

static_assert(std::endian::native == std::endian::little);

class FileByteSource final : public ByteSource {
 public:
  explicit FileByteSource(const std::string& location) : fd_(open(location.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (!fd_) fail(Fault::read, std::generic_category().message(errno), "; check the file's permissions");
    file_bytes_ = lseek(fd_.get(), 0, SEEK_END);
  }

  int64_t size() const override { return file_bytes_; }
  void read(int64_t offset, int64_t byte_count, void* output) override {
    for (int64_t position = 0; position < byte_count;) {
      const ssize_t result =
          pread(fd_.get(), static_cast<char*>(output) + position, byte_count - position, offset + position);
      if (result < 0 && errno == EINTR) continue;
      if (result < 0) fail(Fault::read, std::generic_category().message(errno), "; check the disk");
      if (result == 0)
        fail(Fault::read, "the file is truncated before byte ", offset + byte_count,
             "; copy or save it again");
      position += result;
    }
  }

 private:
  UniqueFd fd_;
  int64_t file_bytes_ = 0;
};

void swap_bytes(char* values, int64_t value_count, size_t value_bytes) {
  for (int64_t i = 0; i < value_count; ++i)
    std::reverse(values + i * value_bytes, values + (i + 1) * value_bytes);
}

class FlatStore final : public Store {
 public:
  FlatStore(std::shared_ptr<ByteSource> source, const FlatLayout& layout)
      : Store(layout),
        source_(std::move(source)),
        offset_(layout.offset),
        is_big_endian_(layout.is_big_endian) {
    is_thread_safe = true;
    auto required_bytes = static_cast<double>(get_element_size(scalar) * part_count);
    for (const int64_t extent : shape) required_bytes *= extent < 0 ? INFINITY : static_cast<double>(extent);
    const int64_t available_bytes = source_->size() - offset_;
    if (offset_ < 0 || !(required_bytes <= static_cast<double>(available_bytes)))
      fail(Fault::read, "the file is damaged or truncated: a ", format_shape(shape), " array needs ",
           required_bytes, " bytes, but ", std::max<int64_t>(0, available_bytes),
           " remain; copy or save it again");
  }

  int64_t prepare(const Box& request, size_t axis, int64_t /*first_index*/) override {
    source_->read(offset_, 0, nullptr);  // decompresses now, so that reader threads do not block on it
    return request[axis].get_end();
  }

  void read(const Box& box, void* destination) override {
    // The axes from run_axis to the last form one contiguous run of bytes.
    size_t run_axis = box.empty() ? 0 : box.size() - 1;
    while (run_axis > 0 && box[run_axis].count == shape[run_axis]) --run_axis;
    const auto scalar_bytes = static_cast<int64_t>(get_element_size(scalar));
    const int64_t run_length = count_values(box, run_axis), run_count = count_values(box) / run_length;
    const int64_t run_bytes = run_length * scalar_bytes * part_count;
    char* const output = static_cast<char*>(destination);
    for (int64_t index = 0; index < run_count; ++index) {
      int64_t value_index = 0, stride = 1, remainder = index;
      for (size_t axis = box.size(); axis-- > 0; stride *= shape[axis]) {
        value_index += (box[axis].first + (axis < run_axis ? remainder % box[axis].count : 0)) * stride;
        if (axis < run_axis) remainder /= box[axis].count;
      }
      source_->read(offset_ + value_index * scalar_bytes * part_count, run_bytes, output + index * run_bytes);
    }
    if (is_big_endian_) swap_bytes(output, run_count * run_length * part_count, scalar_bytes);
  }

 private:
  std::shared_ptr<ByteSource> source_;
  int64_t offset_;
  bool is_big_endian_;
};

struct ReadRegion {
  Box box;
  int64_t position = 0;  // index of its first value in the output
};

// Splits `region` at multiples of `chunk_shape` into consecutive, cache-sized regions, appended to `regions`.
void split_region(const ReadRegion& region, const Shape& chunk_shape, std::vector<ReadRegion>& regions) {
  constexpr int64_t kRegionValueCount = 1 << 16;
  const size_t axis =
      std::ranges::find_if(region.box, [](Range range) { return range.count > 1; }) - region.box.begin();
  if (axis == region.box.size()) return regions.push_back(region);
  const auto [first_index, index_count] = region.box[axis];
  const int64_t inner_count = count_values(region.box, axis + 1);
  const int64_t step =
      round_up(ceil_div(kRegionValueCount, inner_count), chunk_shape.empty() ? 1 : chunk_shape[axis]);
  if (index_count <= step) return regions.push_back(region);
  for (int64_t begin = first_index, end = 0; begin < first_index + index_count; begin = end) {
    end = std::min(first_index + index_count, (begin / step + 1) * step);
    ReadRegion subregion{region.box, region.position + (begin - first_index) * inner_count};
    subregion.box[axis] = {begin, end - begin};
    split_region(subregion, chunk_shape, regions);
  }
}

template <int kStride, class Output>
void convert_values(const void* source, Scalar scalar, int64_t value_count, Output offset,
                    Output* destination) {
  const auto convert_from = [&]<class Input>(Input) {
    const auto* values = static_cast<const Input*>(source);
    for (int64_t i = 0; i < value_count; ++i)
      destination[i * kStride] = static_cast<Output>(static_cast<Output>(values[i]) - offset);
  };
  switch (scalar) {
    case Scalar::int8: return convert_from(int8_t{});
    case Scalar::uint8: return convert_from(uint8_t{});
    case Scalar::int16: return convert_from(int16_t{});
    case Scalar::uint16: return convert_from(uint16_t{});
    case Scalar::int32: return convert_from(int32_t{});
    case Scalar::uint32: return convert_from(uint32_t{});
    case Scalar::int64: return convert_from(int64_t{});
    case Scalar::uint64: return convert_from(uint64_t{});
    case Scalar::float32: return convert_from(float{});
    case Scalar::float64: return convert_from(double{});
  }
}

int is_non_finite(float value) { return !(std::abs(value) <= std::numeric_limits<float>::max()); }

bool are_all_finite(const float* values, int64_t value_count) {
  int has_non_finite = 0;
  for (int64_t i = 0; i < value_count; ++i) has_non_finite |= is_non_finite(values[i]);
  return has_non_finite == 0;
}

// Returns whether all values are finite, which is checked in the same pass.
bool interleave_parts(const float* real, const float* imaginary, int64_t value_count,
                      float* __restrict output) {
  int has_non_finite = 0;
  for (int64_t i = 0; i < value_count; ++i) {
    output[2 * i] = real[i];
    output[2 * i + 1] = imaginary[i];
    has_non_finite |= is_non_finite(real[i]) | is_non_finite(imaginary[i]);
  }
  return has_non_finite == 0;
}

// Returns whether all values are finite.
template <class Output>
bool read_region(const StoredArray& array, const ReadRegion& region, double value_offset, void* output,
                 std::vector<char>& scratch) {
  constexpr bool kIsFloat = std::is_same_v<Output, float>;
  const auto offset = static_cast<Output>(value_offset);
  const int part_count = array.is_complex() ? 2 : 1;
  const int64_t value_count = count_values(region.box);
  Output* const destination = static_cast<Output*>(output) + region.position * part_count;
  const auto read_part = [&](Store& store, size_t byte_offset = 0) {
    const size_t part_bytes = value_count * store.part_count * get_element_size(store.scalar);
    scratch.resize(std::max(scratch.size(), byte_offset + part_bytes));
    store.read(region.box, scratch.data() + byte_offset);
    return scratch.data() + byte_offset;
  };
  if constexpr (kIsFloat)
    if (array.imaginary && array.real->scalar == Scalar::float32 &&
        array.imaginary->scalar == Scalar::float32 && offset == 0) {
      const auto* imaginary =
          reinterpret_cast<float*>(read_part(*array.imaginary, value_count * sizeof(float)));
      const auto* real = reinterpret_cast<float*>(read_part(*array.real));
      return interleave_parts(real, imaginary, value_count, destination);
    }
  if (array.imaginary) {
    convert_values<2>(read_part(*array.real), array.real->scalar, value_count, offset, destination);
    convert_values<2>(read_part(*array.imaginary), array.imaginary->scalar, value_count, offset,
                      destination + 1);
  } else if (array.real->scalar == (kIsFloat ? Scalar::float32 : Scalar::int16) && offset == 0) {
    array.real->read(region.box, destination);
  } else {
    convert_values<1>(read_part(*array.real), array.real->scalar, value_count * part_count, offset,
                      destination);
  }
  if constexpr (kIsFloat) return are_all_finite(destination, value_count * part_count);
  return true;
}

void rescale_region(const StoredArray& array, const ReadRegion& region, float* output) {
  const int64_t part_count = array.is_complex() ? 2 : 1;
  for (float& value : std::span(output + region.position * part_count, count_values(region.box) * part_count))
    value = static_cast<float>(value * array.scale + array.intercept);
}

void read_in_parallel(const StoredArray& array, const ReadRegion& region, DataType type, void* output,
                      double offset) {
  const bool is_integer = type == DataType::int16 || type == DataType::complex_int16;
  const auto read_typed_region = is_integer ? read_region<int16_t> : read_region<float>;
  std::vector<ReadRegion> regions;
  split_region(region, array.real->chunk_shape, regions);
  // Threads claim regions from a shared counter, so disk access remains nearly sequential.
  std::atomic<size_t> next_index = 0;
  const auto read_regions = [&](int64_t /*begin*/, int64_t /*end*/) {
    std::vector<char> scratch;
    for (size_t i = next_index++; i < regions.size(); i = next_index++) {
      const bool is_finite = read_typed_region(array, regions[i], offset, output, scratch);
      if (!is_integer && (array.scale != 1 || array.intercept != 0))
        rescale_region(array, regions[i], static_cast<float*>(output));
      if (!is_finite && !array.allows_non_finite)
        fail(Fault::format, array.name, " contains NaN or infinity; replace such values with 0");
    }
  };
  constexpr int64_t kMaxThreadCount = 8;
  const bool is_concurrent =
      array.real->can_read_concurrently() && (!array.imaginary || array.imaginary->can_read_concurrently());
  parallel_for(is_concurrent ? std::min(kMaxThreadCount, std::ssize(regions)) : 1, 1, read_regions);
}

}  // namespace

size_t get_element_size(Scalar scalar) {
  return std::array<size_t, 10>{1, 1, 2, 2, 4, 4, 8, 8, 4, 8}.at(std::to_underlying(scalar));
}

std::vector<double> decode_numbers(std::string bytes, Scalar scalar, bool is_big_endian) {
  const size_t value_bytes = get_element_size(scalar);
  std::vector<double> numbers(bytes.size() / value_bytes);
  if (is_big_endian) swap_bytes(bytes.data(), std::ssize(numbers), value_bytes);
  convert_values<1>(bytes.data(), scalar, std::ssize(numbers), 0.0, numbers.data());
  return numbers;
}

std::string format_shape(const Shape& shape) {
  std::string text;
  for (const int64_t extent : shape) text += concat(text.empty() ? "" : " x ", extent);
  return text.empty() ? "1" : text;
}

double multiply_sizes(const Shape& shape) {
  return std::ranges::contains(shape, 0) ? 0 : std::ranges::fold_left(shape, 1.0, std::multiplies<double>{});
}

Box make_full_box(const Shape& shape) {
  return {std::from_range, std::views::transform(shape, [](int64_t extent) { return Range{0, extent}; })};
}

std::shared_ptr<ByteSource> open_byte_source(const std::string& location) {
  return std::make_shared<FileByteSource>(location);
}

std::shared_ptr<Store> make_flat_store(std::shared_ptr<ByteSource> source, const FlatLayout& layout) {
  return std::make_shared<FlatStore>(std::move(source), layout);
}

DataType StoredArray::get_narrowest_type() const {
  if (scalar <= Scalar::int16) return is_complex() ? DataType::complex_int16 : DataType::int16;
  return is_complex() ? DataType::complex64 : DataType::float32;
}

void StoredArray::prefetch() const {
  if (get_shape().empty()) return;
  real->prepare(make_full_box(get_shape()), 0, 0);
  if (imaginary) imaginary->prepare(make_full_box(get_shape()), 0, 0);
}

void StoredArray::read(const Box& box, DataType type, void* destination, double offset) const {
  if (box.empty()) return read_in_parallel(*this, {box}, type, destination, offset);
  // Subranges of the first axis with a count above 1 are contiguous in the output.
  size_t axis = 0;
  while (axis + 1 < box.size() && box[axis].count == 1) ++axis;
  for (int64_t first_index = box[axis].first, end = 0; first_index < box[axis].get_end(); first_index = end) {
    end = real->prepare(box, axis, first_index);
    if (imaginary) end = std::min(end, imaginary->prepare(box, axis, first_index));
    ReadRegion region{box, (first_index - box[axis].first) * count_values(box, axis + 1)};
    region.box[axis] = {first_index, end - first_index};
    read_in_parallel(*this, region, type, destination, offset);
  }
}

}  // namespace sono
