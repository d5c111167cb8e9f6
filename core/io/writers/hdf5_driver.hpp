// An HDF5 virtual file driver that makes each flush atomic. Callers must hold h5::acquire_lock().
//
// Writes at or beyond committed_size_ go directly to the file. Writes below it are buffered as patches for an
// AtomicUpdate. HDF5 cannot recover from a failed write, so errors are stored, not returned.
#pragma once

#include <exception>

#include "core/io/arrays/hdf5.hpp"
#include "core/io/writers/atomic_update.hpp"

namespace sono {

class Hdf5Driver {
 public:
  explicit Hdf5Driver(OutputFile& file) : file_(file) {}
  Hdf5Driver(const Hdf5Driver&) = delete;
  Hdf5Driver& operator=(const Hdf5Driver&) = delete;

  // Returns a file access property list for H5Fcreate(). This object must outlive the HDF5 file.
  h5::Handle create_access_list();
  // Rethrows the first I/O error.
  void check_error() const;
  // Call after H5Fflush(). Later patches, such as those from H5Fclose(), are never applied.
  void prepare_update(AtomicUpdate& update);

 private:
  struct Callbacks;

  void read(int64_t offset, int64_t byte_count, char* output) const;
  void write(int64_t offset, std::string_view bytes);

  OutputFile& file_;
  int64_t allocated_size_ = 0;  // HDF5's end of address space
  int64_t committed_size_ = 0;
  std::vector<std::pair<int64_t, std::string>> patches_;  // offset and bytes, oldest first
  std::exception_ptr error_;
};

}  // namespace sono
