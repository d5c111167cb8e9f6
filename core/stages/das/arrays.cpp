#include "core/stages/das/arrays.hpp"

#include <algorithm>

#include "core/base/error.hpp"
#include "core/base/parallel.hpp"
#include "core/io/readers/npy_array.hpp"
#include "core/stages/das/transmit.hpp"

namespace sono {
namespace {

std::vector<int64_t> squeeze_shape(std::vector<int64_t> shape) {
  std::erase(shape, 1);
  return shape;
}

std::vector<float> read_table(const std::string& path, const char* property, const Grid& grid,
                              int64_t transmit_count) {
  if (path.empty()) return {};
  const std::vector<int64_t> shape{transmit_count, grid.z.count, grid.y.count, grid.x.count};
  NpyArray table = load_npy_array(path, property, transmit_count * grid.get_voxel_count());
  if (table.is_complex || (squeeze_shape(table.shape) != squeeze_shape(shape) &&
                           table.shape != std::vector{transmit_count, grid.get_voxel_count()}))
    fail(Fault::format, property, "=", path, " contains ", table.to_string(),
         "; expected real values of shape ", format_tuple(shape), ": transmit, z, y, x");
  return std::move(table.values);
}

}  // namespace

Grid read_points(const std::string& path) {
  constexpr int64_t kMaxPointCount = 1 << 22;  // the points are serialized in caps
  const NpyArray array = load_npy_array(path, "points", 3 * kMaxPointCount);
  if (array.is_complex || array.values.empty() || array.shape.empty() || array.shape.back() != 3)
    fail(Fault::format, "points=", path, " contains ", array.to_string(),
         "; expected real values of shape (N, 3), with N at most ", kMaxPointCount);
  Grid grid{{.shape = GridShape::points}};
  for (size_t i = 0; i < array.values.size(); i += 3) {
    const Vec3 point{array.values[i], array.values[i + 1], array.values[i + 2]};
    if (norm(point) > 1)
      fail(Fault::format, "points=", path, " has a point ", norm(point), " m from the origin; use metres");
    grid.points.push_back(point);
  }
  grid.x.count = std::ssize(grid.points);
  return grid;
}

TransmitArrays::TransmitArrays(const DasSettings& settings, const Grid& grid, int64_t transmit_count)
    : delays_(read_table(settings.tx_delays, "tx-delays", grid, transmit_count)),
      weights_(read_table(settings.tx_weights, "tx-weights", grid, transmit_count)) {
  if (std::ranges::any_of(delays_, [](float delay) { return std::abs(delay) > 0.1; }))
    fail(Fault::format, "tx-delays=", settings.tx_delays, " has a delay above 0.1 s; use seconds");
  // The tensor-core kernels store weights as fp16, which limits their range.
  float peak = 0;
  for (const float weight : weights_) peak = std::max(peak, std::abs(weight));
  if (!weights_.empty() && (peak < 0.01F || peak > 1000))
    fail(Fault::format, "tx-weights=", settings.tx_weights, " has a peak magnitude of ", peak,
         ", outside 0.01 to 1000; scale it to about 1");
}

void TransmitArrays::apply(const Acquisition& acquisition, int index, DasJob& job) const {
  if (delays_.empty() && weights_.empty()) return;
  TransmitModel& model = job.transmits.back();
  const int64_t voxel_count = job.grid.get_voxel_count(), offset = index * voxel_count;
  job.paths.resize(job.paths.size() + voxel_count);
  Path* paths = &job.paths[job.paths.size() - voxel_count];
  parallel_for(voxel_count, 4096, [&](int64_t begin, int64_t end) {
    for (int64_t v = begin; v < end; ++v) {
      const Vec3f position = to_float(job.grid.get_position(v) * job.samples_per_metre);
      paths[v] = compute_transmit_path(model, {job.firings.data()}, 0, position, v);
      if (!delays_.empty())
        paths[v].delay = time_to_sample(acquisition, acquisition.transmits[index], delays_[offset + v]);
      if (!weights_.empty()) paths[v].weight = weights_[offset + v];
    }
  });
  model = {.wavefront = Wavefront::table, .initial_turns = model.initial_turns};
}

}  // namespace sono
