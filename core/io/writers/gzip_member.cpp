#include "core/io/writers/gzip_member.hpp"

#include <array>

#include "core/io/sono/framing.h"

namespace sono {
namespace {

using namespace std::string_view_literals;

// Deflate method, with no file name or timestamp: the BIDS validator warns about both.
constexpr std::string_view kGzipHeader = "\x1f\x8b\x08\0\0\0\0\0\0\xff"sv;
constexpr std::string_view kEmptyFinalBlock = "\x01\0\0\xff\xff"sv;
constexpr int64_t kBlockHeaderBytes = 5;
constexpr int64_t kTrailerBytes = kEmptyFinalBlock.size() + 8;
constexpr size_t kChunkBytes = 32 << 10;
constexpr size_t kMaxPendingBytes = 16 << 20;

template <class Integer>
void append_little_endian(std::string& bytes, Integer value) {
  bytes += view_bytes(&value, sizeof value);
}

}  // namespace

// libdeflate is not used, since it ends every call with a final block. Noisy floats have few repeated
// strings, so Z_RLE compresses them as well as a search for matches does, and is faster.
GzipMember::GzipMember(OutputFile& file, uint16_t header_bytes)
    : file_(file), trailer_offset_(std::ssize(kGzipHeader) + kBlockHeaderBytes + header_bytes) {
  if (deflateInit2(&deflater_, 1, Z_DEFLATED, -MAX_WBITS, MAX_MEM_LEVEL, Z_RLE) != Z_OK)
    throw std::bad_alloc();
}

void GzipMember::append(std::string_view data) {
  data_checksum_ = sono_update_checksum(data_checksum_, data.data(), data.size());
  data_bytes_ += std::ssize(data);
  for (size_t offset = 0; offset < data.size(); offset += kChunkBytes) {
    compress(data.substr(offset, kChunkBytes), Z_NO_FLUSH);
    if (pending_data_.size() > kMaxPendingBytes) write_excess();
  }
}

void GzipMember::compress(std::string_view data, int flush_mode) {
  deflater_.next_in = reinterpret_cast<const Bytef*>(data.data());
  deflater_.avail_in = data.size();
  std::array<Bytef, kChunkBytes> output;
  for (bool has_output = true; has_output; has_output = deflater_.avail_out == 0) {
    deflater_.next_out = output.data();
    deflater_.avail_out = output.size();
    deflate(&deflater_, flush_mode);
    pending_data_ += view_bytes(output.data(), output.size() - deflater_.avail_out);
  }
}

// Bounds the memory for a large buffer. Until the update, these bytes are trailing data after a valid member.
void GzipMember::write_excess() {
  const std::string_view excess = std::string_view(pending_data_).substr(kTrailerBytes);
  file_.write_at(trailer_offset_ + kTrailerBytes + excess_bytes_, excess);
  excess_bytes_ += std::ssize(excess);
  pending_data_.resize(kTrailerBytes);
}

void GzipMember::prepare_update(std::string_view header, AtomicUpdate& update) {
  compress({}, Z_SYNC_FLUSH);
  const uint32_t header_checksum = sono_update_checksum(0, header.data(), header.size());
  pending_data_ += kEmptyFinalBlock;
  append_little_endian<uint32_t>(pending_data_, crc32_combine(header_checksum, data_checksum_, data_bytes_));
  append_little_endian<uint32_t>(pending_data_, header.size() + data_bytes_);

  std::string prefix(kGzipHeader);
  prefix += '\0';  // a stored block, not final
  append_little_endian<uint16_t>(prefix, header.size());
  append_little_endian<uint16_t>(prefix, ~header.size());
  prefix += header;

  // Readers ignore zeros after the trailer. The patch that allocates disk space is first because it can fail.
  const int64_t new_size = trailer_offset_ + excess_bytes_ + std::ssize(pending_data_);
  file_.resize(new_size);
  update.add(file_, trailer_offset_ + kTrailerBytes + excess_bytes_, pending_data_.substr(kTrailerBytes));
  update.add(file_, trailer_offset_, pending_data_.substr(0, kTrailerBytes));
  update.add(file_, 0, std::move(prefix));
  trailer_offset_ = new_size - kTrailerBytes;
  excess_bytes_ = 0;
  pending_data_.clear();
}

}  // namespace sono
