#include "tests/reference/render.hpp"

#include <gmock/gmock.h>

#include "core/base/error.hpp"
#include "tests/conformance/elements.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/pipeline.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

using testing::HasSubstr;

const ConformanceRegistration kConformanceCases{{ElementRole::filter, "sonorender", make_small_power}};

const Grid kPlane = make_cartesian_grid({-0.01, 0.01, 41}, {}, {0.005, 0.015, 37});
const Grid kVolume = make_cartesian_grid({-0.004, 0.004, 17}, {-0.002, 0.002, 9}, {0.005, 0.007, 13});

Stream make_map_stream(const Grid& grid, Kind kind = Kind::power) {
  return make_map_stream(make_beamformed_stream({}, grid, 1), kind);
}

// Returns log-normal values with a range of about 50 dB.
std::vector<ComplexDouble> make_speckle(const Grid& grid) {
  std::vector<ComplexDouble> values = make_random_values(grid.get_voxel_count(), 3);
  for (ComplexDouble& value : values) value = std::pow(10, value.real() * 0.8);
  return values;
}

using Colour = std::array<int, 4>;

Colour get_pixel(const Tensor& picture, int64_t x, int64_t y) {
  const auto pixel = picture.as<uint8_t>().subspan(4 * (y * picture.stream.size("column") + x));
  return {pixel[0], pixel[1], pixel[2], pixel[3]};
}

// Returns a Gaussian spot at `centre`, with a standard deviation of 0.4 mm.
Tensor make_spot(const Grid& grid, Vec3 centre) {
  std::vector<ComplexDouble> values(grid.get_voxel_count());
  for (int64_t voxel = 0; voxel < grid.get_voxel_count(); ++voxel)
    values[voxel] = std::exp(-std::pow(norm(grid.get_position(voxel) - centre) / 4e-4, 2) / 2);
  return make_tensor(make_map_stream(grid), values);
}

// The centroid and standard deviation of the red channel in a range of columns, in pixels from the top left.
struct Blob {
  double x = 0, y = 0, sigma_x = 0, sigma_y = 0;

  explicit Blob(const Tensor& picture, int64_t begin_column = 0, int64_t end_column = INT_MAX) {
    double weight_sum = 0;
    for (int64_t row = 0; row < picture.stream.size("row"); ++row) {
      for (int64_t column = begin_column; column < std::min(end_column, picture.stream.size("column"));
           ++column) {
        const double red = get_pixel(picture, column, row)[0], u = static_cast<double>(column) + 0.5,
                     v = static_cast<double>(row) + 0.5;
        weight_sum += red;
        x += red * u;
        y += red * v;
        sigma_x += red * u * u;
        sigma_y += red * v * v;
      }
    }
    x /= weight_sum;
    y /= weight_sum;
    sigma_x = std::sqrt(sigma_x / weight_sum - x * x);
    sigma_y = std::sqrt(sigma_y / weight_sum - y * y);
  }
};

// An 8 mm cube, and a position offset by (2, -1, 1.5) mm from its centre.
const Grid kCube = make_cartesian_grid({-0.0039, 0.0039, 40}, {-0.0039, 0.0039, 40}, {0.0061, 0.0139, 40});
constexpr Vec3 kSpot{0.002, -0.001, 0.0115};

class Rendering : public OnEachDevice {
 protected:
  static Tensor render_map(const std::string& properties, const Tensor& map) {
    return run_single_buffer(with_device("sonorender " + properties), map);
  }

  static Tensor render_at_size(const std::string& size_caps, const std::string& properties,
                               const Tensor& map) {
    return run_single_buffer(with_device("sonorender " + properties) + " ! video/x-raw," + size_caps, map);
  }

  static void expect_picture(const Tensor& picture, const Tensor& map, const RenderOptions& options) {
    const auto expected =
        compute_reference_render(map, options, picture.stream.size("column"), picture.stream.size("row"));
    const auto actual = picture.as<uint8_t>();
    ASSERT_EQ(actual.size(), expected.size());
    double max_error = 0;
    for (size_t i = 0; i < actual.size(); ++i)
      max_error = std::max(max_error, std::abs(actual[i] - expected[i]));
    EXPECT_LT(max_error, 0.52);  // 0.5 for rounding to bytes, plus float32 error
  }

  static std::pair<int64_t, int64_t> get_picture_size(const Grid& grid, const std::string& properties = "") {
    const Stream picture =
        render_map(properties, make_tensor(make_map_stream(grid), make_speckle(grid))).stream;
    return {picture.size("column"), picture.size("row")};
  }
};
SONO_ON_EACH_DEVICE(Rendering);

TEST_P(Rendering, MatchesReferenceIn2D) {
  const Tensor power = make_tensor(make_map_stream(kPlane), make_speckle(kPlane));
  expect_picture(render_map("", power), power, {});
  expect_picture(render_map("colormap=gray dynamic-range=45", power), power,
                 {.dynamic_range = 45, .uses_hot_colormap = false});
  const Tensor envelope = make_tensor(make_map_stream(kPlane, Kind::envelope), make_speckle(kPlane));
  expect_picture(render_map("", envelope), envelope, {.dynamic_range = 60, .uses_hot_colormap = false});
}

TEST_P(Rendering, ProjectsVolumeAlongEachAxis) {
  const Tensor map = make_tensor(make_map_stream(kVolume), make_speckle(kVolume));
  expect_picture(render_map("", map), map, {.axis = 'y'});
  expect_picture(render_map("axis=x", map), map, {.axis = 'x'});
  expect_picture(render_map("axis=z", map), map, {.axis = 'z'});
}

TEST_P(Rendering, SlicesVolumeWithGlobalGain) {
  const Tensor map = make_tensor(make_map_stream(kVolume), make_speckle(kVolume));
  expect_picture(render_map("view=slice", map), map, {.layer = 4});
  expect_picture(render_map("view=slice slice-offset=-2", map), map, {.layer = 0});
  expect_picture(render_map("view=slice axis=x slice-offset=1.1", map), map, {.axis = 'x', .layer = 10});
  expect_picture(render_map("view=slice axis=z slice-offset=1", map), map, {.axis = 'z', .layer = 12});
}

TEST_P(Rendering, PreservesAspectRatioWithEvenDimensions) {
  using Size = std::pair<int64_t, int64_t>;
  EXPECT_EQ(get_picture_size(make_cartesian_grid({0, 0.019, 20}, {}, {0, 0.0099, 100})), Size(512, 256));
  EXPECT_EQ(get_picture_size(make_cartesian_grid({0, 0.0099, 100}, {}, {0, 0.1, 1001})), Size(100, 1002));
  EXPECT_EQ(get_picture_size(make_cartesian_grid({}, {0, 0.009, 10}, {0, 0.039, 40})),
            Size(128, 512));  // the y-z plane
  EXPECT_EQ(get_picture_size(make_cartesian_grid({}, {}, {0, 0.1, 10001})), Size(2, 4096));
  EXPECT_EQ(get_picture_size(make_cartesian_grid({}, {}, {})), Size(512, 512));
}

TEST_P(Rendering, DrawsDepthDownwardsForReversedGrid) {
  const Grid reversed_grid = make_cartesian_grid({0.01, -0.01, 41}, {}, {0.015, 0.005, 37});
  const std::vector<ComplexDouble> values = make_speckle(kPlane);
  expect_picture(
      render_map("", make_tensor(make_map_stream(reversed_grid), {values.rbegin(), values.rend()})),
      make_tensor(make_map_stream(kPlane), values), {});
}

TEST_P(Rendering, DrawsZerosAndNanAsBlack) {
  for (const double value : {0.0F, -1.0F, NAN, INFINITY}) {
    const Tensor picture = render_map(
        "",
        make_tensor(make_map_stream(kVolume), std::vector<ComplexDouble>(kVolume.get_voxel_count(), value)));
    const auto pixels = picture.as<uint32_t>();
    EXPECT_EQ(std::count(pixels.begin(), pixels.end(), GUINT32_FROM_BE(0xFF)), pixels.size()) << value;
  }
}

TEST_P(Rendering, NonFiniteValuesDoNotAffectOtherPixels) {
  std::vector<ComplexDouble> values = make_speckle(kPlane);
  values.front() = values[700] = NAN;
  values.back() = INFINITY;
  const Tensor map = make_tensor(make_map_stream(kPlane), values);
  expect_picture(render_map("", map), map, {});
}

TEST_P(Rendering, AppliesLivePropertyChanges) {
  const Tensor map = make_tensor(make_map_stream(kVolume), make_speckle(kVolume));
  Pipeline pipeline("appsrc name=in format=time ! " + with_device("sonorender name=r") +
                    " ! appsink name=out sync=false");
  pipeline.play();
  const auto set_and_expect = [&](const char* property, const char* value, const RenderOptions& options) {
    gst_util_set_object_arg(G_OBJECT(pipeline.get_element("r")), property, value);
    pipeline.push(map);
    expect_picture(pipeline.pull().value(), map, options);
  };
  set_and_expect("view", "slice", {.layer = 4});
  set_and_expect("slice-offset", "1", {.layer = 6});
  set_and_expect("slice-offset", "50", {.layer = 6});  // rejected
  set_and_expect("axis", "x", {.axis = 'x', .layer = 10});
  EXPECT_THAT(pipeline.finish().warnings, testing::ElementsAre(HasSubstr("slice-offset=50")));
}

TEST_P(Rendering, RejectsUnsupportedInput) {
  const Tensor volume = make_tensor(make_map_stream(kVolume), make_speckle(kVolume));
  EXPECT_THAT(get_single_error(run_chain(with_device("sonorender view=slice slice-offset=3"), {volume})),
              HasSubstr("extends 2 mm"));
  Grid point_grid = make_cartesian_grid({0, 0, 2}, {}, {});
  point_grid.shape = GridShape::points;
  point_grid.points = {{0, 0, 0.01}, {0, 0, 0.02}};
  EXPECT_THAT(get_single_error(
                  run_chain(with_device("sonorender"), {make_tensor(make_map_stream(point_grid), {1, 2})})),
              HasSubstr("on a grid"));
  EXPECT_THAT(get_single_error(
                  run_chain(with_device("sonorender"),
                            {make_tensor(make_map_stream(kPlane, Kind::velocity), make_speckle(kPlane))})),
              HasSubstr("set velocity-range"));
}

TEST_P(Rendering, ProjectsFromAnyAngle) {
  const Tensor map = make_spot(kCube, kSpot);
  for (const auto& [azimuth, elevation] : {std::pair{30.0, 0.0}, {90.0, 0.0}, {-140.0, 25.0}, {0.0, 90.0}}) {
    const Tensor picture =
        render_map(concat("colormap=gray azimuth=", azimuth, " elevation=", elevation), map);
    const double a = azimuth * kPi / 180, e = elevation * kPi / 180;
    const auto width = static_cast<double>(picture.stream.size("column")),
               height = static_cast<double>(picture.stream.size("row"));
    const double pixels_per_mm = width / std::hypot(8, 8), view_depth = -std::cos(a) - 2 * std::sin(a);
    const Blob blob(picture);
    EXPECT_NEAR((blob.x - width / 2) / pixels_per_mm, 2 * std::cos(a) - std::sin(a), 0.03) << azimuth;
    EXPECT_NEAR((blob.y - height / 2) / pixels_per_mm, 1.5 * std::cos(e) + view_depth * std::sin(e), 0.03)
        << azimuth;
    EXPECT_NEAR(blob.sigma_x / blob.sigma_y, 1, 0.02) << azimuth;
  }
}

TEST_P(Rendering, RightAngleRotationMatchesAxisViews) {
  const auto compute_spot_angle = [](const char* view) {
    const Tensor picture = render_map(concat("colormap=gray ", view), make_spot(kCube, kSpot));
    const Blob blob(picture);
    return std::atan2(2 * blob.y - static_cast<double>(picture.stream.size("row")),
                      2 * blob.x - static_cast<double>(picture.stream.size("column")));
  };
  EXPECT_NEAR(compute_spot_angle("azimuth=90"), compute_spot_angle("axis=x"), 0.02);
  EXPECT_NEAR(compute_spot_angle("elevation=90"), compute_spot_angle("axis=z"), 0.02);
}

TEST_P(Rendering, RetainsRotationAndTimestampsAcrossGridChange) {
  const Tensor map = make_spot(kCube, kSpot);
  std::vector<Tensor> maps{make_spot(kVolume, {0, 0, 0.006}), map};
  maps[0].timing.time = 0;
  maps[1].timing.time = 2'000'000'000;
  EXPECT_TRUE(run_chain(with_device("sonorender rotation-speed=30"), maps).outputs.at(1).bytes ==
              render_map("azimuth=60", map).bytes);
  EXPECT_EQ(run_chain(with_device("sonorender orbit-frames=2"), maps).outputs.at(2).timing.time, 80'000'000);
}

TEST_P(Rendering, AppliesRotationSpeedAndOrbitFrames) {
  const Tensor map = make_tensor(make_map_stream(kVolume), make_speckle(kVolume));
  std::vector<Tensor> maps(2, map);
  maps[0].timing.time = 5'000'000'000;
  maps[1].timing.time = 7'000'000'000;
  const Tensor rotated_picture = render_map("azimuth=60", map);
  EXPECT_TRUE(run_chain(with_device("sonorender rotation-speed=30"), maps).outputs.at(1).bytes ==
              rotated_picture.bytes);
  const PipelineResult orbit_result = run_chain(with_device("sonorender orbit-frames=6"), {map});
  ASSERT_EQ(orbit_result.outputs.size(), 6U);
  EXPECT_TRUE(orbit_result.outputs[1].bytes == rotated_picture.bytes);
  EXPECT_EQ(orbit_result.outputs[5].timing.time, 200'000'000);
}

TEST_P(Rendering, DrawsThreePlanesAtEqualScale) {
  const Tensor picture =
      render_map("colormap=gray view=planes plane-x=2 plane-y=-1 plane-z=1.5", make_spot(kCube, kSpot));
  ASSERT_EQ(picture.stream.size("row"), 512);
  const int64_t pitch = (picture.stream.size("column") - 512) / 2;
  int64_t left_column = 0;
  for (const auto& [horizontal_mm, vertical_mm] : {std::pair{2.0, 1.5}, {-1.0, 1.5}, {2.0, -1.0}}) {
    const Blob blob(picture, left_column, left_column + 512);
    EXPECT_NEAR(blob.x - static_cast<double>(left_column), 256 + 64 * horizontal_mm, 1);
    EXPECT_NEAR(blob.y, 256 + 64 * vertical_mm, 1);
    left_column += pitch;
  }
}

// Two spots, 3 mm apart in x and 2 mm in z, must stay circular and keep their relative direction.
TEST_P(Rendering, DrawsSectorAndTiltedGridsInProbeCoordinates) {
  Grid sector_grid = make_cartesian_grid({-0.6, 0.6, 101}, {}, {0.004, 0.015, 81}), tilted_grid = kCube;
  sector_grid.shape = GridShape::sector;
  Grid sector_volume = sector_grid;
  sector_volume.x.count = sector_volume.z.count = 61;
  sector_volume.y = {-0.2, 0.2, 21};
  tilted_grid.z = tilted_grid.x;
  tilted_grid.origin = {0, 0, 0.01};
  tilted_grid.x_axis = {0.8, 0, -0.6};
  tilted_grid.z_axis = {0.6, 0, 0.8};
  Grid plane_grid = tilted_grid;
  plane_grid.y = {};
  for (const Grid& grid : {sector_grid, sector_volume, tilted_grid, plane_grid}) {
    const Blob first_blob(render_map("colormap=gray dynamic-range=12", make_spot(grid, {-0.001, 0, 0.009})));
    const Blob second_blob(render_map("colormap=gray dynamic-range=12", make_spot(grid, {0.002, 0, 0.011})));
    EXPECT_GT(second_blob.x, first_blob.x + 50) << to_json(grid);
    EXPECT_NEAR((second_blob.y - first_blob.y) / (second_blob.x - first_blob.x), 2.0 / 3, 0.01)
        << to_json(grid);
    EXPECT_NEAR(second_blob.sigma_x / second_blob.sigma_y, 1, 0.03) << to_json(grid);
  }
  const Tensor sector_picture =
      render_map("colormap=viridis threshold=0.1",
                 make_tensor(make_map_stream(sector_grid),
                             std::vector<ComplexDouble>(sector_grid.get_voxel_count(), 1)));
  EXPECT_EQ(get_pixel(sector_picture, 5, 5), (Colour{0, 0, 0, 0}));
  EXPECT_EQ(get_pixel(sector_picture, sector_picture.stream.size("column") / 2, 100),
            (Colour{0xfd, 0xe7, 0x25, 255}));
}

TEST_P(Rendering, DrawsPlanarSectorAndRejectsCurvedSurface) {
  Grid sector_grid{{GridShape::sector, {0.35, 0.35, 1}, {-0.5, 0.5, 61}, {0.004, 0.015, 61}}};
  Tensor map = make_spot(sector_grid, compute_direction(0.35, 0.2) * 0.011);
  const Blob rotated_blob(render_map("colormap=gray", map));
  sector_grid.x = {};
  map.stream.grid = sector_grid;
  const Blob unrotated_blob(render_map("colormap=gray", map));
  EXPECT_LT(std::hypot(rotated_blob.x - unrotated_blob.x, rotated_blob.y - unrotated_blob.y), 0.5);
  EXPECT_NEAR(rotated_blob.sigma_x / rotated_blob.sigma_y, 1, 0.03);

  const AxisRange angles{-0.5, 0.5, 9};
  for (const GridGeometry& curved_geometry :
       {GridGeometry{GridShape::sector, angles, {0.2, 0.2, 1}, {0.004, 0.015, 9}},
        GridGeometry{GridShape::sector, angles, angles, {0.01, 0.01, 1}}})
    for (const char* element : {"sonorender", "sonoscanconvert"})
      EXPECT_THAT(get_single_error(run_chain(with_device(element), {make_spot(Grid{curved_geometry}, {})})),
                  HasSubstr("is curved"));
}

TEST_P(Rendering, ColoursSignedValuesAndAppliesThreshold) {
  const Grid row_grid = make_cartesian_grid({0, 0.004, 5}, {}, {});
  const auto render_colours = [&](const std::string& properties, const Tensor& map) {
    const Tensor picture = render_at_size("width=5,height=1", properties, map);
    std::vector<Colour> colours(5);
    for (int x = 0; x < 5; ++x) colours[x] = get_pixel(picture, x, 0);
    return colours;
  };
  const std::vector<Colour> diverging_colours{
      {0, 255, 255, 255}, {0, 61, 204, 255}, {0, 0, 0, 0}, {204, 0, 0, 255}, {255, 255, 0, 255}};
  EXPECT_EQ(
      render_colours("velocity-range=0.1 threshold=0.1",
                     make_tensor(make_map_stream(row_grid, Kind::velocity), {-0.2, -0.04, 0, 0.04, 0.1})),
      diverging_colours);
  const Tensor change_map = make_tensor(make_map_stream(row_grid, Kind::activation), {-50, -20, NAN, 20, 70});
  EXPECT_EQ(render_colours("threshold=0.1", change_map), diverging_colours);
  EXPECT_EQ(render_colours("colormap=gray threshold=0.5", change_map),
            (std::vector<Colour>{
                {0, 0, 0, 0}, {0, 0, 0, 0}, {0, 0, 0, 0}, {102, 102, 102, 0}, {255, 255, 255, 255}}));
  EXPECT_EQ(render_colours("colormap=viridis", change_map)[0], (Colour{0x44, 0x01, 0x54, 255}));
  Stream direction_stream = make_map_stream(row_grid);
  direction_stream.axes.insert(direction_stream.axes.begin(), {"direction", 2});
  EXPECT_EQ(render_colours("dynamic-range=50 threshold=0.1",
                           make_tensor(direction_stream, {9, 0, 0, 1, 1000, 1000, 1, 0, 0.5, 0})),
            diverging_colours);
}

TEST_P(Rendering, AutoGainIgnoresTransientsAndTracksSteps) {
  const Grid two_voxel_grid = make_cartesian_grid({0, 0.001, 2}, {}, {});
  Stream stream = make_map_stream(two_voxel_grid);
  stream.rate = 10;
  const auto render_grey_levels = [&](const std::string& properties, const std::vector<double>& peaks) {
    std::vector<Tensor> maps = make_sequence(stream, static_cast<int>(peaks.size()));
    for (size_t i = 0; i < peaks.size(); ++i) maps[i].bytes = make_tensor(stream, {0.1, peaks[i]}).bytes;
    std::vector<int> grey_levels;
    for (const Tensor& picture :
         run_chain(with_device("sonorender colormap=gray dynamic-range=50 " + properties), maps).outputs)
      grey_levels.push_back(get_pixel(picture, 0, 0)[0]);
    return grey_levels;
  };
  EXPECT_THAT(render_grey_levels("", {1, 1000, 1, 1.3, 0.8, 1000, 1000, 1000}),
              testing::ElementsAre(204, 204, 204, 204, 204, 204, 204, 51));
  EXPECT_THAT(render_grey_levels("gain-time=0", {1, 10}), testing::ElementsAre(204, 153));
  EXPECT_THAT(render_grey_levels("gain-time=0.1", {1, 5}), testing::ElementsAre(204, 181));  // 63% of 7 dB
  EXPECT_THAT(render_grey_levels("reference=100 gain=10", {1, 1e6}), testing::ElementsAre(153, 153));
}

TEST_P(Rendering, ScalesToDownstreamSize) {
  const Tensor map = make_spot(kCube, kSpot);
  EXPECT_EQ(render_at_size("width=200", "", map).stream.size("row"), 200);
  EXPECT_EQ(render_at_size("height=1000", "", map).stream.size("column"), 1000);
  EXPECT_EQ(render_at_size("width=[16,300],height=[16,100]", "", map).stream.size("column"), 100);
  // A compositor requests interlace-mode once it has a second input.
  const Blob blob(render_at_size("width=400,height=160,interlace-mode=progressive", "colormap=gray", map));
  EXPECT_NEAR(blob.x, 200 + 2 * 20, 0.3);
  EXPECT_NEAR(blob.y, 80 + 1.5 * 20, 0.3);
  EXPECT_NEAR(blob.sigma_x / blob.sigma_y, 1, 0.02);
  for (const char* small_size_caps : {"width=1,height=1", "width=300,height=3", "width=3,height=300"})
    EXPECT_FALSE(render_at_size(small_size_caps, "view=planes scale=true colorbar=true", map).bytes.empty());

  const Grid fine_grid = make_cartesian_grid({0, 0.0399, 400}, {}, {0, 0.0039, 40});
  std::vector<ComplexDouble> line(fine_grid.get_voxel_count());
  for (int z = 0; z < 40; ++z) line[z * 400 + 200] = 1;
  EXPECT_NEAR(
      get_pixel(render_at_size("width=100", "colormap=gray", make_tensor(make_map_stream(fine_grid), line)),
                50, 5)[0],
      64, 1);
}

TEST_P(Rendering, RenegotiatesSizeWhilePlaying) {
  const Tensor map = make_tensor(make_map_stream(kPlane), make_speckle(kPlane));
  Pipeline pipeline("appsrc name=in format=time ! " + with_device("sonorender") +
                    " ! capsfilter name=size ! appsink name=out sync=false");
  pipeline.play();
  for (const std::string size_caps : {"width=300", "width=120,height=90", "height=200"}) {
    gst_util_set_object_arg(G_OBJECT(pipeline.get_element("size")), "caps",
                            ("video/x-raw," + size_caps).c_str());
    pipeline.push(map);
    EXPECT_TRUE(pipeline.pull().value_or(Tensor{}).bytes == render_at_size(size_caps, "", map).bytes)
        << size_caps;
  }
}

TEST_P(Rendering, RescalesWhenActivationMeasureChanges) {
  std::vector<Tensor> maps(2, make_tensor(make_map_stream(kPlane, Kind::activation),
                                          std::vector<ComplexDouble>(kPlane.get_voxel_count(), 1)));
  maps[0].stream.provenance.upstream[kActivationMeasure] = kPercentChange;
  maps[1].stream.provenance.upstream[kActivationMeasure] = kStimulusCorrelation;
  const PipelineResult result = run_chain(with_device("sonorender colormap=gray"), maps);
  EXPECT_EQ(get_pixel(result.outputs.at(0), 9, 9)[0], 5);
  EXPECT_EQ(get_pixel(result.outputs.at(1), 9, 9)[0], 255);
}

TEST_P(Rendering, DrawsScaleBarAndColourBarInMargins) {
  const Tensor map = make_spot(kCube, kSpot), plain_picture = render_map("", map),
               labelled_picture = render_map("scale=true colorbar=true", map);
  for (int64_t i = 0; i < 512 * 512; ++i)
    ASSERT_EQ(get_pixel(plain_picture, i % 512, i / 512), get_pixel(labelled_picture, i % 512, i / 512));
  const Colour white{255, 255, 255, 255};
  const int64_t y = (512 + labelled_picture.stream.size("row")) / 2;
  int64_t bar_start = 0, bar_length = 0, label_intensity = 0;
  while (bar_start < 512 && get_pixel(labelled_picture, bar_start, y) != white) ++bar_start;
  while (get_pixel(labelled_picture, bar_start + bar_length, y) == white) ++bar_length;
  EXPECT_EQ(bar_length, 2 * 64);  // 2 mm
  for (int64_t x = bar_start + bar_length; x < 512; ++x)
    label_intensity += get_pixel(labelled_picture, x, y)[0];
  EXPECT_GT(label_intensity, 5 * 255);
  EXPECT_THAT(get_pixel(labelled_picture, 530, 60), testing::ElementsAre(255, 255, testing::Gt(180), 255));
  EXPECT_THAT(get_pixel(labelled_picture, 530, 470), testing::ElementsAre(testing::Lt(60), 0, 0, 255));
}

TEST_P(Rendering, RotatesLiveWithoutResizingOrAllocating) {
  const Tensor map = make_tensor(make_map_stream(kVolume), make_speckle(kVolume));
  Pipeline pipeline("appsrc name=in format=time ! " + with_device("sonorender name=r colorbar=true") +
                    " ! appsink name=out sync=false");
  pipeline.play();
  Tensor previous_picture;
  int64_t allocation_count = 0;
  for (int step = 0; step < 8; ++step) {
    if (step == 2) allocation_count = get_device().counters.allocation_count;
    g_object_set(pipeline.get_element("r"), "azimuth", 10.0 * step, "elevation", 5.0 * step, "dynamic-range",
                 20.0 + step, nullptr);
    pipeline.push(map);
    const Tensor picture = pipeline.pull().value_or(Tensor{});
    EXPECT_TRUE(step == 0 ||
                (picture.stream == previous_picture.stream && picture.bytes != previous_picture.bytes))
        << step;
    previous_picture = picture;
  }
  EXPECT_EQ(get_device().counters.allocation_count, allocation_count);
}

}  // namespace
}  // namespace sono::test
