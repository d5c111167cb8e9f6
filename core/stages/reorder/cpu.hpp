#pragma once

#include "core/model/reordered_layout.hpp"

namespace sono {

// Converts reordered data from `in_layout` to `out_layout`, which must be fp32 and have the same dimensions.
// The scale in the header is copied.
void convert_reordered(const ReorderedLayout& in_layout, const void* input, const ReorderedLayout& out_layout,
                       void* output);

}  // namespace sono
