// Assertions on the grid of an output.
#pragma once

#include <gtest/gtest.h>

#include "tests/support/tensor.hpp"

namespace sono::test {

inline Grid get_grid(const Tensor& tensor) { return tensor.stream.grid.value_or(Grid{}); }

inline void expect_voxel_position(const Grid& grid, int64_t voxel, Vec3 expected_mm) {
  const Vec3 actual = grid.get_position(voxel) * 1e3;
  EXPECT_LT(norm(actual - expected_mm), 1e-3) << actual.x << ", " << actual.y << ", " << actual.z;
}

}  // namespace sono::test
