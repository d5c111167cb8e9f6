// Rendering in float64.
#pragma once

#include "tests/support/tensor.hpp"

namespace sono::test {

struct RenderOptions {
  char axis = 'y';
  int64_t layer = -1;  // of a slice; -1 for the maximum projection
  double dynamic_range = 25;
  bool uses_hot_colormap = true;
};

// Returns `row_count` x `column_count` RGBA pixels, from 0 to 255 and not rounded.
std::vector<double> compute_reference_render(const Tensor& map, const RenderOptions& options,
                                             int64_t column_count, int64_t row_count);

}  // namespace sono::test
