// Writes objects to HDF5 in USTB's encoding. Callers must hold h5::acquire_lock().
#pragma once

#include <span>

#include "core/base/math.hpp"
#include "core/io/arrays/hdf5.hpp"

namespace sono {

// A dataset of float32 that grows along its slowest axis.
class UffFrameDataset {
 public:
  UffFrameDataset(h5::Handle dataset, std::vector<int64_t> shape)
      : dataset_(std::move(dataset)), shape_(std::move(shape)) {}
  void resize(int64_t frame_count) const;
  void write(int64_t frame, const float* values) const;

 private:
  h5::Handle dataset_;
  std::vector<int64_t> shape_;  // of one frame
};

class UffGroup {
 public:
  UffGroup() = default;
  static UffGroup create_file(const h5::Handle& access_list);

  // If `item_count` exceeds 1, creates a list whose items must be named NAME_0001, NAME_0002 and so on.
  UffGroup add_object(const std::string& name, const char* type, size_t item_count = 1) const;
  void add_array(const char* name, std::span<const double> values, const std::vector<int64_t>& shape,
                 const char* type = "double") const;
  void add_scalar(const char* name, double value, const char* type = "double") const {
    add_array(name, {&value, 1}, {1, 1}, type);
  }
  void add_point(const char* name, double distance, double azimuth, double elevation) const;
  // Returns one dataset, or the real and imaginary datasets if `is_complex`.
  std::vector<UffFrameDataset> add_frame_datasets(const char* name, const std::vector<int64_t>& shape,
                                                  bool is_complex) const;

  void flush() const;

 private:
  explicit UffGroup(h5::Handle handle) : handle_(std::move(handle)) {}
  h5::Handle handle_;
};

}  // namespace sono
