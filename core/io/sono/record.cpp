#include "core/io/sono/record.hpp"

#include <zlib.h>

#include "core/base/parallel.hpp"

namespace sono {

uint32_t compute_checksum(const void* data, size_t bytes,
                          const std::function<void(int64_t, int64_t)>& fill_chunk) {
  constexpr int64_t kChunkBytes = 512 << 10;  // remains cached between `fill_chunk` and the checksum
  const auto total_bytes = static_cast<int64_t>(bytes);
  const auto get_length = [&](int64_t index) {
    return std::min(kChunkBytes, total_bytes - index * kChunkBytes);
  };
  std::vector<uint32_t> checksums(ceil_div(total_bytes, kChunkBytes));
  parallel_for(std::ssize(checksums), 2, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (fill_chunk) fill_chunk(i * kChunkBytes, get_length(i));
      checksums[i] = sono_update_checksum(0, static_cast<const char*>(data) + i * kChunkBytes, get_length(i));
    }
  });
  uLong checksum = 0;
  for (int64_t i = 0; i < std::ssize(checksums); ++i)
    checksum = crc32_combine(checksum, checksums[i], get_length(i));
  return checksum;
}

}  // namespace sono
