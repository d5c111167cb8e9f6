// RAII wrappers for reading HDF5 files. libhdf5 is not thread-safe in every build, so each call to it must
// hold the lock from acquire_lock(). Handle and Node acquire it internally.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/error.hpp"

namespace sono::h5 {

// Whether `head`, the first bytes of a file, has the HDF5 signature at offset 0 or 512.
bool is_hdf5(std::string_view head);

// Also disables libhdf5's automatic error printing on the calling thread.
[[nodiscard]] std::unique_lock<std::recursive_mutex> acquire_lock();

// Returns `result` if it is non-negative; otherwise throws `message` with libhdf5's error description
// appended. The caller must hold the lock.
int64_t check_result(int64_t result, const std::string& message, Fault fault = Fault::read);

// A reference-counted hid_t of any type. Destroying the last copy closes it.
class Handle {
 public:
  Handle() = default;
  explicit Handle(int64_t id);
  operator int64_t() const { return id_ ? *id_ : -1; }

 private:
  std::shared_ptr<const int64_t> id_;
};

// A read-only group or dataset. Its file remains open for the lifetime of the node.
class Node {
 public:
  static Node open(const std::string& location);

  const std::string& get_path() const { return path_; }
  const Handle& get_handle() const { return handle_; }
  bool is_group() const;

  std::vector<std::string> list_children() const;
  std::optional<Node> find(const std::string& path) const;  // "scan/sound_speed"
  Node operator[](const std::string& path) const;           // throws if `path` is missing

  std::vector<int64_t> get_shape() const;  // row-major
  // Reads a whole parameter dataset. Throws if it has more than 2^24 values.
  std::vector<double> get_numbers() const;
  double get_number() const;
  double get_number(const std::string& path, double default_value) const;
  std::vector<double> get_numbers(const std::string& path) const;  // empty if `path` is missing

  bool has_references() const;
  std::vector<uint64_t> get_references() const;
  // `name` becomes get_path() of the result.
  Node dereference(uint64_t reference, const std::string& name) const;

  std::string get_text_attribute(const char* name) const;  // empty if the attribute is missing
  bool has_attribute(const char* name) const;

 private:
  Node(Handle handle, std::string path) : handle_(std::move(handle)), path_(std::move(path)) {}

  Handle handle_;
  std::string path_;
};

}  // namespace sono::h5
