#include "core/io/arrays/hdf5_array.hpp"

#include <hdf5.h>
#include <lzf.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "core/io/arrays/boxes.hpp"
#include "core/io/arrays/hdf5_chunks.hpp"

namespace sono::h5 {
namespace {

hid_t get_native_type(Scalar scalar) {
  const std::array types{H5T_NATIVE_INT8,  H5T_NATIVE_UINT8,  H5T_NATIVE_INT16, H5T_NATIVE_UINT16,
                         H5T_NATIVE_INT32, H5T_NATIVE_UINT32, H5T_NATIVE_INT64, H5T_NATIVE_UINT64,
                         H5T_NATIVE_FLOAT, H5T_NATIVE_DOUBLE};
  return types.at(std::to_underlying(scalar));
}

// HDF5 1.10 converts from a damaged datatype without checking it, and then misreads samples or crashes.
void require_valid_type(const Node& node, bool is_valid) {
  if (!is_valid)
    fail(Fault::format, node.get_path(), " has a damaged or unsupported datatype; copy or save it again");
}

Scalar get_scalar(const Node& node, hid_t type) {
  const size_t type_size = H5Tget_size(type);
  const bool is_float = H5Tget_class(type) == H5T_FLOAT;
  if (!is_float && H5Tget_class(type) != H5T_INTEGER)
    fail(Fault::format, node.get_path(), " is not numeric; save it with an integer or floating-point type");
  const std::array ieee_types{H5T_IEEE_F32LE, H5T_IEEE_F32BE, H5T_IEEE_F64LE, H5T_IEEE_F64BE};
  const auto equals_type = [&](hid_t other) { return H5Tequal(type, other) > 0; };
  if (is_float && (type_size == 4 || type_size == 8))
    require_valid_type(node, std::ranges::any_of(ieee_types, equals_type));
  require_valid_type(node, type_size <= 16 && H5Tget_offset(type) + H5Tget_precision(type) <= 8 * type_size);
  if (is_float) return type_size > 4 ? Scalar::float64 : Scalar::float32;
  const int size_log2 = type_size == 1 ? 0 : type_size == 2 ? 1 : type_size <= 4 ? 2 : 3;
  return static_cast<Scalar>(2 * size_log2 + (H5Tget_sign(type) == H5T_SGN_NONE));
}

// Sets layout.scalar and layout.part_count from `file_type`, and returns the memory type for H5Dread().
Handle make_memory_type(const Node& node, hid_t file_type, FlatLayout& layout) {
  if (H5Tget_class(file_type) != H5T_COMPOUND || H5Tget_nmembers(file_type) != 2) {
    layout.scalar = get_scalar(node, file_type);
    return Handle(H5Tcopy(get_native_type(layout.scalar)));
  }
  const Handle part_type(H5Tget_member_type(file_type, 0));
  layout.scalar = get_scalar(node, part_type);
  const size_t part_bytes = H5Tget_size(part_type);
  const std::array offsets{H5Tget_member_offset(file_type, 0), H5Tget_member_offset(file_type, 1)};
  require_valid_type(node, H5Tequal(part_type, Handle(H5Tget_member_type(file_type, 1))) > 0 &&
                               H5Tget_size(file_type) == 2 * part_bytes && std::ranges::min(offsets) == 0 &&
                               std::ranges::max(offsets) == part_bytes);
  layout.part_count = 2;
  const size_t scalar_bytes = get_element_size(layout.scalar);
  Handle pair_type(H5Tcreate(H5T_COMPOUND, 2 * scalar_bytes));
  std::array<std::string, 2> names;
  for (unsigned i = 0; i < 2; ++i) {
    const std::unique_ptr<char, herr_t (*)(void*)> name(H5Tget_member_name(file_type, i), H5free_memory);
    names.at(i) = name ? name.get() : "";
  }
  if (std::tolower(names[1][0]) == 'r') std::swap(names[0], names[1]);
  for (size_t i = 0; i < 2; ++i)
    check_result(H5Tinsert(pair_type, names.at(i).c_str(), i * scalar_bytes, get_native_type(layout.scalar)),
                 node.get_path() + " is not a complex array; save it again");
  return pair_type;
}

// Decodes h5py's LZF filter, whose Debian plugin does not load. parameters[2] is the chunk size in bytes.
size_t decode_lzf(unsigned flags, size_t parameter_count, const unsigned* parameters, size_t input_bytes,
                  size_t* capacity, void** buffer) {
  if (!(flags & H5Z_FLAG_REVERSE) || parameter_count < 3) return 0;
  const size_t chunk_bytes = parameters[2];
  void* output = H5allocate_memory(chunk_bytes, false);
  const bool is_decoded = output && lzf_decompress(*buffer, input_bytes, output, chunk_bytes) == chunk_bytes;
  H5free_memory(is_decoded ? std::exchange(*buffer, output) : output);
  if (is_decoded) *capacity = chunk_bytes;
  return is_decoded ? chunk_bytes : 0;
}

void require_filters(const Node& node, hid_t creation_plist) {
  constexpr H5Z_filter_t kLzf = kLzfFilter, kBlosc = 32001;
  const H5Z_class2_t lzf{H5Z_CLASS_T_VERS, kLzf, 0, 1, "lzf", nullptr, nullptr, decode_lzf};
  if (unsigned filter_flags = 0; H5Zget_filter_info(kLzf, &filter_flags) < 0) H5Zregister(&lzf);
  for (int i = 0; i < H5Pget_nfilters(creation_plist); ++i) {
    std::array<char, 64> name{};
    const H5Z_filter_t filter =
        H5Pget_filter2(creation_plist, i, nullptr, nullptr, nullptr, name.size() - 1, name.data(), nullptr);
    if (H5Zfilter_avail(filter) > 0) continue;
    fail(Fault::format, node.get_path(), ": HDF5 filter ", filter, " (", name.data(), ") is not installed; ",
         filter == kBlosc ? "install hdf5-filter-plugin-blosc-serial, or " : "",
         "set HDF5_PLUGIN_PATH to a directory that contains it");
  }
}

[[noreturn]] void throw_incomplete(const Node& node) {
  fail(Fault::read, node.get_path(), " declares ", format_shape(node.get_shape()),
       " values, but not all of them were written; save the file again");
}

// Throws if any chunk was never written, because libhdf5 would read it as zeros.
Shape read_chunk_shape(const Node& node, hid_t creation_plist, const Shape& shape) {
  std::vector<hsize_t> chunk_shape(shape.size());
  check_result(H5Pget_chunk(creation_plist, static_cast<int>(chunk_shape.size()), chunk_shape.data()),
               node.get_path() + " is damaged");
  double expected_count = 1;
  for (size_t i = 0; i < shape.size(); ++i)
    expected_count *= std::ceil(static_cast<double>(shape[i]) / static_cast<double>(chunk_shape[i]));
  hsize_t stored_count = 0;
  check_result(H5Dget_num_chunks(node.get_handle(), Handle(H5Dget_space(node.get_handle())), &stored_count),
               node.get_path() + " is damaged; copy or save the file again");
  if (!(expected_count >= 0 && static_cast<double>(stored_count) >= expected_count)) throw_incomplete(node);
  return {chunk_shape.begin(), chunk_shape.end()};
}

// Reads through H5Dread(), which holds the global lock.
class LibraryStore final : public Store {
 public:
  LibraryStore(Node node, Handle type, const FlatLayout& layout)
      : Store(layout), node_(std::move(node)), type_(std::move(type)) {}

  void read(const Box& box, void* destination) override { read_hyperslab(node_, type_, box, destination); }

 private:
  Node node_;
  Handle type_;
};

std::shared_ptr<Store> open_store(const Node& node) {
  const auto guard = acquire_lock();
  FlatLayout layout{.shape = node.get_shape()};
  if (std::ranges::contains(layout.shape, 0))
    fail(Fault::format, node.get_path(), " is empty; save it again");
  const Handle& dataset = node.get_handle();
  const Handle file_type(H5Dget_type(dataset)), creation_plist(H5Dget_create_plist(dataset));
  const Handle type = make_memory_type(node, file_type, layout);
  if (H5Pget_layout(creation_plist) == H5D_CONTIGUOUS && H5Pget_external_count(creation_plist) == 0) {
    const haddr_t offset = H5Dget_offset(dataset);
    if (offset == HADDR_UNDEF || H5Dget_storage_size(dataset) == 0) throw_incomplete(node);
    // Reading the bytes directly needs no lock, and can use several threads.
    std::string file_name(check_result(H5Fget_name(dataset, nullptr, 0), "the file has no name"), 0);
    H5Fget_name(dataset, file_name.data(), file_name.size() + 1);
    layout.offset = static_cast<int64_t>(offset);
    if (H5Tequal(file_type, type) > 0) return make_flat_store(open_byte_source(file_name), layout);
  }
  auto store = std::make_shared<LibraryStore>(node, type, layout);
  if (H5Pget_layout(creation_plist) == H5D_CHUNKED) {
    require_filters(node, creation_plist);
    store->chunk_shape = read_chunk_shape(node, creation_plist, layout.shape);
    // libhdf5 is faster for unfiltered chunks that are read only once or exceed its chunk cache.
    constexpr int64_t kMaxCachedValues = 1 << 20;
    const bool is_read_repeatedly =
        store->chunk_shape.at(0) > 1 && count_values(make_full_box(store->chunk_shape)) <= kMaxCachedValues;
    if (H5Pget_nfilters(creation_plist) > 0 || is_read_repeatedly)
      return open_chunked_store(node, type, layout, store->chunk_shape);
  }
  return store;
}

}  // namespace

StoredArray open_array(const Node& node) {
  StoredArray array{.name = node.get_path(), .real = open_store(node.is_group() ? node["real"] : node)};
  array.scalar = array.real->scalar;
  if (!node.is_group()) return array;
  array.imaginary = open_store(node["imag"]);
  const Store &real = *array.real, &imaginary = *array.imaginary;
  if (imaginary.shape != real.shape || real.part_count + imaginary.part_count != 2)
    fail(Fault::format, node.get_path(), " has a real part of ", format_shape(real.shape),
         " and an imaginary part of ", format_shape(imaginary.shape), "; save it again");
  array.scalar = std::max(real.scalar, imaginary.scalar);
  return array;
}

}  // namespace sono::h5
