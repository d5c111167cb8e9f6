// Random access to a zlib or gzip stream inside a file, in bounded memory.
#pragma once

#include "core/io/arrays/stored_array.hpp"

namespace sono {

struct CompressedStream {
  enum class Format { zlib, gzip };  // gzip may have several members

  std::shared_ptr<ByteSource> file;
  Range range;  // of the compressed bytes in `file`
  Format format = Format::zlib;
};

// Decodes up to `byte_count` leading bytes. The checksum is not verified unless the stream is shorter.
std::string inflate_prefix(const CompressedStream& stream, int64_t byte_count);

// Returns a source of the first `byte_count` decoded bytes. Its first read() decodes the whole stream into
// memory or a temporary file and verifies the checksum, so corrupt data is never returned.
std::shared_ptr<ByteSource> open_inflate_stream(CompressedStream stream, int64_t byte_count);

}  // namespace sono
