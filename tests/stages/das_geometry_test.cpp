// sonodas: grids, transmit selection, delay and weight arrays, and interpolation.
#include <gmock/gmock.h>

#include "tests/stages/das_check.hpp"
#include "tests/stages/grid_check.hpp"
#include "tests/stages/npy_writer.hpp"

namespace sono::test {
namespace {

using testing::HasSubstr;
using DasGeometry = DasAccuracy;
SONO_ON_EACH_DEVICE(DasGeometry);

constexpr double kDegree = kPi / 180;

std::vector<ComplexDouble> compute_expected_image(const DasCase& das_case, Tensor input, const Grid& grid,
                                                  const std::vector<int>& transmit_indices = {}) {
  for (int q = 0; Transmit& transmit : input.stream.acquisition.transmits)
    if (!transmit_indices.empty() && !std::ranges::contains(transmit_indices, q++))
      transmit.channel_map.assign(das_case.acquisition.get_channel_count(), -1);
  return compute_reference_das(input, grid, das_case.settings, list_all_voxels(grid));
}

TEST_P(DasGeometry, SupportsSectorTiltedAndPointGrids) {
  const std::string points_path =
      write_npy<double>("points", "3, 3", {0, 0, 4e-3, 1e-3, -1e-3, 5e-3, -0.4e-3, 0.3e-3, 6e-3});
  const std::vector<std::pair<std::string, Vec3>> grid_cases = {
      // properties, and the expected position of the last voxel in mm
      {"azimuth=-20:30:15 elevation=0:0:1 z=3:8:17", {4, 0, 6.9282}},
      {"azimuth=-20:0:7 elevation=-10:30:6 z=3:8:9 origin=1,0,-1", {1, 4, 5.9282}},
      {"x=-2:2:15 z=-2:2:13 origin=0,0,6 tilt=30,0,90", {1, 2, 7.7321}},
      {"points=" + points_path, {-0.4, 0.3, 6}}};
  for (const auto& [properties, last_position] : grid_cases) {
    DasCase das_case{.settings = {}, .properties = properties};
    das_case.acquisition.elements = make_matrix_probe(7, 5, 0.41e-3, 0.53e-3);
    const Grid grid =
        get_grid(run_single_buffer(with_device(das_case.format_element()), das_case.make_input()));
    expect_voxel_position(grid, grid.get_voxel_count() - 1, last_position);
    check_case(das_case, properties);
  }
}

TEST_P(DasGeometry, WindowsEachSyntheticApertureTransmit) {
  for (const auto& elements : {make_linear_probe(24, 0.3e-3), make_convex_probe(26, 0.33e-3, 12e-3),
                               make_row_column_probe(9, 8, 0.3e-3, 0.35e-3)}) {
    DasCase das_case{.settings = {.x = "-9:9:19", .y = "-4:4:3", .z = "1:6:6", .f_number = 0},
                     .frame_count = 5};
    std::vector<double> zeros(elements.size()), apodization = zeros;
    apodization.back() = 1;
    das_case.acquisition.elements = elements;
    das_case.acquisition.element_width = 0.3e-3;
    das_case.acquisition.transmits = {{.wave = Wave::diverging, .source = elements[1].position},
                                      {.wave = Wave::delays, .delays = zeros, .apodization = apodization}};
    check_case(das_case);
    const std::vector<ComplexDouble> uncompounded_image =
        run_single_buffer(with_device(das_case.format_element()) + " compound=false", das_case.make_input())
            .get_values();
    EXPECT_GT(std::ranges::count(uncompounded_image, ComplexDouble{}), std::ssize(uncompounded_image) / 4);
  }
}

TEST(DefaultGrid, MatchesProbeType) {
  const auto get_default_grid = [](std::vector<Element> elements, int sample_count,
                                   const std::string& properties = "") {
    DasCase das_case{.frame_count = 1, .sample_count = sample_count};
    das_case.acquisition.elements = std::move(elements);
    das_case.acquisition.transmits = {{}};
    return get_grid(run_single_buffer("sonodas " + properties, das_case.make_input()));
  };
  EXPECT_EQ(get_default_grid(make_linear_probe(24, 0.3e-3), 200).shape, GridShape::cartesian);
  EXPECT_EQ(get_default_grid(make_row_column_probe(6, 6, 0.15e-3, 0.15e-3), 40).shape, GridShape::cartesian);
  EXPECT_EQ(get_default_grid(make_linear_probe(24, 0.15e-3), 200, "x=-1:1:3").shape, GridShape::cartesian);

  const Grid phased_grid = get_default_grid(make_linear_probe(24, 0.15e-3), 200, "f-number=0");
  EXPECT_EQ(phased_grid.shape, GridShape::sector);
  EXPECT_NEAR(phased_grid.x.last, 45 * kDegree, 1e-9);
  EXPECT_EQ(phased_grid.y.count, 1);
  EXPECT_NEAR(phased_grid.z.last, 199 / 6.1e6 * 770, 1e-8);
  EXPECT_NEAR(get_default_grid(make_linear_probe(24, 0.15e-3), 200).x.last, 29.6 * kDegree, kDegree);
  EXPECT_GT(get_default_grid(make_matrix_probe(8, 8, 0.15e-3, 0.15e-3), 60).y.last, 25 * kDegree);

  const std::vector<Element> arc_elements = make_convex_probe(24, 0.3e-3, 10e-3);
  const Grid convex_grid = get_default_grid(arc_elements, 90, "z=0:5:6");
  expect_voxel_position(convex_grid, 0, arc_elements[0].position * 1e3);
  expect_voxel_position(convex_grid, convex_grid.get_voxel_count() - 1,
                        arc_elements[23].position * 1e3 + arc_elements[23].normal * 5);
  EXPECT_GT(get_default_grid(arc_elements, 90, "grid=cartesian").x.last, 2 * arc_elements[23].position.x);

  std::vector<Element> ring_elements = make_convex_probe(36, 2 * kPi * 5e-3 / 36, 5e-3);
  for (Element& element : ring_elements) element.normal = element.normal * -1;
  EXPECT_NEAR(get_default_grid(ring_elements, 90).z.first, -10e-3, 1e-4);
  for (Element& e : ring_elements) {
    std::swap(e.position.y, e.position.z);
    std::swap(e.normal.y, e.normal.z);
  }
  EXPECT_EQ(get_default_grid(ring_elements, 90).z, AxisRange{});
}

TEST(DefaultGrid, FollowsProbeOffset) {
  const auto get_default_grid = [](std::vector<Element> elements, double z_offset, const char* das_element) {
    DasCase das_case{.frame_count = 1, .sample_count = 90};
    for (Element& element : elements) element.position.z += z_offset;
    das_case.acquisition.elements = std::move(elements);
    das_case.acquisition.transmits = {{.time = -z_offset / 1540}};
    return get_grid(run_single_buffer(das_element, das_case.make_input()));
  };
  for (const auto& probe :
       {make_linear_probe(25, 0.3e-3), make_linear_probe(25, 0.15e-3), make_convex_probe(25, 0.3e-3, 20e-3)})
    for (const char* das_element : {"sonodas", "sonodas grid=cartesian"}) {
      const Grid original_grid = get_default_grid(probe, 0, das_element),
                 shifted_grid = get_default_grid(probe, 20e-3, das_element);
      expect_voxel_position(shifted_grid, 0, original_grid.get_position(0) * 1e3 + Vec3{0, 0, 20});
      expect_voxel_position(
          shifted_grid, shifted_grid.get_voxel_count() - 1,
          original_grid.get_position(original_grid.get_voxel_count() - 1) * 1e3 + Vec3{0, 0, 20});
    }
}

TEST(DefaultGrid, RejectsDepthsOutsideRecord) {
  DasCase das_case{.frame_count = 1};
  das_case.acquisition.transmits = {{.start_time = 5e-6}};
  EXPECT_THAT(get_single_error(run_chain("sonodas z=0.005:0.03:9", {das_case.make_input()})),
              HasSubstr("in millimetres"));
  das_case.acquisition.pulse_delay = 5e-4;
  EXPECT_THAT(get_single_error(run_chain("sonodas", {das_case.make_input()})), HasSubstr("pulse_delay"));
}

TEST_P(DasGeometry, SelectsTransmitsWithAndWithoutCompounding) {
  for (const int frame_count : {1, 35, 131})
    for (const auto& [precision, tolerance] : {std::pair{"fp32", 2e-4}, {"fp16", 1e-3}}) {
      DasCase das_case{
          .settings = {.x = "-2:2:5", .z = "3:6:5"}, .frame_count = frame_count, .sample_count = 40};
      das_case.acquisition.transmits = make_steered_transmits(5, 3e-6);
      const Tensor input = das_case.make_input();
      const std::string chain = concat(with_device("sonoreorder"), " precision=", precision, " ! ",
                                       das_case.format_element(), " transmits=\"4, 0-1\"");
      const Tensor compounded_image = run_single_buffer(chain, input),
                   uncompounded_image = run_single_buffer(chain + " compound=false", input);
      expect_within(compute_relative_error(
                        compounded_image.get_values(),
                        compute_expected_image(das_case, input, get_grid(compounded_image), {0, 1, 4})),
                    tolerance, precision, chain);
      EXPECT_EQ(uncompounded_image.stream.get_axis_names(), "transmit,z,y,x,frame");
      EXPECT_EQ(uncompounded_image.stream.acquisition.transmits.at(0), das_case.acquisition.transmits[4]);
      std::vector<ComplexDouble> expected;
      for (const int q : {4, 0, 1})
        expected.append_range(compute_expected_image(das_case, input, get_grid(uncompounded_image), {q}));
      expect_within(compute_relative_error(uncompounded_image.get_values(), expected), tolerance, precision,
                    chain);
    }
}

// `wrong_direction_input` has incorrect transmit directions, which the tx-delays array must override.
TEST_P(DasGeometry, AppliesDelayAndWeightArrays) {
  DasCase das_case;
  das_case.acquisition.lens_delay = 0.2e-6;
  das_case.settings.tx_window = TransmitWindow::none;
  const Tensor input = das_case.make_input();
  const Grid grid = get_grid(run_single_buffer(das_case.format_element(), input));
  std::vector<double> delays;
  std::vector<float> weights;
  std::vector<ComplexDouble> expected(grid.get_voxel_count() * das_case.frame_count);
  Tensor wrong_direction_input = input;
  for (int q = 0; q < 2; ++q) {
    const Transmit& transmit = das_case.acquisition.transmits[q];
    const std::vector<ComplexDouble> single_transmit_image =
        compute_expected_image(das_case, input, grid, {q});
    for (int64_t v = 0; v < grid.get_voxel_count(); ++v) {
      delays.push_back(transmit.time + dot(transmit.direction, grid.get_position(v)) / 1540);
      weights.push_back(static_cast<float>((v + 3 * q) % 7 - 1) / 4);
      for (int f = 0; f < das_case.frame_count; ++f)
        expected[v * das_case.frame_count + f] +=
            single_transmit_image[v * das_case.frame_count + f] * double{weights.back()};
    }
    wrong_direction_input.stream.acquisition.transmits[q].direction = {0, 0, 1};
  }
  const std::string weights_property = " tx-weights=" + write_npy("weights", "2, 23, 27", weights);
  const std::string delays_property = " tx-delays=" + write_npy("delays", "2, 23, 1, 27", delays);
  for (const auto& [precision, chain] : list_variants(das_case, GetParam(), GetParam())) {
    const double tolerance = precision == "fp16" ? 1e-3 : 2e-4;
    expect_within(
        compute_relative_error(run_single_buffer(chain + weights_property, input).get_values(), expected),
        tolerance, precision, chain);
    expect_within(compute_relative_error(run_single_buffer(concat(chain, weights_property, delays_property),
                                                           wrong_direction_input)
                                             .get_values(),
                                         expected),
                  tolerance, precision, chain);
    expect_within(compute_relative_error(
                      run_single_buffer(concat(chain, delays_property, " transmits=1"), wrong_direction_input)
                          .get_values(),
                      compute_expected_image(das_case, input, grid, {1})),
                  tolerance, precision, chain);
  }
}

TEST_P(DasGeometry, AppliesInterpolationAndCoherenceFactor) {
  for (const auto& [name, interpolation] : {std::pair{"nearest", SampleInterpolation::nearest},
                                            {"cubic", SampleInterpolation::cubic},
                                            {"linear", SampleInterpolation::linear}})
    for (const auto& [precision, frame_count] : {std::pair{"fp32", 1}, {"fp32", 37}, {"fp16", 11}}) {
      const bool uses_coherence = interpolation == SampleInterpolation::linear || frame_count == 1;
      DasCase das_case{.settings = {.x = "-2.1:1.9:7",
                                    .z = "0:14.3:19",
                                    .interpolation = interpolation,
                                    .coherence_factor = uses_coherence},
                       .frame_count = frame_count,
                       .sample_count = 60};
      const std::string chain =
          concat(with_device("sonoreorder"), " precision=", precision, " ! ", das_case.format_element(),
                 " interpolation=", name, " coherence-factor=", uses_coherence);
      const Tensor output = run_single_buffer(chain, das_case.make_input());
      expect_within(
          compute_relative_error(output.get_values(),
                                 compute_expected_image(das_case, das_case.make_input(), get_grid(output))),
          frame_count == 11 ? 1e-3 : 2e-4, precision, chain);
    }
}

TEST(GeometrySettings, InvalidValuesGiveSpecificErrors) {
  const std::string wrong_shape_path = write_npy<double>("wrong", "2, 2", {1, 2, 3, 4}),
                    out_of_range_path = write_npy<double>("far", "3,", {0, 0, 20});
  const std::string single_voxel_das = "sonodas x=0:0:1 z=5:5:1 ";
  const std::map<std::string, std::string> expected_errors = {
      {"sonodas transmits=2", "valid indices are 0 to 1"},
      {"sonodas transmits=0,0-1", "twice"},
      {"sonodas transmits=1-0", "ascending"},
      {"sonodas transmits=0.5", "0,2,5-8"},
      {"sonodas x=0:1:2 azimuth=0:1:2", "one kind"},
      {"sonodas azimuth=-200:0:9", "180"},
      {"sonodas tilt=5", "X,Y,Z"},
      {"sonodas points=" + wrong_shape_path, "(N, 3)"},
      {"sonodas points=" + out_of_range_path, "metres"},
      {"sonodas points=missing.npy", "points=missing.npy"},
      {"sonodas z=1:2:3 points=" + out_of_range_path, "full grid"},
      {single_voxel_das + "tx-delays=" + wrong_shape_path, "(2, 1, 1, 1)"},
      {single_voxel_das + "tx-delays=" + write_npy<double>("late", "2,", {0, 6.5}), "seconds"},
      {single_voxel_das + "tx-weights=" + write_npy<double>("nan", "2,", {0, NAN}), "NaN"},
      {single_voxel_das + "tx-weights=" + write_npy<double>("tiny", "2,", {0, 1e-6}), "scale it"},
      {"sonodas interpolation=cubic kernel=direct", "kernel=auto"},
      {"sonodemod fir=" + out_of_range_path, "already IQ"},
      {"sonodas ! sonobmode ! sonoscanconvert y=-1:1:3", "y=-1:1:3"},
      {"sonodas ! sonobmode ! sonoscanconvert z=100:200:3", "millimetres"},
      {"sonodas points=" + write_npy<double>("one", "3,", {0, 0, 5e-3}) + " ! sonobmode ! sonoscanconvert",
       "list of points"}};
  for (const auto& [chain, expected_error] : expected_errors)
    EXPECT_THAT(get_single_error(run_chain(chain, {DasCase{}.make_input()})), HasSubstr(expected_error))
        << chain;
}

}  // namespace
}  // namespace sono::test
