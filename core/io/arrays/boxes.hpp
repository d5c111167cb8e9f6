// Index arithmetic on Box, a rectangular region of an array, and strided copies between such regions.
#pragma once

#include "core/io/arrays/stored_array.hpp"

namespace sono {

// The product of the range counts of `box`, from `first_axis` to the last axis.
int64_t count_values(const Box& box, size_t first_axis = 0);
// A range of the result has a count of 0 or less if the boxes are disjoint along its axis.
Box intersect_boxes(const Box& a, const Box& b);
// The cells that overlap `box`, in row-major order, of a grid that starts at index 0. They are not clipped.
std::vector<Box> list_grid_cells(const Box& box, const Shape& cell_shape);

// The byte strides of a row-major buffer that holds `box`.
Shape compute_strides(const Box& box, int64_t value_bytes);
// The byte offset of the first value of `region` in a row-major buffer that holds `box`.
int64_t compute_offset(const Box& box, const Box& region, int64_t value_bytes);

// Copies a block with the range counts of `region`; the range starts are ignored. Strides are in bytes.
void copy_strided(const Box& region, int64_t value_bytes, const char* input, const Shape& input_strides,
                  char* output, const Shape& output_strides);
// Copies the intersection of `input_box` and `output_box` between the row-major buffers that hold them.
void copy_intersection(const char* input, const Box& input_box, char* output, const Box& output_box,
                       int64_t value_bytes);

}  // namespace sono
