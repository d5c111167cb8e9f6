// Describes a stream of tensors of one shape and type: the C++ form of application/x-ultrasound caps.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/acquisition.hpp"
#include "core/model/grid.hpp"
#include "core/model/provenance.hpp"

namespace sono {

enum class Kind { channel, reordered, beamformed, power, velocity, envelope, activation, picture };
enum class DataType { int16, float32, complex_int16, complex64, uint8 };

// The properties of one Kind. stream.cpp has the table, with one row for each enumerator.
struct KindTraits {
  const char* name;              // the value of the caps field "kind"
  std::optional<DataType> type;  // the required data type; empty if several are valid
  const char* axes;              // the standard axis names, comma-separated, slowest first
  bool needs_grid;               // Stream::grid is required
  bool is_public;                // valid in files and on the scanner link
  bool is_map;                   // one real value for each voxel
};

const KindTraits& get_kind_traits(Kind kind);
// Returns the kinds for which the member `flag` is true, in the order of the enumeration.
std::vector<Kind> find_kinds(bool KindTraits::* flag);

const char* to_string(Kind kind);
const char* to_string(DataType type);
Kind parse_kind(std::string_view name);
DataType parse_data_type(std::string_view name);
size_t get_element_size(DataType type);
inline bool is_complex(DataType type) {
  return type == DataType::complex_int16 || type == DataType::complex64;
}

struct Axis {
  std::string name;
  int64_t size = 1;
  bool operator==(const Axis&) const = default;
};

struct Stream {
  Kind kind = Kind::channel;
  DataType type = DataType::complex64;
  std::vector<Axis> axes;  // row-major, without padding: the last axis varies fastest
  Acquisition acquisition;
  std::optional<Grid> grid;         // set if KindTraits::needs_grid
  double rate = 0;                  // buffers per second; 0 when unknown
  int64_t nominal_frame_count = 0;  // for a partial ensemble, the frame count of a full one; otherwise 0
  std::string packing;              // for Kind::reordered only; see reordered_layout.hpp
  Provenance provenance;

  bool has_axis(std::string_view axis) const;
  int64_t size(std::string_view axis) const;        // 1 if `axis` is absent
  int64_t get_stride(std::string_view axis) const;  // in values; 0 if `axis` is absent
  int64_t values() const;                           // the product of all axis sizes; throws on overflow
  size_t bytes() const;
  std::string get_axis_names() const;  // for example "z,y,x,frame"
  bool operator==(const Stream&) const = default;
};

// Throws if the kind, type, axes, acquisition and grid of `stream` are inconsistent.
void validate(const Stream& stream);

// These functions also support raw channel data, whose frame count is RawLayout::frame_count.
int64_t get_frame_count(const Stream& stream);
Stream resize_frames(Stream stream, int64_t frame_count);
// Returns the frame count of a full ensemble, to which Stream::rate refers.
int64_t get_nominal_frame_count(const Stream& stream);

// The axes are frame, transmit, channel, sample. `rate` is derived from `acquisition`.
Stream make_channel_stream(Acquisition acquisition, DataType type, int64_t frame_count, int64_t sample_count);
// The axes are z, y, x, frame. `rate` is derived from `acquisition`.
Stream make_beamformed_stream(Acquisition acquisition, Grid grid, int64_t frame_count);
// Converts a beamformed `stream` to a map of `kind`, with one float32 per voxel and no frame axis.
Stream make_map_stream(Stream stream, Kind kind);

// The JSON form used in .sono files and on the scanner link; see docs/reference/sono-format.md.
// stream_from_json() validates its result.
Stream stream_from_json(std::string_view text);
std::string to_json(const Stream& stream);
Provenance provenance_from_json(std::string_view text);
std::string to_json(const Provenance& provenance);

// The timestamps, sequence number and flags of one buffer.
struct BufferTiming {
  int64_t time = -1, duration = -1;  // nanoseconds, -1 if unknown; `time` is that of the first frame
  int64_t sequence = -1;
  bool is_discontinuous = false;  // data was lost before this buffer, or it is the first
  int64_t scanner_time = -1;      // time of the first frame, in nanoseconds on the scanner's clock
  int64_t utc_start = -1;         // UTC at `time` 0, in nanoseconds since the Unix epoch
  bool is_outlier = false;        // corrupted by a motion burst, or contains only zeros or non-finite values
  bool rank_changed = false;      // sonosvd's automatic rank differs from that of the previous buffer
  bool follows_outlier = false;   // an earlier buffer, sent without `is_outlier`, was found to be an outlier
};

}  // namespace sono
