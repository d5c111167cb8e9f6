#include "core/io/arrays/boxes.hpp"

#include <algorithm>
#include <cstring>
#include <span>

namespace sono {
namespace {

struct CopyAxis {
  int64_t count, input_stride, output_stride;
};

// kRunBytes is `run_bytes` as a constant, so that short copies are inlined; or 0 for any length.
template <int64_t kRunBytes>
void copy_runs(std::span<const CopyAxis> axes, int64_t run_bytes, const char* input, char* output) {
  const auto [count, input_stride, output_stride] = axes.front();
  if (axes.size() > 1) {
    for (int64_t i = 0; i < count; ++i)
      copy_runs<kRunBytes>(axes.subspan(1), run_bytes, input + i * input_stride, output + i * output_stride);
    return;
  }
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(output + i * output_stride, input + i * input_stride, kRunBytes > 0 ? kRunBytes : run_bytes);
}

}  // namespace

int64_t count_values(const Box& box, size_t first_axis) {
  int64_t value_count = 1;
  for (size_t axis = first_axis; axis < box.size(); ++axis) value_count *= box[axis].count;
  return value_count;
}

Box intersect_boxes(const Box& a, const Box& b) {
  Box result(a.size());
  for (size_t axis = 0; axis < a.size(); ++axis) {
    result[axis].first = std::max(a[axis].first, b[axis].first);
    result[axis].count = std::min(a[axis].get_end(), b[axis].get_end()) - result[axis].first;
  }
  return result;
}

std::vector<Box> list_grid_cells(const Box& box, const Shape& cell_shape) {
  Box indices(box.size());
  for (size_t axis = 0; axis < box.size(); ++axis) {
    indices[axis].first = box[axis].first / cell_shape[axis];
    indices[axis].count = ceil_div(box[axis].get_end(), cell_shape[axis]) - indices[axis].first;
  }
  std::vector<Box> cells(count_values(indices), Box(box.size()));
  for (int64_t index = 0; index < std::ssize(cells); ++index) {
    int64_t remainder = index;
    for (size_t axis = box.size(); axis-- > 0; remainder /= indices[axis].count) {
      const int64_t position = indices[axis].first + remainder % indices[axis].count;
      cells[index][axis] = {position * cell_shape[axis], cell_shape[axis]};
    }
  }
  return cells;
}

Shape compute_strides(const Box& box, int64_t value_bytes) {
  Shape strides(box.size());
  for (size_t axis = 0; axis < box.size(); ++axis) strides[axis] = count_values(box, axis + 1) * value_bytes;
  return strides;
}

int64_t compute_offset(const Box& box, const Box& region, int64_t value_bytes) {
  int64_t index = 0;
  for (size_t axis = 0; axis < box.size(); ++axis)
    index = index * box[axis].count + region[axis].first - box[axis].first;
  return index * value_bytes;
}

void copy_strided(const Box& region, int64_t value_bytes, const char* input, const Shape& input_strides,
                  char* output, const Shape& output_strides) {
  std::vector<CopyAxis> axes;
  for (size_t axis = 0; axis < region.size(); ++axis)
    if (region[axis].count != 1)
      axes.push_back({region[axis].count, input_strides[axis], output_strides[axis]});
  // Trailing axes that are contiguous on both sides form one run.
  int64_t run_bytes = value_bytes;
  while (!axes.empty() && axes.back().input_stride == run_bytes && axes.back().output_stride == run_bytes) {
    run_bytes *= axes.back().count;
    axes.pop_back();
  }
  if (axes.empty()) axes.push_back({1, 0, 0});
  switch (run_bytes) {
    case 2: return copy_runs<2>(axes, run_bytes, input, output);
    case 4: return copy_runs<4>(axes, run_bytes, input, output);
    case 8: return copy_runs<8>(axes, run_bytes, input, output);
    case 16: return copy_runs<16>(axes, run_bytes, input, output);
    default: return copy_runs<0>(axes, run_bytes, input, output);
  }
}

void copy_intersection(const char* input, const Box& input_box, char* output, const Box& output_box,
                       int64_t value_bytes) {
  const Box region = intersect_boxes(input_box, output_box);
  copy_strided(region, value_bytes, input + compute_offset(input_box, region, value_bytes),
               compute_strides(input_box, value_bytes),
               output + compute_offset(output_box, region, value_bytes),
               compute_strides(output_box, value_bytes));
}

}  // namespace sono
