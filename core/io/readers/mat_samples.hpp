// Selects the sample array in a MAT file that is not a scanner's workspace.
#pragma once

#include "core/io/arrays/mat_file.hpp"

namespace sono {

// The comma-separated names of `variables`, for error messages.
std::string format_names(const std::vector<MatVariable>& variables);

// `path` is the property `variable`, and may be empty. A real array and its counterpart, such as IData{1} and
// QData{1}, are read as one complex array.
StoredArray open_mat_samples(MatFile& file, const std::string& path);

}  // namespace sono
