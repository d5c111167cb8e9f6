// Parses the file that the `timestamps` property names.
#pragma once

#include <string>
#include <vector>

namespace sono {

// Reads seconds from a text, CSV or .npy file. The result is not empty, not negative and strictly increasing.
std::vector<double> read_timestamps(const std::string& location);

}  // namespace sono
