#include "cuda/stages/das/geometry.cuh"

namespace sono::cuda {
namespace {

struct InitializeVoxel {
  GridGeometry grid;
  const Vec3* points;
  Tiling tiling;
  double scale;
  Voxel* voxels;

  __device__ void operator()(int64_t slot) const {
    const int64_t tile = slot / tiling.get_size(), tile_slot = slot % tiling.get_size();
    const int64_t x_tile_count = ceil_div<int64_t>(grid.x.count, tiling.x);
    const int64_t y_tile_count = ceil_div<int64_t>(grid.y.count, tiling.y);
    const int64_t x = tile % x_tile_count * tiling.x + tile_slot % tiling.x;
    const int64_t y = tile / x_tile_count % y_tile_count * tiling.y + tile_slot / tiling.x % tiling.y;
    const int64_t z = tile / x_tile_count / y_tile_count * tiling.z + tile_slot / tiling.x / tiling.y;
    const int index = (min(z, grid.z.count - 1) * grid.y.count + min(y, grid.y.count - 1)) * grid.x.count +
                      min(x, grid.x.count - 1);
    const bool is_valid = x < grid.x.count && y < grid.y.count && z < grid.z.count;
    voxels[slot] = {to_float(grid.get_position(index, points) * scale), is_valid ? index : ~index};
  }
};

}  // namespace

GeometryTables::GeometryTables(Device& device, const DasJob& job, const Tiling& tiling)
    : voxels_(device.allocate(sizeof(Voxel) * tiling.tile_count * tiling.get_size())),
      receivers_(device.upload_table(job.receivers)),
      elements_(device.upload_table(job.elements)),
      transmits_(device.upload_table(job.transmits)),
      firings_(device.upload_table(job.firings)),
      paths_(device.upload_table(job.paths)),
      geometry_{job.layout,
                job.carrier,
                job.aperture,
                voxels_.data<Voxel>(),
                receivers_.data<Receiver>(),
                elements_.data<int>(),
                transmits_.data<TransmitModel>(),
                {firings_.data<Firing>(), paths_.data<Path>(), job.grid.get_voxel_count()},
                tiling.tile_count,
                tiling.get_size(),
                static_cast<int>(job.receivers.size())} {
  const Memory points = device.upload_table(job.grid.points);
  const auto queue = device.make_queue();
  for_each(
      *queue, tiling.tile_count * tiling.get_size(),
      InitializeVoxel{job.grid, points.data<Vec3>(), tiling, job.samples_per_metre, voxels_.data<Voxel>()});
  queue->synchronize();
}

}  // namespace sono::cuda
