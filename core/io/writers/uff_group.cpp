#include "core/io/writers/uff_group.hpp"

#include <hdf5.h>

#include <ranges>

namespace sono {
namespace {

using h5::Handle;
using Sizes = std::vector<hsize_t>;

int64_t check_result(int64_t result) {
  return h5::check_result(result, "the UFF file cannot be written; check the disk, or record to another",
                          Fault::write);
}

Handle check_handle(hid_t id) { return Handle(check_result(id)); }

Sizes make_sizes(hsize_t frame_count, const std::vector<int64_t>& shape) {
  Sizes sizes{frame_count};
  sizes.append_range(shape);
  return sizes;
}

Handle make_dataspace(const Sizes& sizes, const hsize_t* max_sizes = nullptr) {
  return check_handle(H5Screate_simple(static_cast<int>(sizes.size()), sizes.data(), max_sizes));
}

void set_attribute(hid_t object, const char* name, hid_t type, const Sizes& sizes, const void* data) {
  const Handle space = make_dataspace(sizes);
  const Handle attribute = check_handle(H5Acreate2(object, name, type, space, H5P_DEFAULT, H5P_DEFAULT));
  check_result(H5Awrite(attribute, type, data));
}

Handle make_string_type(size_t length) {
  Handle type = check_handle(H5Tcopy(H5T_C_S1));
  check_result(H5Tset_size(type, length));
  return type;
}

void set_numbers(hid_t object, const char* name, const std::vector<double>& values) {
  set_attribute(object, name, H5T_NATIVE_DOUBLE, {values.size()}, values.data());
}

// Uses fixed-length strings, which MATLAB reads as character arrays.
void set_class(hid_t object, const std::string& name, const std::string& type) {
  set_attribute(object, "name", make_string_type(name.size() + 1), {}, name.c_str());
  set_attribute(object, "class", make_string_type(type.size() + 1), {}, type.c_str());
}

void set_numeric_class(hid_t object, const char* name, const char* type, bool is_complex, bool is_imaginary) {
  set_class(object, name, type);
  set_numbers(object, "complex", {is_complex ? 1.0 : 0.0});
  set_numbers(object, "imaginary", {is_imaginary ? 1.0 : 0.0});
}

Handle make_group(hid_t parent, const char* name) {
  return check_handle(H5Gcreate2(parent, name, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
}

Handle make_extendible_dataset(hid_t parent, const char* name, const std::vector<int64_t>& shape) {
  constexpr hsize_t kMaxChunkValues = 1 << 28;  // HDF5 allows 4 GiB
  Sizes chunk_shape = make_sizes(1, shape);
  hsize_t capacity = kMaxChunkValues;
  for (hsize_t& extent : chunk_shape | std::views::reverse) {
    extent = ceil_div(extent, ceil_div(extent, capacity));
    capacity /= extent;
  }
  const Handle create_list = check_handle(H5Pcreate(H5P_DATASET_CREATE));
  const Handle access_list = check_handle(H5Pcreate(H5P_DATASET_ACCESS));
  check_result(H5Pset_chunk(create_list, static_cast<int>(chunk_shape.size()), chunk_shape.data()));
  check_result(H5Pset_fill_time(create_list, H5D_FILL_TIME_NEVER));
  check_result(H5Pset_chunk_cache(access_list, 0, 0, 0));
  const Handle space = make_dataspace(make_sizes(0, shape), make_sizes(H5S_UNLIMITED, shape).data());
  return check_handle(
      H5Dcreate2(parent, name, H5T_NATIVE_FLOAT, space, H5P_DEFAULT, create_list, access_list));
}

}  // namespace

void UffFrameDataset::resize(int64_t frame_count) const {
  check_result(H5Dset_extent(dataset_, make_sizes(frame_count, shape_).data()));
}

void UffFrameDataset::write(int64_t frame, const float* values) const {
  const Sizes count = make_sizes(1, shape_), start = make_sizes(frame, std::vector<int64_t>(shape_.size()));
  const Handle file_space = check_handle(H5Dget_space(dataset_));
  check_result(H5Sselect_hyperslab(file_space, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr));
  check_result(H5Dwrite(dataset_, H5T_NATIVE_FLOAT, make_dataspace(count), file_space, H5P_DEFAULT, values));
}

UffGroup UffGroup::create_file(const Handle& access_list) {
  // Hdf5Driver ignores the file name.
  Handle file = check_handle(H5Fcreate("uff", H5F_ACC_TRUNC, H5P_DEFAULT, access_list));
  const char* version = "v1.2.0";  // USTB expects a cell array, which needs a variable-length string
  set_attribute(file, "version", make_string_type(H5T_VARIABLE), {1}, static_cast<const void*>(&version));
  return UffGroup(std::move(file));
}

UffGroup UffGroup::add_object(const std::string& name, const char* type, size_t item_count) const {
  Handle group = make_group(handle_, name.c_str());
  set_class(group, name, type);
  set_numbers(group, "array", {item_count > 1 ? 1.0 : 0.0});
  set_numbers(group, "size", {1, static_cast<double>(item_count)});
  return UffGroup(std::move(group));
}

void UffGroup::add_array(const char* name, std::span<const double> values, const std::vector<int64_t>& shape,
                         const char* type) const {
  const Handle space = make_dataspace({shape.begin(), shape.end()});
  const Handle dataset = check_handle(
      H5Dcreate2(handle_, name, H5T_NATIVE_DOUBLE, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  check_result(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()));
  set_numeric_class(dataset, name, type, false, false);
}

void UffGroup::add_point(const char* name, double distance, double azimuth, double elevation) const {
  const UffGroup group = add_object(name, "uff.point");
  group.add_scalar("distance", distance);
  group.add_scalar("azimuth", azimuth);
  group.add_scalar("elevation", elevation);
}

std::vector<UffFrameDataset> UffGroup::add_frame_datasets(const char* name, const std::vector<int64_t>& shape,
                                                          bool is_complex) const {
  const Handle parent = is_complex ? make_group(handle_, name) : handle_;
  if (is_complex) set_numeric_class(parent, name, "single", true, false);
  std::vector<UffFrameDataset> parts;
  for (const char* part : is_complex ? std::vector{"real", "imag"} : std::vector{name}) {
    Handle dataset = make_extendible_dataset(parent, part, shape);
    set_numeric_class(dataset, name, "single", false, !parts.empty());
    parts.emplace_back(std::move(dataset), shape);
  }
  return parts;
}

void UffGroup::flush() const { check_result(H5Fflush(handle_, H5F_SCOPE_LOCAL)); }

}  // namespace sono
