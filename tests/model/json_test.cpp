// JSON and string parsing of acquisitions and grids.
#include <gmock/gmock.h>

#include "core/base/error.hpp"
#include "core/model/acquisition.hpp"
#include "core/model/grid_index.hpp"

namespace sono {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

const char* const kTwoElementProbe = R"({"type": "linear", "elements": 2, "pitch": 3e-4})";

Acquisition parse_acquisition(const std::string& probe, const std::string& extra_fields = "") {
  return acquisition_from_json(concat(R"({"sampling_frequency": 2e7, "probe": )", probe,
                                      extra_fields.empty() ? "" : ",", extra_fields, "}"));
}

auto throws_with_message(const char* text) { return ThrowsMessage<Error>(HasSubstr(text)); }

TEST(AcquisitionJson, ExpandsRegularProbes) {
  EXPECT_EQ(parse_acquisition(kTwoElementProbe).elements[0].position, (Vec3{-1.5e-4, 0, 0}));
  const auto matrix_elements =
      parse_acquisition(R"({"type": "matrix", "elements": [3, 2], "pitch": [1e-3, 2e-3]})").elements;
  ASSERT_EQ(matrix_elements.size(), 6U);
  EXPECT_EQ(matrix_elements[2].position, (Vec3{1e-3, -1e-3, 0}));
  const auto line_elements =
      parse_acquisition(R"({"type": "row-column", "elements": [4, 2], "pitch": 1e-3})").elements;
  ASSERT_EQ(line_elements.size(), 6U);
  EXPECT_EQ(line_elements[0].line, (Vec3{0, 1e-3, 0}));
  EXPECT_EQ(line_elements[5].line, (Vec3{2e-3, 0, 0}));
  const Element edge_element =
      parse_acquisition(R"({"type": "convex", "elements": 3, "pitch": 5e-3, "radius": 0.05})").elements[2];
  EXPECT_NEAR(edge_element.normal.x, std::sin(0.1), 1e-15);
  EXPECT_NEAR(edge_element.position.z, 0.05 * (std::cos(0.1) - 1), 1e-15);
}

TEST(AcquisitionJson, ExpandsAnglesAndSharedTimes) {
  const auto transmits =
      parse_acquisition(kTwoElementProbe, R"("start_time": 2e-6, "transmits": {"angles": [-0.1, [0, 0.2]]})")
          .transmits;
  ASSERT_EQ(transmits.size(), 2U);
  EXPECT_NEAR(transmits[0].direction.x, -std::sin(0.1), 1e-15);
  EXPECT_NEAR(transmits[1].direction.y, std::sin(0.2), 1e-15);
  EXPECT_EQ(transmits[1].start_time, 2e-6);
}

TEST(AcquisitionJson, DefaultsSphericalTimesAndDisablesNullDelays) {
  const auto transmits = parse_acquisition(kTwoElementProbe, R"("sound_speed": 1000, "transmits": [
      {"wave": "diverging", "source": [0, 0, -0.01]}, {"wave": "focused", "source": [0, 0, 0.02]},
      {"delays": [1e-6, null]}])")
                             .transmits;
  EXPECT_DOUBLE_EQ(transmits[0].time, -1e-5);
  EXPECT_DOUBLE_EQ(transmits[1].time, 2e-5);
  EXPECT_EQ(transmits[2].wave, Wave::delays);
  EXPECT_THAT(transmits[2].apodization, ElementsAre(1, 0));
}

TEST(AcquisitionJson, RoundTripsExactly) {
  for (const char* probe :
       {R"({"type": "convex", "elements": 3, "pitch": 3.1e-4, "radius": 0.049})",
        R"({"type": "row-column", "elements": [2, 1], "pitch": 1e-4, "element_width": 9e-5})"}) {
    const Acquisition expected = parse_acquisition(probe, R"(
        "center_frequency": 5208333.333333333, "demodulation_frequency": -5e6, "bandwidth": 3e6, "iq_sign": -1,
        "sound_speed": 1481.7, "lens_delay": 1e-7, "pulse_delay": 3e-7, "frame_rate": 499.9,
        "ensemble_period": 0.7, "channel_map": [2, -1], "phase_time": 1e-6, "transmits": [
          {"angle": [0.1, -0.3], "time": 1e-7}, {"direction": [1, 0, 3], "channel_map": [0, 1]},
          {"wave": "focused", "source": [1e-3, 0, 0.03], "apodization": [0.3, 1, 0]},
          {"delays": [0, null, 3.3e-7]}, {"wave": "none", "start_time": -1e-6}])");
    EXPECT_EQ(acquisition_from_json(to_json(expected)), expected);
  }
}

TEST(AcquisitionJson, RejectsDuplicateKey) {
  EXPECT_THAT([] { parse_acquisition(kTwoElementProbe, R"("sampling_frequency": 1e7)"); },
              throws_with_message(R"("sampling_frequency" twice)"));
}

TEST(AcquisitionJson, AcceptsBomCommentsAndScalars) {
  EXPECT_EQ(acquisition_from_json("\xEF\xBB\xBF{ // water\r\n\"sound_speed\": 1480}").sound_speed, 1480);
  EXPECT_EQ(parse_acquisition(kTwoElementProbe, R"("transmits": {"angles": 0.1})"),
            parse_acquisition(kTwoElementProbe, R"("transmits": {"angle": 0.1})"));
}

TEST(AcquisitionJson, ErrorsNameFieldAndRemedy) {
  for (const auto& [extra_fields, message] : std::initializer_list<std::pair<const char*, const char*>>{
           {R"("version": 2)", "update gst-sono"},
           {R"("centre_frequency": 5e6)", "unknown key \"centre_frequency\""},
           {R"("center_frequency": 5)", "specify it in Hz"},
           {R"("center_frequency": "5e6")", "acquisition.center_frequency must be a number"},
           {R"("frame_rate": 1e-300)", "frame_rate is 1e-300"},
           {R"("ensemble_period": 1e-300)", "ensemble_period is 1e-300"},
           {R"("channel_map": [0, 2])", "element index 2 is out of range"},
           {R"("transmits": {"angles": [0, 6]})", "angles[1] is 6, which looks like degrees"},
           {R"("transmits": [{"delays": [0]}])", "transmits[0].delays has 1 entries"},
           {R"("transmits": [{"source": [0, 0, 1]}])", "diverging or focused"},
           {R"("transmits": [{"direction": [0, 0, 0]}])", "not zero"},
           {R"("transmits": [{"direction": [0, 0, -1]}])", "points into the probe"},
           {R"("transmits": [{"direction": [0, 0, 1], "angle": 0.1}])", "only one"},
           {R"("transmits": [{"wave": "diverging", "source": [0, 0, 0.01]}])", "source is in front"},
           {R"("transmits": [{"wave": "focused", "source": [0, 0, -0.01]}])", "source is behind"},
           {R"("iq_sign": )", "not valid JSON"}}) {
    const std::string text = extra_fields;
    EXPECT_THAT([&] { parse_acquisition(kTwoElementProbe, text); }, throws_with_message(message));
  }
  EXPECT_THAT([] { parse_acquisition(R"({"type": "linear", "elements": 2, "pitch": 0.3})"); },
              throws_with_message("millimetres"));
  EXPECT_THAT([] { parse_acquisition(R"({"type": "matrix", "elements": [60000, 60000], "pitch": 1e-6})"); },
              throws_with_message("elements[1]"));
  EXPECT_THAT([] { acquisition_from_json(std::string(100000, '[')); }, throws_with_message("nested"));
}

TEST(AcquisitionJson, RejectsInconsistentGeometry) {
  EXPECT_THAT(
      [] { parse_acquisition(R"({"positions": [[0, 0, 0], [1e-3, 0, 0]], "normals": [[0, 0, 1]]})"); },
      throws_with_message("probe.normals has 1 entries, but positions has 2"));
  EXPECT_THAT(
      [] {
        parse_acquisition(kTwoElementProbe,
                          R"("transmits": [{"channel_map": [0]}, {"channel_map": [0, 1]}])");
      },
      throws_with_message("transmits[1].channel_map has 2 entries"));
  EXPECT_THAT([] { parse_acquisition(R"({"positions": [[0, null, 0]]})"); },
              throws_with_message("probe.positions[0][1]"));
  Acquisition acquisition = parse_acquisition(kTwoElementProbe);
  acquisition.sampling_frequency = 0;
  EXPECT_THAT([&] { validate(acquisition); }, throws_with_message("sampling_frequency is missing or 0"));
  acquisition.elements[1].position.y = NAN;
  EXPECT_THAT([&] { validate(acquisition); }, throws_with_message("probe.positions[1] is not finite"));
}

TEST(GridJson, RoundTripsExactly) {
  for (const char* text :
       {R"({"x": [-0.0101, 0.0101, 203], "y": [0, 0, 1], "z": [1e-3, 0.0333, 7]})",
        R"({"shape": "sector", "x": [-0.7, 0.7, 9], "y": [0, 0, 1], "z": [0, 0.1, 5], "origin": [0, 0, -0.01],
            "x_axis": [0, 1, 0], "y_axis": [-1, 0, 0]})",
        R"({"points": [[0, 0, 0.01], [1e-3, 2e-3, 0.03]]})"})
    EXPECT_EQ(grid_from_json(to_json(grid_from_json(text))), grid_from_json(text)) << text;
}

TEST(GridJson, ErrorsNameField) {
  EXPECT_THAT([] { grid_from_json(R"({"x": [0, 1, 2], "z": [0, 1, 2]})"); },
              throws_with_message("grid.y is missing"));
  EXPECT_THAT([] { grid_from_json(R"({"x": [0, 1, 0.1]})"); },
              throws_with_message("grid.x[2] must be an integer"));
  EXPECT_THAT([] { grid_from_json(R"({"points": []})"); }, throws_with_message("at least one point"));
  EXPECT_THAT([] { grid_from_json(R"({"x": [0, 1, 2e3], "y": [0, 1, 2e3], "z": [0, 1, 2e3]})"); },
              throws_with_message("lower the counts"));
  EXPECT_THAT(
      [] { grid_from_json(R"({"x": [0, 1, 2], "y": [0, 0, 1], "z": [0, 1, 2], "origin": [1e300, 0, 0]})"); },
      throws_with_message("origin"));
}

TEST(BoundingGrid, HandlesDenormalStep) {
  EXPECT_LE(make_bounding_grid(make_cartesian_grid({0, 5e-324, 2}, {}, {0, 0.01, 8})).get_voxel_count(), 1e6);
}

TEST(AxisRangeString, IncludesBothEndpoints) {
  EXPECT_EQ(parse_axis_range("-10:10:201", "x", 0.5), (AxisRange{-5, 5, 201}));
  EXPECT_EQ(parse_axis_range(" 2.5 : 2.5 : 1 ", "x", 1), (AxisRange{2.5, 2.5, 1}));
  EXPECT_EQ(parse_axis_range("1:3:5", "x", 1).at(4), 3);
}

TEST(AxisRangeString, SyntaxErrorShowsExpectedFormat) {
  for (const char* text : {"", "1:2", "1:2:3:4", "1,2,3", "1:2:3mm", "0:1:0.1", "0:1:0", "0:1:-3", "2:1:5",
                           "0:1:1", "nan:1:2", "0:1:1e30"})
    EXPECT_THAT([&] { parse_axis_range(text, "z", 1); },
                throws_with_message("write FIRST:LAST:COUNT, as in z="))
        << text;
}

}  // namespace
}  // namespace sono
