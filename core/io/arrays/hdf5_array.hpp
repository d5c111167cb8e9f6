// Opens an HDF5 dataset as a StoredArray.
#pragma once

#include "core/io/arrays/hdf5.hpp"
#include "core/io/arrays/stored_array.hpp"

namespace sono::h5 {

// `node` is a dataset of real numbers or (real, imaginary) pairs, or a group of datasets `real` and `imag`.
StoredArray open_array(const Node& node);

}  // namespace sono::h5
