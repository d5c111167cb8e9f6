// An appendable single-member gzip file whose uncompressed content starts with a rewritable header.
//
// Layout: gzip header, a stored block with the content's header, byte-aligned deflate blocks, an empty final
// block, CRC-32 and length. An update overwrites the last three with new blocks and appends them again.
#pragma once

#define ZLIB_CONST
#include <zlib.h>

#include "core/io/writers/atomic_update.hpp"

namespace sono {

class GzipMember {
 public:
  GzipMember(OutputFile& file, uint16_t header_bytes);
  ~GzipMember() { deflateEnd(&deflater_); }
  GzipMember(const GzipMember&) = delete;
  GzipMember& operator=(const GzipMember&) = delete;

  void append(std::string_view data);
  // Adds the patches that replace the header and make the appended data visible.
  void prepare_update(std::string_view header, AtomicUpdate& update);

 private:
  void compress(std::string_view data, int flush_mode);
  void write_excess();

  OutputFile& file_;
  z_stream deflater_{};
  int64_t trailer_offset_;      // of the final block in the file
  std::string pending_data_;    // compressed since the last update, without what write_excess() removed
  int64_t excess_bytes_ = 0;    // removed by write_excess() since the last update
  uint32_t data_checksum_ = 0;  // CRC-32 of the data_bytes_ bytes after the content's header
  int64_t data_bytes_ = 0;
};

}  // namespace sono
