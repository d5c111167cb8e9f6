// Storage for decoded data: anonymous memory, or an unnamed temporary file.
#pragma once

#include <cstdint>
#include <memory>

namespace sono {

class ScratchStorage {
 public:
  virtual ~ScratchStorage() = default;

  // Returns null unless the storage is in memory.
  virtual char* get_data() { return nullptr; }
  // Threads may call write() and read() concurrently for ranges that no other thread is writing.
  virtual void write(int64_t offset, int64_t byte_count, const char* input) = 0;
  virtual void read(int64_t offset, int64_t byte_count, char* output) const = 0;
};

// Pages become resident when they are first written.
std::unique_ptr<ScratchStorage> allocate_scratch_memory(int64_t byte_count);

// Creates a file in $TMPDIR, or /var/tmp, that the system deletes when it is closed. If that directory is
// read-only or has fewer than `byte_count` free bytes, the file is created in memory.
std::unique_ptr<ScratchStorage> create_scratch_file(int64_t byte_count);

}  // namespace sono
