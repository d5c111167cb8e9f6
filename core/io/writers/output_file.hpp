// A newly created output file. I/O errors are thrown with the path, the cause and a remedy.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/io/writers/output_path.hpp"

namespace sono {

// The file has a hidden temporary name until publish(), and is deleted if it is never published.
class OutputFile {
 public:
  explicit OutputFile(const OutputPath& path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  int get_descriptor() const { return descriptor_.get(); }
  int64_t get_size() const { return size_; }

  // Renames the file to the path's current name, unless it is already published.
  void publish(bool replace = false);
  void append(std::string_view bytes) { write_at(size_, bytes); }
  void write_at(int64_t offset, std::string_view bytes);
  void read_at(int64_t offset, void* output, size_t byte_count) const;
  void resize(int64_t file_size);
  // Throws if the file has been unlinked, because data written to it would be lost.
  void check_linked() const;
  // Calls fdatasync(). Safe to call concurrently with writes.
  void sync() const;

 private:
  void check_size_limit(int64_t file_size) const;

  const OutputPath& path_;
  std::string temporary_name_;  // empty once published
  UniqueFd descriptor_;
  int64_t size_ = 0;
  bool has_link_count_ = false;  // some FUSE file systems always report st_nlink=0
};

inline std::string_view view_bytes(const void* data, size_t byte_count) {
  return {static_cast<const char*>(data), byte_count};
}

}  // namespace sono
