// Single-file NIfTI-1 and NIfTI-2 images, plain or gzip: maps, or beamformed IQ with a volume for each frame.
// Both the array's and the world's axes are lateral, depth and elevation, as in fUSI-BIDS.
#include <nifti/nifti2_io.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <format>

#include "core/io/arrays/inflate_stream.hpp"
#include "core/io/readers/readers.hpp"

namespace sono {
namespace {

using namespace std::string_view_literals;
using Image = std::unique_ptr<nifti_image, decltype(&nifti_image_free)>;

int detect_version(std::string_view head) {
  const auto has_magic = [&](size_t header_bytes, size_t offset, std::string_view magic) {
    return head.size() >= header_bytes && head.substr(offset).starts_with(magic);
  };
  if (has_magic(sizeof(nifti_1_header), offsetof(nifti_1_header, magic), "n+1\0"sv)) return 1;
  return has_magic(sizeof(nifti_2_header), offsetof(nifti_2_header, magic), "n+2\0"sv) ? 2 : 0;
}

FlatLayout convert_datatype(int datatype) {
  // In the order of Scalar.
  constexpr std::array kRealTypes = {DT_INT8,   DT_UINT8, DT_INT16,  DT_UINT16,  DT_INT32,
                                     DT_UINT32, DT_INT64, DT_UINT64, DT_FLOAT32, DT_FLOAT64};
  if (datatype == DT_COMPLEX64) return {Scalar::float32, 2};
  if (datatype == DT_COMPLEX128) return {Scalar::float64, 2};
  const auto* it = std::ranges::find(kRealTypes, datatype);
  if (it == kRealTypes.end())
    fail(Fault::format, "its NIfTI datatype ", datatype, " is unsupported; save it as float32");
  return {static_cast<Scalar>(it - kRealTypes.begin())};
}

struct ParsedHeader {
  Image image;
  FlatLayout layout;  // with the axes time, elevation, depth and lateral
};

// The library prints its own errors, so the fields that it would reject are checked first.
template <class Header>
ParsedHeader parse_header(std::string_view head, int version, nifti_image* (*convert)(Header, const char*)) {
  constexpr double kMaxBytes = 1e15;
  Header header;
  head.copy(reinterpret_cast<char*>(&header), sizeof header);
  const bool is_big_endian = header.sizeof_hdr != sizeof header;
  if (is_big_endian) swap_nifti_header(&header, version);
  FlatLayout layout = convert_datatype(header.datatype);
  const int64_t rank = header.dim[0];
  double byte_count = static_cast<double>(get_element_size(layout.scalar)) * layout.part_count;
  bool is_valid = header.sizeof_hdr == sizeof header && rank >= 1 && rank <= 7;
  for (int64_t axis = 1; axis <= 7 && is_valid; ++axis) {
    const int64_t axis_size = axis <= rank ? header.dim[axis] : 1;
    if (axis == 4 && axis_size == 0) fail(Fault::format, "it has no volumes; its recording was incomplete");
    if (axis > 4 && axis_size > 1)
      fail(Fault::format, "it has ", rank, " axes; save it with 3 spatial axes and 1 time axis");
    if (axis <= 4) layout.shape.insert(layout.shape.begin(), axis_size);
    byte_count *= static_cast<double>(axis_size);
    is_valid = axis_size >= 1;
  }
  const auto offset = static_cast<double>(header.vox_offset);
  if (!is_valid || byte_count > kMaxBytes || !(offset >= sizeof header && offset <= INT32_MAX))
    fail(Fault::read, "its NIfTI header is damaged; copy or save the file again");
  layout.offset = static_cast<int64_t>(offset);
  layout.is_big_endian = is_big_endian;
  Image image(convert(header, nullptr), nifti_image_free);
  if (!image) throw std::bad_alloc();
  return {std::move(image), layout};
}

// Unknown spatial units are treated as millimetres, as in other NIfTI readers.
Grid convert_affine(const nifti_image& image, const Shape& shape) {
  const nifti_dmat44& affine = image.sform_code > 0 ? image.sto_xyz : image.qto_xyz;
  const double scale = image.xyz_units == NIFTI_UNITS_METER    ? 1
                       : image.xyz_units == NIFTI_UNITS_MICRON ? 1e-6
                                                               : 1e-3;
  const auto get_column = [&](int i) { return Vec3{affine.m[0][i], affine.m[2][i], affine.m[1][i]} * scale; };
  Grid grid;
  const auto convert_axis = [&](int column_index, AxisRange& range, Vec3& direction) {
    const Vec3 step = get_column(column_index);
    const int64_t voxel_count = shape[3 - column_index];
    range = {0, norm(step) * static_cast<double>(voxel_count - 1), voxel_count};
    if (voxel_count > 1 || norm(step) > 0)
      direction = {step.x / norm(step), step.y / norm(step), step.z / norm(step)};
  };
  convert_axis(0, grid.x, grid.x_axis);
  convert_axis(1, grid.z, grid.z_axis);
  convert_axis(2, grid.y, grid.y_axis);
  const Vec3 corner = get_column(3);
  const GridGeometry identity;
  if (grid.x_axis != identity.x_axis || grid.y_axis != identity.y_axis || grid.z_axis != identity.z_axis) {
    grid.origin = corner;
    return grid;
  }
  const auto shift = [](AxisRange r, double offset) { return AxisRange{offset, offset + r.last, r.count}; };
  return make_cartesian_grid(shift(grid.x, corner.x), shift(grid.y, corner.y), shift(grid.z, corner.z));
}

// Whether the voxel positions agree within the float32 rounding of the NIfTI header.
bool have_same_voxels(const Grid& a, const Grid& b) {
  constexpr double kToleranceMetres = 1e-7;
  if (a.x.count != b.x.count || a.y.count != b.y.count || a.z.count != b.z.count) return false;
  const std::array<int64_t, 4> corners{0, a.x.count - 1, a.x.count * a.y.count - 1, a.get_voxel_count() - 1};
  return std::ranges::all_of(
      corners, [&](int64_t i) { return norm(a.get_position(i) - b.get_position(i)) < kToleranceMetres; });
}

double get_seconds_per_unit(const nifti_image& image) {
  switch (image.time_units) {
    case NIFTI_UNITS_SEC: return 1;
    case NIFTI_UNITS_MSEC: return 1e-3;
    case NIFTI_UNITS_USEC: return 1e-6;
    default: return 0;
  }
}

// Returns the shortest decimal that rounds to the float32 `value`, so that a period of 0.4 s does not drift.
double restore_decimal(double value) {
  if (!(std::abs(value) < 1e30) || static_cast<float>(value) != value) return value;
  const std::string text = std::format("{}", static_cast<float>(value));
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

}  // namespace

RecordingPtr open_nifti(const std::string& location, std::string head, RecordingOverrides overrides) {
  std::shared_ptr<ByteSource> source = open_byte_source(location);
  const CompressedStream gzip_stream{source, {0, source->size()}, CompressedStream::Format::gzip};
  const bool is_compressed = head.starts_with("\x1f\x8b\x08");
  if (is_compressed) head = inflate_prefix(gzip_stream, sizeof(nifti_2_header));
  const int version = detect_version(head);
  if (version == 0) return nullptr;
  const auto [image, layout] = version == 1 ? parse_header(head, version, nifti_convert_n1hdr2nim)
                                            : parse_header(head, version, nifti_convert_n2hdr2nim);
  const auto value_bytes = static_cast<int64_t>(get_element_size(layout.scalar)) * layout.part_count;
  const int64_t data_bytes = std::ranges::fold_left(layout.shape, value_bytes, std::multiplies{});
  if (is_compressed) source = open_inflate_stream(gzip_stream, layout.offset + data_bytes);
  StoredArray array{"the image", layout.scalar, make_flat_store(source, layout), nullptr, true};
  if (image->scl_slope != 0) {
    array.scale = image->scl_slope;
    array.intercept = image->scl_inter;
  }

  std::optional<Grid> grid;
  if (overrides.spacing.empty()) grid = convert_affine(*image, layout.shape);
  // Another program may have resampled the image and copied its sidecar.
  if (overrides.sidecar && overrides.grid == overrides.sidecar->grid && grid && overrides.grid &&
      !have_same_voxels(*overrides.grid, *grid))
    overrides.grid.reset();
  overrides.axes = {"x", "z", "y"};  // the order of `spacing`
  if (overrides.spacing.size() == 2) overrides.axes.pop_back();

  const double period = restore_decimal(image->dt) * get_seconds_per_unit(*image);
  const double rate = period >= 1e-7 && period <= 1e9 ? 1 / period : 0;
  const double first_time = restore_decimal(image->toffset) * get_seconds_per_unit(*image);
  auto recording =
      make_image_recording(std::move(array), {"frame", "y", "z", "x"}, {.frame_rate = rate}, grid, overrides);
  if (first_time > 0) recording->info.bursts = {{0, first_time}};
  recording->info.format = "NIfTI";
  return recording;
}

}  // namespace sono
