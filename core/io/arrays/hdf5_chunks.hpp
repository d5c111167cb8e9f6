// Decodes chunked HDF5 datasets in parallel. libhdf5 decodes on one thread, and repeats that for each read.
#pragma once

#include "core/io/arrays/hdf5.hpp"
#include "core/io/arrays/stored_array.hpp"

namespace sono::h5 {

constexpr int kLzfFilter = 32000;

// Reads `box` with H5Dread(), converted to `memory_type`.
void read_hyperslab(const Node& dataset, const Handle& memory_type, const Box& box, void* output);

// `layout` describes `memory_type`. The caller must hold the lock from acquire_lock().
std::shared_ptr<Store> open_chunked_store(const Node& dataset, const Handle& memory_type,
                                          const FlatLayout& layout, const Shape& chunk_shape);

}  // namespace sono::h5
