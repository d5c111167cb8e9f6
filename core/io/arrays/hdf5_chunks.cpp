#include "core/io/arrays/hdf5_chunks.hpp"

#include <hdf5.h>
#include <libdeflate.h>
#include <lzf.h>

#include <algorithm>
#include <cstring>
#include <ranges>
#include <span>

#include "core/io/arrays/boxes.hpp"
#include "core/io/arrays/tiled_store.hpp"

namespace sono::h5 {
namespace {

using ByteSpan = std::span<const char>;

constexpr size_t kChecksumBytes = 4;
// Decoded without libhdf5, as is a shuffle filter whose element size is that of a value.
constexpr std::array kSupportedFilters{H5Z_FILTER_DEFLATE, H5Z_FILTER_FLETCHER32, kLzfFilter};

// Each decoder returns an empty span for damaged input.

ByteSpan decode_deflate(ByteSpan input, std::span<char> output) {
  const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> decompressor(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!decompressor) throw std::bad_alloc();
  size_t byte_count = 0;
  const auto result = libdeflate_zlib_decompress(decompressor.get(), input.data(), input.size(),
                                                 output.data(), output.size(), &byte_count);
  return output.first(result == LIBDEFLATE_SUCCESS ? byte_count : 0);
}

ByteSpan decode_lzf(ByteSpan input, std::span<char> output) {
  return output.first(lzf_decompress(input.data(), input.size(), output.data(), output.size()));
}

template <size_t kValueBytes>
void interleave_planes(const char* __restrict input, size_t value_count, char* __restrict output) {
  for (size_t i = 0; i < value_count; ++i)
    for (size_t plane = 0; plane < kValueBytes; ++plane)
      output[i * kValueBytes + plane] = input[plane * value_count + i];
}

// The shuffle filter stores byte k of all values in plane k, followed by any remaining bytes unchanged.
ByteSpan decode_shuffle(ByteSpan input, size_t value_bytes, std::span<char> output) {
  if (input.size() > output.size()) return {};
  const size_t value_count = input.size() / value_bytes;
  switch (value_bytes) {
    case 1: return input;
    case 2: interleave_planes<2>(input.data(), value_count, output.data()); break;
    case 4: interleave_planes<4>(input.data(), value_count, output.data()); break;
    case 8: interleave_planes<8>(input.data(), value_count, output.data()); break;
    default: interleave_planes<16>(input.data(), value_count, output.data());
  }
  std::ranges::copy(input.subspan(value_count * value_bytes), output.data() + value_count * value_bytes);
  return output.first(input.size());
}

// Fletcher's two sums of big-endian 16-bit words, modulo 65535, follow the data in little-endian order.
ByteSpan decode_fletcher32(ByteSpan input) {
  constexpr uint64_t kModulus = 65535;
  constexpr size_t kBlockBytes = 1 << 16;  // the sums of a block cannot overflow
  if (input.size() <= kChecksumBytes) return {};
  const ByteSpan data = input.first(input.size() - kChecksumBytes);
  uint64_t sum = 0;
  uint64_t sum_of_sums = 0;
  for (size_t block = 0; block < data.size(); block += kBlockBytes) {
    for (size_t i = block; i < std::min(data.size(), block + kBlockBytes); i += 2) {
      const uint8_t low_byte = i + 1 < data.size() ? data[i + 1] : 0;
      sum += static_cast<uint8_t>(data[i]) << 8 | low_byte;
      sum_of_sums += sum;
    }
    sum %= kModulus;
    sum_of_sums %= kModulus;
  }
  std::array<uint16_t, 2> stored_sums{};
  std::memcpy(stored_sums.data(), input.data() + data.size(), kChecksumBytes);
  return stored_sums[0] % kModulus == sum && stored_sums[1] % kModulus == sum_of_sums ? data : ByteSpan{};
}

// `member` of each range of `box`, in the integer type of HDF5.
std::vector<hsize_t> to_hsizes(const Box& box, int64_t Range::* member) {
  return {std::from_range, std::views::transform(box, member)};
}

std::string format_damage_message(const Node& dataset) {
  return dataset.get_path() + " is damaged; copy or save the file again";
}

class ChunkedStore final : public TiledStore {
 public:
  ChunkedStore(Node dataset, Handle memory_type, const FlatLayout& layout, const Shape& chunk_shape)
      : TiledStore(layout, chunk_shape),
        dataset_(std::move(dataset)),
        memory_type_(std::move(memory_type)),
        chunk_shape_(chunk_shape),
        chunk_bytes_(count_values(make_full_box(chunk_shape)) * get_value_bytes()),
        error_message_(format_damage_message(dataset_)) {
    const Handle creation_plist(H5Dget_create_plist(dataset_.get_handle()));
    unsigned chunk_options = 0;
    uses_library_ = H5Tequal(Handle(H5Dget_type(dataset_.get_handle())), memory_type_) <= 0 ||
                    H5Pget_chunk_opts(creation_plist, &chunk_options) < 0 || chunk_options != 0;
    for (int i = 0; i < H5Pget_nfilters(creation_plist); ++i) {
      unsigned parameter = 0;
      size_t parameter_count = 1;
      const H5Z_filter_t filter =
          H5Pget_filter2(creation_plist, i, nullptr, &parameter_count, &parameter, 0, nullptr, nullptr);
      filters_.push_back(filter);
      const bool is_value_shuffle = filter == H5Z_FILTER_SHUFFLE && parameter == get_value_bytes();
      uses_library_ |= !is_value_shuffle && !std::ranges::contains(kSupportedFilters, filter);
    }
  }

 private:
  struct StoredChunk {
    size_t offset = 0, byte_count = 0;
    uint32_t skipped_filter_mask = 0;
  };

  void decode_tile(const Box& tile, char* output, DecodeBuffers& buffers) override {
    if (uses_library_) return read_hyperslab(dataset_, memory_type_, tile, output);
    const std::vector<Box> chunks = list_grid_cells(tile, chunk_shape_);
    const std::vector<StoredChunk> stored_chunks = read_chunks(chunks, buffers[2]);
    for (const auto& [box, chunk] : std::views::zip(chunks, stored_chunks))
      copy_intersection(decode_chunk(chunk, buffers).data(), box, output, tile, get_value_bytes());
  }

  // Reads the encoded `chunks` into `buffer`. Acquires the lock once for all of them, to reduce contention.
  std::vector<StoredChunk> read_chunks(const std::vector<Box>& chunks, std::vector<char>& buffer) const {
    constexpr size_t kMaxFilterOverhead = 1024;
    const Handle& dataset = dataset_.get_handle();
    std::vector<StoredChunk> stored_chunks;
    const auto guard = acquire_lock();
    for (size_t offset = 0; const Box& box : chunks) {
      const std::vector<hsize_t> start = to_hsizes(box, &Range::first);
      hsize_t byte_count = 0;
      check_result(H5Dget_chunk_storage_size(dataset, start.data(), &byte_count), error_message_);
      if (byte_count == 0 || byte_count > 2 * chunk_bytes_ + kMaxFilterOverhead)
        fail(Fault::read, error_message_);
      uint32_t& mask = stored_chunks.emplace_back(offset, byte_count).skipped_filter_mask;
      buffer.resize(std::max<size_t>(buffer.size(), offset + byte_count));
      check_result(H5Dread_chunk(dataset, H5P_DEFAULT, start.data(), &mask, &buffer[offset]), error_message_);
      offset += byte_count;
    }
    return stored_chunks;
  }

  // The encoded chunk is in buffers[2]. Successive filters alternate between buffers[0] and buffers[1].
  ByteSpan decode_chunk(const StoredChunk& chunk, DecodeBuffers& buffers) const {
    ByteSpan data(buffers[2].data() + chunk.offset, chunk.byte_count);
    for (size_t i = filters_.size(); i-- > 0 && !data.empty();) {
      if (chunk.skipped_filter_mask >> i & 1) continue;
      std::vector<char>& output = buffers[data.data() == buffers[0].data() ? 1 : 0];
      output.resize(std::max(chunk_bytes_ + kChecksumBytes, data.size()));
      switch (filters_[i]) {
        case H5Z_FILTER_DEFLATE: data = decode_deflate(data, output); break;
        case H5Z_FILTER_SHUFFLE: data = decode_shuffle(data, get_value_bytes(), output); break;
        case H5Z_FILTER_FLETCHER32: data = decode_fletcher32(data); break;
        default: data = decode_lzf(data, output);
      }
    }
    if (data.size() != chunk_bytes_) fail(Fault::read, error_message_);
    return data;
  }

  Node dataset_;
  Handle memory_type_;
  Shape chunk_shape_;
  size_t chunk_bytes_;
  std::string error_message_;
  std::vector<H5Z_filter_t> filters_;  // in the order that the writer applied them
  // Decodes with H5Dread(): set for unsupported filters, and for types that need conversion.
  bool uses_library_ = false;
};

}  // namespace

void read_hyperslab(const Node& dataset, const Handle& memory_type, const Box& box, void* output) {
  const std::vector<hsize_t> origin = to_hsizes(box, &Range::first), extents = to_hsizes(box, &Range::count);
  const auto guard = acquire_lock();
  const Handle file_space(H5Dget_space(dataset.get_handle()));
  const Handle memory_space(H5Screate_simple(static_cast<int>(box.size()), extents.data(), nullptr));
  if (!box.empty())
    H5Sselect_hyperslab(file_space, H5S_SELECT_SET, origin.data(), nullptr, extents.data(), nullptr);
  check_result(H5Dread(dataset.get_handle(), memory_type, memory_space, file_space, H5P_DEFAULT, output),
               format_damage_message(dataset));
}

std::shared_ptr<Store> open_chunked_store(const Node& dataset, const Handle& memory_type,
                                          const FlatLayout& layout, const Shape& chunk_shape) {
  return std::make_shared<ChunkedStore>(dataset, memory_type, layout, chunk_shape);
}

}  // namespace sono::h5
