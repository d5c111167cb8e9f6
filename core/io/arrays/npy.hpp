// Opens a NumPy .npy file as a StoredArray.
#pragma once

#include "core/io/arrays/stored_array.hpp"

namespace sono {

StoredArray open_npy_array(const std::string& location);

}  // namespace sono
