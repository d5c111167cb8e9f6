// The simulator and the beamformer together, compared with known target positions.
#include <fstream>

#include "core/sim/scanner.hpp"
#include "tests/stages/das_check.hpp"

namespace sono::test {
namespace {

constexpr double kFrequency = 5e6, kSoundSpeed = 1540, kWavelength = kSoundSpeed / kFrequency;

Acquisition make_acquisition(std::vector<Element> elements, std::vector<Transmit> transmits) {
  return {.elements = std::move(elements),
          .element_width = 0.15e-3,
          .transmits = std::move(transmits),
          .sampling_frequency = 4 * kFrequency,
          .center_frequency = kFrequency};
}

Tensor get_first_output(const std::string& description) {
  PipelineResult result = run_source(description);
  if (result.outputs.empty()) fail(Fault::format, description, testing::PrintToString(result.errors));
  return std::move(result.outputs[0]);
}

std::string write_acquisition(const Acquisition& acquisition) {
  const auto path = make_temp_directory() / "scanner.json";
  std::ofstream(path) << to_json(acquisition);
  return path;
}

std::string format_millimetres(Vec3 v) { return concat(v.x * 1e3, ",", v.y * 1e3, ",", v.z * 1e3); }

std::string format_centred_range(double centre, double step, int half_count) {
  return concat((centre - step * half_count) * 1e3, ":", (centre + step * half_count) * 1e3, ":",
                2 * half_count + 1);
}

Vec3 find_peak_position(const Tensor& image) {
  const std::vector<ComplexDouble> values = image.get_values();
  const auto peak =
      std::ranges::max_element(values, {}, [](ComplexDouble value) { return std::norm(value); });
  return image.stream.grid.value_or(Grid{}).get_position(peak - values.begin());
}

class GroundTruth : public DasAccuracy {
 protected:
  static Tensor simulate_channels(const Acquisition& acquisition, const std::vector<Vec3>& targets,
                                  const std::string& properties = "") {
    std::string target_list;
    for (const Vec3 target : targets) target_list += format_millimetres(target) + ";";
    return get_first_output(concat(with_device("sonotestsrc"), " num-buffers=1 ensemble-size=1 acquisition=",
                                   write_acquisition(acquisition), " targets=\"", target_list, "\" ",
                                   properties));
  }

  // Returns the distance in wavelengths from `target` to the envelope peak, within a two-wavelength search
  // range.
  static double measure_position_error(const Tensor& channels, Vec3 target,
                                       const std::string& das_chain = "sonodas") {
    const Acquisition& acquisition = channels.stream.acquisition;
    const double wavelength = acquisition.sound_speed / acquisition.center_frequency;
    const bool is_planar =
        std::ranges::all_of(acquisition.elements, [](auto& e) { return e.position.y == 0; });
    Vec3 peak_position = target + Vec3{0.11, is_planar ? 0 : 0.13, 0.17} *
                                      wavelength;  // offset so that no voxel coincides with the target
    for (const double step : {wavelength / 2, wavelength / 8, wavelength / 32})
      peak_position = find_peak_position(run_single_buffer(
          concat(with_device(das_chain), " x=", format_centred_range(peak_position.x, step, 4),
                 " y=", format_centred_range(peak_position.y, step, is_planar ? 0 : 4),
                 " z=", format_centred_range(peak_position.z, step, 4)),
          channels));
    return norm(peak_position - target) / wavelength;
  }
};
SONO_ON_EACH_DEVICE(GroundTruth);

// The scanner computed its delays for 1540 m/s, but the medium's sound speed is kActualSoundSpeed.
TEST_P(GroundTruth, SoundSpeedCorrectionLocatesTargets) {
  constexpr double kActualSoundSpeed = 1500;
  const auto elements = make_linear_probe(40, 0.25e-3);
  const Vec3 target{0.3e-3, 0, 11e-3};
  for (const auto& [wave, z] : {std::pair{Wave::diverging, -20e-3}, {Wave::focused, 30e-3}}) {
    const Transmit nominal_transmit{.wave = wave, .source{0, 0, z}, .time = z / kSoundSpeed + 1e-6};
    Transmit actual_transmit{.wave = Wave::delays};
    for (const Element& e : elements)
      actual_transmit.delays.push_back(
          nominal_transmit.time - std::copysign(norm(e.position - nominal_transmit.source), z) / kSoundSpeed);
    Acquisition acquisition = make_acquisition(elements, {actual_transmit});
    acquisition.sound_speed = kActualSoundSpeed;
    Tensor channels = simulate_channels(acquisition, {target});
    channels.stream.acquisition.sound_speed = kSoundSpeed;
    Transmit& recorded_transmit = channels.stream.acquisition.transmits[0];
    recorded_transmit.wave = wave;
    recorded_transmit.source = nominal_transmit.source;
    recorded_transmit.time += nominal_transmit.time;
    recorded_transmit.delays.clear();
    EXPECT_LT(measure_position_error(channels, target, concat("sonodas sound-speed=", kActualSoundSpeed)),
              0.125)
        << z;
  }
}

// The first `active_count` elements fire.
std::map<std::string, std::vector<Transmit>> make_transmit_cases(const std::vector<Element>& elements,
                                                                 size_t active_count) {
  std::vector<double> full_apodization(elements.size()), single_apodization(elements.size()), curved_delays;
  std::fill_n(full_apodization.begin(), active_count, 1);
  single_apodization[active_count / 3] = 1;
  // Neither plane nor spherical: the x^4 term delays the outer elements by a few periods.
  const double edge_x = std::ranges::max(elements, {}, [](auto& e) { return e.position.x; }).position.x;
  for (const Element& e : elements)
    curved_delays.push_back((e.position.z + 0.5e-3 * std::pow(e.position.x / edge_x, 4) +
                             0.03 * e.position.x * e.position.x / edge_x) /
                            kSoundSpeed);
  return {
      {"plane", {{.direction = compute_direction(0.08, 0), .apodization = full_apodization}}},
      {"diverging",
       {{.wave = Wave::diverging, .source{1e-3, 0, -9e-3}, .time = -5e-6, .apodization = full_apodization}}},
      {"focused",
       {{.wave = Wave::focused, .source{0.4e-3, 0, 8e-3}, .time = 6e-6, .apodization = full_apodization}}},
      {"one element", {{.wave = Wave::delays, .delays = curved_delays, .apodization = single_apodization}}},
      {"any delays", {{.wave = Wave::delays, .delays = curved_delays, .apodization = full_apodization}}},
      {"none", {{.wave = Wave::none, .time = 1e-6}}}};
}

std::map<std::string, std::vector<Element>> make_probes() {
  std::vector<Element> sparse_elements = make_scanner({.preset = Preset::sparse}).acquisition.elements;
  // Curved and scaled down, because a grating lobe would otherwise exceed the main lobe near the probe.
  for (Element& element : sparse_elements) {
    element.normal = normalize(element.position * 0.75 + Vec3{0, 0, 60e-3});
    element.position = element.normal * 60e-3 - Vec3{0, 0, 60e-3};
  }
  return {{"linear", make_linear_probe(40, 0.25e-3)},
          {"phased", make_linear_probe(48, 0.15e-3)},
          {"convex", make_convex_probe(40, 0.25e-3, 30e-3)},
          {"matrix", make_matrix_probe(20, 20, 0.28e-3, 0.28e-3)},
          {"multiplexed", make_matrix_probe(20, 20, 0.28e-3, 0.28e-3)},
          {"sparse", sparse_elements},
          {"row-column", make_row_column_probe(24, 24, 0.28e-3, 0.28e-3)}};
}

// Repeats the transmit four times, each with a different quarter of the elements receiving.
void multiplex_channels(Acquisition& acquisition) {
  const int element_count = static_cast<int>(acquisition.elements.size());
  acquisition.transmits.resize(4, Transmit(acquisition.transmits[0]));
  for (int e = 0; e < element_count; ++e) {
    acquisition.transmits[e % 4].channel_map.push_back(e);
  }
}

TEST_P(GroundTruth, LocatesTargetsForEachProbeAndTransmit) {
  for (const auto& [probe, elements] : make_probes())
    for (const auto& [wave, transmits] :
         make_transmit_cases(elements, elements.size() / (probe == "row-column" ? 2 : 1))) {
      Acquisition acquisition = make_acquisition(elements, transmits);
      acquisition.lens_delay = 0.21e-6;
      acquisition.pulse_delay = 0.33e-6;
      for (Transmit& transmit : acquisition.transmits) {
        transmit.start_time = 1.13e-6;
        transmit.phase_time = 0.4e-6;
      }
      if (probe == "multiplexed") multiplex_channels(acquisition);
      const double y =
          elements[0].position.y == 0 && elements[1].position.y == 0 && probe != "row-column" ? 0 : 0.2e-3;
      const std::vector<Vec3> targets{{0.5e-3, y, 5e-3}, {0.1e-3, -y, 11.5e-3}};
      const Tensor channels = simulate_channels(acquisition, targets);
      const std::string name = concat(probe, ", ", wave);
      for (const Vec3 target : targets)
        expect_within(measure_position_error(channels, target), 0.125, "wavelengths",
                      concat(name, " at ", format_millimetres(target)));

      DasCase das_case{.acquisition = channels.stream.acquisition, .frame_count = 1};
      das_case.settings = {.x = "-1.1:1.3:7", .y = y == 0 ? "0:0:1" : "-0.5:0.6:3", .z = "4.7:5.3:5"};
      check_case(das_case, channels, name, GetParam(), GetParam());
    }
}

TEST_P(GroundTruth, LocatesTargetsForEachPreset) {
  const char* const preset_names[] = {"points", "points-3d", "linear",      "phased",    "convex",
                                      "matrix", "sparse",    "multiplexed", "row-column"};
  for (int preset = static_cast<int>(Preset::points); const char* name : preset_names) {
    // decimation=1, because at one sample per period linear interpolation biases the peak towards a sample.
    const Tensor iq =
        get_first_output(concat("sonotestsrc num-buffers=1 ensemble-size=1 signal=rf preset=", name, " ! ",
                                with_device("sonodemod decimation=1")));
    // f-number=0, because an aperture truncated by the edge of a small probe also biases the peak.
    for (const Vec3 target : make_scanner({.preset = static_cast<Preset>(preset++)}).targets)
      expect_within(measure_position_error(iq, target, "sonodas f-number=0"), 0.125, "wavelengths",
                    concat(name, " at ", format_millimetres(target)));
  }
}

TEST_P(GroundTruth, PreservesPositionAndPhaseForEachSignal) {
  Acquisition acquisition =
      make_acquisition(make_linear_probe(40, 0.25e-3), make_steered_transmits(2, 2.1e-6));
  acquisition.sampling_frequency = 8 * kFrequency;
  acquisition.bandwidth = 0.5 * kFrequency;
  const Vec3 target{0.5e-3, 0, 9e-3};
  const auto expect_position_and_phase = [&](const Tensor& channels, const std::string& upstream_chain,
                                             double phase) {
    expect_within(measure_position_error(channels, target, upstream_chain + "sonodas"), 0.125, "wavelengths",
                  upstream_chain);
    const ComplexDouble value =
        run_single_buffer(upstream_chain + with_device("sonodas x=0.5:0.5:1 z=9:9:1"), channels).at(0);
    expect_within(std::abs(std::arg(value) - phase), 0.03, "radians", upstream_chain);
  };
  const Tensor iq = simulate_channels(acquisition, {target}),
               rf = simulate_channels(acquisition, {target}, "signal=rf");
  const double phase = std::arg(run_single_buffer("sonodas x=0.5:0.5:1 z=9:9:1", iq).at(0));
  for (const int decimation : {1, 2, 3, 4, 8})
    expect_position_and_phase(rf, concat("sonodemod decimation=", decimation, " ! "), phase);
  acquisition.demodulation_frequency = 4.1e6;
  acquisition.iq_sign = -1;
  expect_position_and_phase(simulate_channels(acquisition, {target}), "", phase);
}

// With one receive element and a ramp as its record, each voxel's magnitude equals its delay in samples.
TEST_P(GroundTruth, DelayIsContinuousAtFocalDepth) {
  Acquisition acquisition = make_acquisition(make_linear_probe(40, 0.25e-3),
                                             {{.wave = Wave::focused, .source{1e-3, 0, 8e-3}, .time = 6e-6}});
  acquisition.channel_map = {20};
  std::vector<ComplexDouble> ramp(600);
  for (size_t i = 0; i < ramp.size(); ++i) ramp[i] = static_cast<double>(i);
  const Tensor image =
      run_single_buffer(with_device("sonodas x=-5:5:41 z=7:9:201 f-number=0 tx-window=none"),
                        make_tensor(make_channel_stream(acquisition, DataType::complex64, 1, 600), ramp));
  const double one_way_samples =
      0.01e-3 / kSoundSpeed * acquisition.sampling_frequency;  // samples per z step
  for (int64_t voxel = 41; voxel < 41 * 201; ++voxel) {
    const double step = std::abs(image.at(voxel)) - std::abs(image.at(voxel - 41));
    ASSERT_GT(step, one_way_samples) << voxel;
    ASSERT_LT(step, 2.5 * one_way_samples) << voxel;
  }
}

TEST_P(GroundTruth, ConvexEdgeAndCentreHaveEqualApertures) {
  const Acquisition acquisition =
      make_acquisition(make_convex_probe(128, 0.3e-3, 30e-3), {{.wave = Wave::none}});
  const Stream stream = make_channel_stream(acquisition, DataType::complex64, 1, 300);
  std::vector<ComplexDouble> carrier(stream.values());  // equals 1 after the beamformer's phase rotation
  for (size_t i = 0; i < carrier.size(); ++i)
    carrier[i] = std::polar(1.0, -kPi / 2 * static_cast<double>(i % 300));
  const Tensor image = run_single_buffer(with_device("sonodas azimuth=-22.918:22.918:3 z=10:10:1"),
                                         make_tensor(stream, carrier));
  EXPECT_GT(std::abs(image.at(1)), 15);
  for (const int edge_voxel : {0, 2}) EXPECT_NEAR(std::abs(image.at(edge_voxel) / image.at(1)), 1, 1e-3);
}

// The wave leaves a probe 4 mm wide at 17 degrees, so at a depth of 20 mm it covers x from 4 to 8 mm.
TEST_P(GroundTruth, SteeredWaveContributesOnlyInsideBeam) {
  const Acquisition acquisition =
      make_acquisition(make_linear_probe(17, 0.25e-3), {{.direction = compute_direction(0.3, 0)}});
  const Tensor noise = make_random_tensor(make_channel_stream(acquisition, DataType::complex64, 3, 700), 1);
  const auto is_image_zero = [&](const char* grid_properties) {
    return is_zero(
        run_single_buffer(concat(with_device("sonodas f-number=0 z=20:20:1 "), " ", grid_properties), noise));
  };
  EXPECT_TRUE(is_image_zero("x=-8:0:9"));
  EXPECT_TRUE(is_image_zero("x=12:16:5"));
  EXPECT_FALSE(is_image_zero("x=6:6:1"));
  EXPECT_FALSE(is_image_zero("x=-8:0:9 tx-window=none"));
}

// Two widely spaced transmit elements produce two arrivals, and each receive element records both.
TEST_P(GroundTruth, SimulatorSumsOverFiringElements) {
  Acquisition acquisition =
      make_acquisition(make_linear_probe(2, 6e-3), {{.wave = Wave::delays, .delays = {0, 2e-6}}});
  const std::vector<Vec3> targets{{1e-3, 0, 9e-3}};
  const Tensor combined_echoes = simulate_channels(acquisition, targets, "samples=400");
  std::vector<ComplexDouble> summed_echoes(combined_echoes.stream.values());
  for (const double first_weight : {0, 1}) {
    acquisition.transmits[0].apodization = {first_weight, 1 - first_weight};
    const Tensor element_echoes = simulate_channels(acquisition, targets, "samples=400");
    for (size_t i = 0; i < summed_echoes.size(); ++i)
      summed_echoes[i] += element_echoes.at(static_cast<int64_t>(i));
  }
  EXPECT_LT(compute_relative_error(combined_echoes.get_values(), summed_echoes), 1e-3);
  acquisition.transmits[0].apodization = {};
  EXPECT_GT(compute_relative_error(
                simulate_channels(acquisition, targets, "samples=400 transmit-field=peak").get_values(),
                summed_echoes),
            0.5);
}

TEST_P(GroundTruth, SimulatorModelsDirectivityAndBandwidth) {
  Acquisition acquisition = make_acquisition(make_linear_probe(1, 0.3e-3), {{.wave = Wave::none}});
  const auto compute_energy = [&](double angle) {
    double energy = 0;
    for (const ComplexDouble value :
         simulate_channels(acquisition, {compute_direction(angle, 0) * 10e-3}).get_values())
      energy += std::norm(value);
    return energy;
  };
  acquisition.element_width = kWavelength;
  acquisition.bandwidth = 2e6;
  const double on_axis_energy = compute_energy(0), sinc_argument = kPi * std::sin(0.4);
  EXPECT_NEAR(std::sqrt(compute_energy(0.4) / on_axis_energy),
              std::cos(0.4) * std::sin(sinc_argument) / sinc_argument, 0.01);
  // The energy of a unit Gaussian pulse whose spectrum is at half amplitude at the band edges.
  EXPECT_NEAR(on_axis_energy / (std::sqrt(2 * kPi * std::log(2.0)) / kPi * 20e6 / 2e6), 1, 0.02);
}

TEST(GpuSimulator, MatchesCpu) {
  if (!has_gpu()) GTEST_SKIP() << "no GPU";
  for (const char* scene : {"preset=row-column ensemble-size=1", "preset=linear ensemble-size=1",
                            "preset=phased phantom=vessels scatterers=5000 ensemble-size=19"}) {
    const std::string source = concat("sonotestsrc num-buffers=1 ", scene, " device=");
    const Tensor gpu_output = get_first_output(source + "cuda");
    EXPECT_LT(compute_relative_error(gpu_output.get_values(), get_first_output(source + "cpu").get_values()),
              1e-3)
        << scene;
    EXPECT_TRUE(gpu_output.bytes == get_first_output(source + "cuda").bytes) << scene;
  }
}

TEST(Simulator, ReplaysCacheInBursts) {
  const std::string source =
      "sonotestsrc scatterers=50 ensemble-size=2 num-buffers=5 frame-rate=50000 ensemble-period=0.01";
  const auto uncached_outputs = run_source(source).outputs,
             cached_outputs = run_source(source + " cache=2").outputs;
  ASSERT_EQ(cached_outputs.size(), 5);
  EXPECT_FALSE(uncached_outputs[0].bytes == uncached_outputs[2].bytes);
  for (int i = 0; i < 5; ++i) {
    EXPECT_TRUE(cached_outputs[i].bytes == uncached_outputs[i % 2].bytes);
    EXPECT_EQ(cached_outputs[i].timing.time, i * 10'000'000);
    EXPECT_EQ(cached_outputs[i].timing.sequence, i);
  }
}

TEST(Simulator, ActivatesVesselsOnOneSide) {
  const Scene scene =
      make_scene({.scatterers = 500, .activation = 44, .activation_start = 2, .activation_duration = 1});
  for (const auto& [time, gain] : {std::pair{1.9, 1.0}, {2.0, 1.2}, {3.1, 1.0}, {5.5, 1.2}}) {
    int active_count = 0;
    for (size_t i = 0; const Scatterer& scatterer : scene.compute_blood(time)) {
      const Vessel& vessel = scene.vessels[scene.blood[i++].vessel];
      EXPECT_NEAR(std::abs(scatterer.amplitude), vessel.is_active ? gain : 1, 1e-12);
      active_count += vessel.is_active && vessel.end.x > 0 ? 1 : 0;
    }
    EXPECT_GT(active_count, 5);
  }
}

TEST(Simulator, ModelsLargeTissueMotion) {
  const SceneSettings settings{
      .preset = Preset::phased, .phantom = Phantom::speckle, .scatterers = 20, .tissue_motion = 2};
  const Tensor actual = get_first_output(
      "sonotestsrc preset=phased phantom=speckle scatterers=20 tissue-motion=2 "
      "frame-rate=50 ensemble-size=2 num-buffers=1");
  const Scene scene = make_scene(settings);
  std::vector<Sample> expected(actual.stream.values());
  const std::vector frames{scene.compute_tissue(scene.get_pulsation(0)),
                           scene.compute_tissue(scene.get_pulsation(0.02))};
  get_cpu_device()
      .make_plan(make_echo_job(scene.acquisition, scene.sample_count))
      ->run(*get_cpu_device().make_queue(), {frames, expected.data()});
  EXPECT_LT(compute_relative_error(actual.get_values(), {expected.begin(), expected.end()}),
            0.02);  // allows for the simulator's time discretisation
}

TEST(Simulator, InvalidSettingsGiveSpecificErrors) {
  Acquisition no_transmit_acquisition = make_acquisition(make_linear_probe(4, 0.3e-3), {});
  for (const auto& [properties, expected_error] : std::map<std::string, std::string>{
           {"targets=1,2", "X,Y,Z"},
           {"acquisition=no-such-file.json", "no-such-file.json"},
           {"acquisition=" + write_acquisition(no_transmit_acquisition), "transmits"},
           {"ensemble-period=0.001", "lower ensemble-size"},
           {"samples=4000000 cache=60000", "bytes"}})
    EXPECT_NE(get_single_error(run_source("sonotestsrc num-buffers=1 " + properties)).find(expected_error),
              std::string::npos)
        << properties;
}

}  // namespace
}  // namespace sono::test
