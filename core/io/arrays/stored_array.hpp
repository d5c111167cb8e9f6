// File-backed numeric arrays, read one rectangular region (Box) at a time.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/model/stream.hpp"

namespace sono {

enum class Scalar { int8, uint8, int16, uint16, int32, uint32, int64, uint64, float32, float64 };
size_t get_element_size(Scalar scalar);
std::vector<double> decode_numbers(std::string bytes, Scalar scalar, bool is_big_endian);

using Shape = std::vector<int64_t>;            // row-major
std::string format_shape(const Shape& shape);  // "3 x 128 x 1024"
// The number of values, as a double, so that the shape in a damaged header cannot overflow it.
double multiply_sizes(const Shape& shape);

struct Range {
  int64_t first = 0, count = 1;

  int64_t get_end() const { return first + count; }
  bool operator==(const Range&) const = default;
};
using Box = std::vector<Range>;  // one range for each axis
Box make_full_box(const Shape& shape);

// A random-access byte sequence. read() must be thread-safe.
class ByteSource {
 public:
  virtual ~ByteSource() = default;
  virtual int64_t size() const = 0;
  virtual void read(int64_t offset, int64_t byte_count, void* destination) = 0;
};
std::shared_ptr<ByteSource> open_byte_source(const std::string& location);

// A contiguous row-major array that starts at byte `offset`.
struct FlatLayout {
  Scalar scalar = Scalar::float32;
  int part_count = 1;
  Shape shape;
  int64_t offset = 0;
  bool is_big_endian = false;
};

// The storage of one array, or of the real or imaginary part of a complex array.
class Store {
 public:
  explicit Store(const FlatLayout& layout)
      : scalar(layout.scalar), part_count(layout.part_count), shape(layout.shape) {}
  virtual ~Store() = default;
  // Makes the part of `request` from index `first_index` along `axis` readable, and returns the index at
  // which the readable part ends. May update `scalar`.
  virtual int64_t prepare(const Box& request, size_t axis, int64_t /*first_index*/) {
    return request[axis].get_end();
  }
  // Whether threads may read concurrently within what prepare() last made readable.
  virtual bool can_read_concurrently() const { return is_thread_safe; }
  // Writes `box` to `destination` in row-major order, as `scalar` in native byte order.
  virtual void read(const Box& box, void* destination) = 0;

  Scalar scalar;
  int part_count;  // 2 when real and imaginary parts alternate
  Shape shape;
  Shape chunk_shape;            // the unit of decoding; empty if the array is not chunked
  bool is_thread_safe = false;  // whether threads may call prepare() and read() concurrently
};

// Throws if `layout` extends past the end of `source`.
std::shared_ptr<Store> make_flat_store(std::shared_ptr<ByteSource> source, const FlatLayout& layout);

struct StoredArray {
  std::string name;
  Scalar scalar = Scalar::float32;  // the declared type; a store may use a narrower one
  std::shared_ptr<Store> real, imaginary;
  bool is_column_major = false;  // users list the axes in the reverse of get_shape(), as in MATLAB
  bool allows_non_finite = false;
  double scale = 1, intercept = 0;  // applied to values that are read as float32

  const Shape& get_shape() const { return real->shape; }
  bool is_complex() const { return imaginary || real->part_count == 2; }
  DataType get_narrowest_type() const;

  // Writes `box` in row-major order, as int16 or float32 according to `type`, with real and imaginary parts
  // interleaved. Subtracts `offset`. Throws for NaN or infinity unless allows_non_finite is set.
  void read(const Box& box, DataType type, void* destination, double offset = 0) const;
  // Decompresses the start of the array, or all of it if its stream cannot be decoded incrementally.
  void prefetch() const;
};

// Axis i of the result is axis order[i] of `array`, whose stores must be flat.
StoredArray permute_axes(StoredArray array, const std::vector<size_t>& order);

}  // namespace sono
