// sonoscanconvert.
#include "tests/conformance/elements.hpp"
#include "tests/stages/grid_check.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/pipeline.hpp"

namespace sono::test {
namespace {

const ConformanceRegistration kConformanceCases{{ElementRole::filter, "sonoscanconvert", make_small_power}};

using ScanConversion = OnEachDevice;
SONO_ON_EACH_DEVICE(ScanConversion);

// The input is a linear function of position, so each output value identifies its sampling position.
TEST_P(ScanConversion, PreservesPositions) {
  const auto compute_ramp = [](Vec3 p) { return 1 + dot(p, {7, 11, 13}); };
  const GridGeometry sector{GridShape::sector, {-0.6, 0.4, 81}, {}, {20e-3, 50e-3, 61}, {1e-3, 0, -15e-3}};
  GridGeometry sector_volume = sector, tilted_sector = sector,
               box{.x = {0, 9e-3, 10}, .y = {0, 9e-3, 10}, .z = {0, 9e-3, 10}};
  sector_volume.x.count = 31;
  sector_volume.y = {-0.2, 0.3, 15};
  sector_volume.z.count = 13;
  tilted_sector.x_axis = box.x_axis = {0.8, 0.6, 0};
  tilted_sector.y_axis = box.y_axis = {-0.6, 0.8, 0};
  const double area = 0.5 * (50 * 50 - 20 * 20) * 1e-6,
               volume = (std::sin(0.3) + std::sin(0.2)) * (125 - 8) * 1e-6 / 3;
  for (const auto& [geometry, expected_measure] :
       {std::pair{sector, area}, {sector_volume, volume}, {tilted_sector, area}, {box, 729e-9}}) {
    const Grid input_grid{geometry};
    Stream stream = make_map_stream(make_beamformed_stream({}, input_grid, 1), Kind::envelope);
    stream.axes.insert(stream.axes.begin(), {"transmit", 2});
    std::vector<ComplexDouble> values;
    values.reserve(stream.values());
    for (int64_t v = 0; v < stream.values(); ++v)
      values.emplace_back(compute_ramp(input_grid.get_position(v % input_grid.get_voxel_count())) *
                          (v < input_grid.get_voxel_count() ? 1 : -1));
    const Tensor output = run_single_buffer(with_device("sonoscanconvert"), make_tensor(stream, values));
    const Grid output_grid = get_grid(output);
    ASSERT_EQ(output_grid.shape, GridShape::cartesian);
    double covered_measure = 0;
    for (int64_t v = 0; v < output_grid.get_voxel_count(); ++v) {
      ASSERT_EQ(output.at(v), -output.at(output_grid.get_voxel_count() + v));
      if (output.at(v) == 0.0) continue;
      ASSERT_NEAR(output.at(v).real(), compute_ramp(output_grid.get_position(v)), 3e-4);
      covered_measure += output_grid.x.get_step() * output_grid.z.get_step() *
                         (output_grid.y.count > 1 ? output_grid.y.get_step() : 1);
    }
    EXPECT_NEAR(covered_measure / expected_measure, 1, input_grid.shape == GridShape::sector ? 0.02 : 0.15);
  }
  const Stream stream = make_map_stream(make_beamformed_stream({}, Grid{sector}, 1), Kind::power);
  expect_voxel_position(get_grid(run_single_buffer(with_device("sonoscanconvert x=-5:5:3 z=10:20:2"),
                                                   make_random_tensor(stream, 1))),
                        5, {5, 0, 20});
}

}  // namespace
}  // namespace sono::test
