#include <numeric>
#include <random>

#include "core/stages/common/channel_view.hpp"
#include "tests/conformance/elements.hpp"
#include "tests/reference/demod.hpp"
#include "tests/stages/das_check.hpp"

namespace sono::test {
namespace {

const ConformanceRegistration kConformanceCases{{ElementRole::filter, "sonodas", make_small_iq}};

using Beamformer = DasAccuracy;
SONO_ON_EACH_DEVICE(Beamformer);

constexpr ReceiveWindow kWindows[] = {ReceiveWindow::boxcar, ReceiveWindow::hann, ReceiveWindow::tukey};

std::string format_range(double first_value, double step, int point_count) {
  return concat(first_value, ":", first_value + step * (point_count - 1), ":", point_count);
}

// Returns a random channel map in which every seventh channel is disconnected (-1).
std::vector<int> make_shuffled_map(size_t element_count, uint64_t seed) {
  std::vector<int> channel_map(element_count);
  std::iota(channel_map.begin(), channel_map.end(), 0);
  std::ranges::shuffle(channel_map, std::mt19937_64(seed));
  for (size_t channel = seed % 7; channel < element_count; channel += 7) channel_map[channel] = -1;
  return channel_map;
}

DasCase make_probe_case(std::vector<Element> elements, bool is_volume) {
  DasCase das_case;
  das_case.acquisition.elements = std::move(elements);
  if (!is_volume) return das_case;
  das_case.acquisition.transmits = make_steered_transmits(2, 3e-6, 0.15);
  das_case.settings = {.x = "-2.1:1.9:11", .y = "-1.7:2.3:7", .z = "3:7.1:9"};
  return das_case;
}

std::map<std::string, DasCase> make_probe_cases() {
  return {{"linear", make_probe_case(make_linear_probe(24, 0.3e-3), false)},
          {"convex", make_probe_case(make_convex_probe(26, 0.33e-3, 12e-3), false)},
          {"matrix", make_probe_case(make_matrix_probe(7, 5, 0.41e-3, 0.53e-3), true)},
          {"row-column", make_probe_case(make_row_column_probe(9, 8, 0.3e-3, 0.35e-3), true)}};
}

TEST_P(Beamformer, SupportsAnyFrameCount) {
  for (const int frame_count : {1, 2, 3, 4, 7, 14, 33, 50, 70, 100, 128, 199, 250, 301}) {
    DasCase das_case{.frame_count = frame_count};
    if (frame_count > 33) {
      das_case.settings.x = "-2.1:1.9:13";
      das_case.settings.z = "3:6.1:11";
    }
    check_case(das_case);
  }
}

TEST_P(Beamformer, SupportsShuffledAndDisconnectedChannels) {
  for (const int element_count : {1, 3, 60, 80, 96, 190})
    for (const int frame_count : {1, 7}) {
      DasCase das_case = make_probe_case(make_linear_probe(element_count, 0.07e-3), false);
      das_case.frame_count = frame_count;
      if (element_count > 1)
        das_case.acquisition.channel_map = make_shuffled_map(element_count, element_count + frame_count);
      check_case(das_case);
    }
}

TEST_P(Beamformer, AppliesPerTransmitChannelMaps) {
  DasCase das_case = make_probe_case(make_matrix_probe(8, 8, 0.3e-3, 0.3e-3), true);
  das_case.acquisition.transmits = make_steered_transmits(5, 3e-6, 0.1);
  for (uint64_t seed = 0; Transmit& transmit : das_case.acquisition.transmits) {
    transmit.channel_map = make_shuffled_map(64, ++seed);
    transmit.channel_map.resize(21);
    transmit.channel_map[20] = transmit.channel_map[0];
  }
  das_case.acquisition.transmits[2].channel_map.assign(21, -1);
  for (const int frame_count : {2, 9}) {
    das_case.frame_count = frame_count;
    check_case(das_case);
  }
}

TEST_P(Beamformer, CompoundsManyTransmits) {
  for (const auto& [transmit_count, frame_count] :
       {std::pair{1, 5}, {11, 5}, {11, 2}, {17, 3}, {17, 6}, {75, 1}}) {
    DasCase das_case = make_probe_case(make_linear_probe(13, 0.3e-3), false);
    das_case.frame_count = frame_count;
    das_case.acquisition.transmits = make_steered_transmits(transmit_count, 3e-6);
    check_case(das_case);
  }
}

// Tensor cores round towards zero. The bias grows over long sums unless accumulators are flushed
// periodically.
TEST_P(Beamformer, StaysAccurateOverLongSums) {
  DasCase das_case = make_probe_case(make_matrix_probe(16, 16, 0.2e-3, 0.2e-3), true);
  das_case.frame_count = 5;
  das_case.sample_count = 50;
  das_case.acquisition.transmits = make_steered_transmits(400, 3e-6, 0.1);
  das_case.settings = {.x = "-1:1:4", .y = "-1:1:3", .z = "4:6:3", .f_number = 0};
  check_case(das_case);
}

TEST_P(Beamformer, AppliesEachWindowToEachProbe) {
  for (auto [name, das_case] : make_probe_cases())
    for (const ReceiveWindow window : kWindows)
      for (const double f_number : {0.0, 0.6, 1.75}) {
        if (f_number == 0 && window == ReceiveWindow::hann) continue;
        das_case.settings.rx_window = window;
        das_case.settings.f_number = f_number;
        das_case.settings.tx_window = f_number > 1 ? TransmitWindow::none : TransmitWindow::automatic;
        check_case(das_case, name);
      }
}

// The specialised formula for row-column arrays must not be applied to other line elements.
TEST_P(Beamformer, SupportsOffsetAndRotatedLineElements) {
  for (const bool is_offset : {true, false}) {
    DasCase das_case = make_probe_cases().at("row-column");
    Element& modified_element = das_case.acquisition.elements[3];
    (is_offset ? modified_element.position : modified_element.line) =
        is_offset ? modified_element.position + Vec3{0, 0, 0.2e-3} : Vec3{1e-3, 0.7e-3, 0};
    check_case(das_case, is_offset ? "offset" : "rotated");
  }
}

TEST_P(Beamformer, ModelsEachWaveType) {
  for (auto [name, das_case] : make_probe_cases()) {
    das_case.acquisition.lens_delay = 0.21e-6;
    das_case.acquisition.pulse_delay = 0.33e-6;
    const size_t element_count = das_case.acquisition.elements.size();
    std::vector<double> sinusoidal_delays, steering_delays, apodization(element_count, 1);
    for (const Element& element : das_case.acquisition.elements) {
      sinusoidal_delays.push_back(0.3e-6 * std::sin(2.3 * static_cast<double>(sinusoidal_delays.size())));
      steering_delays.push_back(1e-6 + dot(element.position, compute_direction(0.15, 0)) / 1540);
    }
    std::fill_n(apodization.begin(), 5, 0);
    const std::map<std::string, Transmit> waves = {
        {"steep plane", {.direction = compute_direction(-0.5, 0), .apodization = apodization}},
        {"diverging",
         {.wave = Wave::diverging, .source{1e-3, 0, -6e-3}, .time = -3.5e-6, .apodization = apodization}},
        {"source on the probe", {.wave = Wave::diverging, .source{0.7e-3, 0, 0}}},
        {"focused", {.wave = Wave::focused, .source{0.6e-3, 0, 5.2e-3}, .time = 3.6e-6}},
        {"sinusoidal delays",
         {.wave = Wave::delays, .delays = sinusoidal_delays, .apodization = apodization}},
        {"steering delays", {.wave = Wave::delays, .delays = steering_delays}},
        {"no wave", {.wave = Wave::none, .time = 0.4e-6}}};
    das_case.acquisition.transmits.clear();
    for (const auto& [wave, transmit] : waves) {
      DasCase single_wave_case = das_case;
      single_wave_case.acquisition.transmits = {transmit};
      check_case(single_wave_case, concat(name, ", ", wave));
      das_case.acquisition.transmits.push_back(transmit);
    }
    das_case.frame_count = 1;
    check_case(das_case, name + ", all waves");
    das_case.settings.tx_window = TransmitWindow::none;
    for (const int frame_count : {4, 5}) {
      das_case.frame_count = frame_count;
      check_case(das_case, name + ", all waves");
    }
  }
}

TEST_P(Beamformer, SupportsEachAxisOrderTypeAndIqSign) {
  for (int axis_order = 0; axis_order < 24; ++axis_order)
    for (const DataType type : {DataType::complex64, DataType::complex_int16}) {
      DasCase das_case{
          .frame_count = axis_order % 2 ? 35 : 3, .sample_count = 67, .type = type, .axis_order = axis_order};
      das_case.settings.x = "-3:3:3";
      das_case.settings.z = "1:11:19";
      das_case.acquisition.iq_sign = axis_order % 3 ? 1 : -1;
      const Tensor input = das_case.make_input();
      for (const std::string precision : {"fp16", "fp32"}) {
        const std::string chain =
            concat(with_device("sonoreorder"), " precision=", precision, " ! ", das_case.format_element());
        const Tensor output = run_single_buffer(chain, input);
        const Grid grid = output.stream.grid.value_or(Grid{});
        expect_within(
            compute_relative_error(output.get_values(), compute_reference_das(input, grid, das_case.settings,
                                                                              list_all_voxels(grid))),
            precision == "fp16" ? 1e-3 : 2e-4, precision,
            concat(das_case.format_description(), ", ", input.stream.get_axis_names()));
      }
    }
}

TEST_P(Beamformer, RotatesPhaseByDemodulationFrequency) {
  for (const double frequency : {0.0, -4.7e6, 7.3e6}) {
    DasCase das_case;
    das_case.acquisition.demodulation_frequency = frequency;
    das_case.settings.sound_speed = 1473;
    check_case(das_case, concat(frequency, " Hz"));
  }
}

TEST_P(Beamformer, SupportsAnySpacingAndOversampling) {
  for (const double spacing_wavelengths : {0.125, 0.5, 1.0, 2.0})
    for (const double fs : {2.3e6, 6.1e6, 21e6})
      for (const bool is_volume : {false, true}) {
        DasCase das_case = make_probe_case(
            make_matrix_probe(is_volume ? 5 : 30, is_volume ? 6 : 1, 0.3e-3, 0.3e-3), is_volume);
        const double step = spacing_wavelengths * 1540 / 4.7e3;
        das_case.acquisition.sampling_frequency = fs;
        das_case.sample_count = static_cast<int>(fs * 25e-6);
        das_case.frame_count = 5;
        das_case.settings.x =
            is_volume ? format_range(-4.3 * step, step, 10) : format_range(-16.3 * step, step, 35);
        if (is_volume) das_case.settings.y = format_range(-3.1 * step, step, 9);
        das_case.settings.z = format_range(4, step, is_volume ? 7 : 19);
        das_case.settings.f_number = spacing_wavelengths == 0.5 ? 1 : 0;
        check_case(das_case, concat(spacing_wavelengths, " wavelengths, fs ", fs));
      }
}

TEST_P(Beamformer, SupportsAnyGridShape) {
  for (const auto& [x, y, z] :
       {std::tuple{1, 1, 1}, {1, 1, 131}, {131, 1, 1}, {1, 67, 2}, {2, 3, 5}, {33, 31, 37}}) {
    DasCase das_case = make_probe_case(make_matrix_probe(3, 2, 0.4e-3, 0.4e-3), true);
    // A single speckle can cancel to near zero, which makes the relative error meaningless. Each grid
    // therefore spans several speckles, and the single-voxel grid has several frames.
    const double step = 4.0 / std::max({x, y, z});
    das_case.settings = {.x = format_range(-step * x / 2, step, x),
                         .y = format_range(-step * y / 2, step, y),
                         .z = format_range(4, step, z)};
    if (x * y * z == 1) das_case.settings.x = das_case.settings.y = "0:0:1";

    for (const int frame_count : {x * y * z == 1 ? 9 : 1, 3, 5}) {
      das_case.frame_count = frame_count;
      check_case(das_case);
    }
  }
}

TEST_P(Beamformer, ZeroPadsRecords) {
  for (const int sample_count : {1, 2, 5, 30})
    for (const int frame_count : {1, 2, 6}) {
      DasCase das_case{.frame_count = frame_count, .sample_count = sample_count};
      das_case.settings.x = "-3:3:9";
      das_case.settings.z = "0:14:71";
      das_case.settings.f_number = frame_count == 2 ? 1 : 0;
      check_case(das_case);
    }
}

TEST_P(Beamformer, MatchesReferenceAtElementPositions) {
  for (auto [name, das_case] : make_probe_cases())
    for (const ReceiveWindow window : kWindows) {
      das_case.acquisition.transmits = make_steered_transmits(2, -1e-6);
      das_case.settings = {.x = "-3.45:3.45:47", .y = "0:0:1", .z = "0:1.5:11", .rx_window = window};
      das_case.settings.f_number = window == ReceiveWindow::hann ? 0 : 1;
      check_case(das_case, name);
    }
}

TEST_P(Beamformer, PreservesPhaseAtDepth) {
  for (const auto& [depth, tolerance] :
       {std::pair{72.0, 2e-4}, {180.0, 5e-4}}) {  // up to 480 and 1140 cycles
    DasCase das_case{.sample_count = static_cast<int>((depth + 6) * 2 / 1540e3 * 6.1e6),
                     .fp32_limit = tolerance};
    das_case.acquisition.transmits = make_steered_transmits(2, 0);
    das_case.settings.z = format_range(depth, 0.21, 23);
    das_case.settings.tx_window = TransmitWindow::none;
    for (const int frame_count : {1, 5}) {
      das_case.frame_count = frame_count;
      check_case(das_case);
    }
  }
}

TEST_P(Beamformer, SupportsAnyInputScale) {
  for (const double scale : {1e-12, 1.0, 1e12})
    for (const int frame_count : {1, 5}) check_case({.frame_count = frame_count, .scale = scale});
  check_case({.type = DataType::complex_int16, .scale = 2});
  check_case({.type = DataType::complex_int16, .scale = 7000});
}

TEST_P(Beamformer, MatchesReferenceOnRandomGeometries) {
  std::mt19937_64 generator(2);
  const auto draw_real = [&](double low, double high) {
    return std::uniform_real_distribution(low, high)(generator);
  };
  const auto draw_int = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(generator);
  };
  for (int i = 0; i < 24; ++i) {
    const bool is_volume = i % 3 == 0;
    DasCase das_case =
        make_probe_case(is_volume    ? make_matrix_probe(draw_int(2, 9), draw_int(2, 9), 0.3e-3, 0.4e-3)
                        : i % 3 == 1 ? make_linear_probe(draw_int(8, 70), draw_real(0.1e-3, 0.3e-3))
                                     : make_convex_probe(draw_int(8, 70), 0.2e-3, draw_real(0.01, 0.06)),
                        is_volume);
    for (Element& element : das_case.acquisition.elements)
      element.position = element.position + Vec3{draw_real(-1, 1), 0, draw_real(-1, 1)} * 2e-5;
    das_case.acquisition.channel_map = make_shuffled_map(das_case.acquisition.elements.size(), i);
    das_case.acquisition.transmits =
        make_steered_transmits(draw_int(1, 4), draw_real(0, 4e-6), is_volume ? 0.2 : 0);
    das_case.acquisition.demodulation_frequency = draw_real(2e6, 16e6);
    das_case.acquisition.sampling_frequency = das_case.acquisition.demodulation_frequency * draw_real(0.5, 3);
    das_case.sample_count =
        static_cast<int>(das_case.acquisition.sampling_frequency * draw_real(9e-6, 16e-6));
    das_case.frame_count = draw_int(1, 40);
    das_case.axis_order = draw_int(0, 23);
    das_case.settings = {
        .x = format_range(draw_real(-2, -1), draw_real(0.1, 0.4), draw_int(8, is_volume ? 12 : 30)),
        .y = is_volume ? format_range(-0.5, draw_real(0.05, 0.4), draw_int(2, 7)) : "0:0:1",
        .z = format_range(draw_real(3, 5), draw_real(0.05, 0.4), draw_int(2, is_volume ? 9 : 20)),
        .f_number = draw_int(0, 8) * 0.25,
        .rx_window = kWindows[draw_int(0, 2)]};
    check_case(das_case, concat("geometry ", i));
  }
}

TEST_P(Beamformer, AcceptsInputReorderedOnOtherDevice) {
  if (!has_gpu()) GTEST_SKIP() << "no GPU";
  for (const int frame_count : {1, 2, 7, 33, 70, 199}) {
    DasCase das_case{.frame_count = frame_count, .scale = 1e-5};
    das_case.settings.z = "3:5:7";
    check_case(das_case, das_case.make_input(), "", GetParam() == "cpu" ? "cuda" : "cpu", GetParam());
  }
}

// Only a GPU selects Storage::fp16_pair, so the test runs ReorderJob directly to produce it on the CPU.
TEST_P(Beamformer, ReadsFp16PairStorage) {
  for (const auto& [frame_count, block_size] : {std::pair{7, 32}, {70, 64}, {100, 32}}) {
    DasCase das_case{.frame_count = frame_count, .scale = 1e-7};
    das_case.settings.z = "3:5:7";
    const Tensor input = das_case.make_input();
    Tensor reordered_input{input.stream};
    reordered_input.stream.kind = Kind::reordered;
    reordered_input.stream.packing = format_packing({Storage::fp16_pair, block_size});
    reordered_input.bytes.resize(reordered_input.stream.bytes());
    get_cpu_device()
        .make_plan(ReorderJob{.input = make_channel_view(input.stream),
                              .layout = get_reordered_layout(reordered_input.stream)})
        ->run(*get_cpu_device().make_queue(), {input.bytes.data(), reordered_input.bytes.data()});
    const Tensor output = run_single_buffer(with_device(das_case.format_element()), reordered_input);
    const Grid grid = output.stream.grid.value_or(Grid{});
    expect_within(
        compute_relative_error(output.get_values(),
                               compute_reference_das(input, grid, das_case.settings, list_all_voxels(grid))),
        2e-4, "fp32", das_case.format_description());
  }
}

TEST_P(Beamformer, DemodulatesRfInput) {
  for (const auto& [type, fs, decimation, scale] : {std::tuple{DataType::int16, 20.8e6, 2, 1.0},
                                                    {DataType::int16, 20.8e6, 2, 1e6},
                                                    {DataType::float32, 31.2e6, 3, 1e3},
                                                    {DataType::int16, 5.2e6 * 4 / 3, 1, 1e3}}) {
    DasCase das_case{.sample_count = static_cast<int>(fs * 14e-6), .type = type, .axis_order = decimation};
    das_case.scale = scale;  // from a few counts to clipping
    das_case.acquisition.sampling_frequency = fs;
    das_case.acquisition.demodulation_frequency = 0;
    const Tensor rf = das_case.make_input();
    das_case.acquisition.sampling_frequency /= decimation;
    const Tensor iq =
        make_tensor(make_channel_stream(das_case.acquisition, DataType::complex64, das_case.frame_count,
                                        ceil_div(das_case.sample_count, decimation)),
                    compute_reference_demod(rf, std::min(5.2e6, fs / 4), decimation));
    for (const auto& [upstream_chain, tolerance] :
         {std::pair{with_device("sonoreorder precision=fp32") + " ! ", 2e-4},
          {with_device("sonodemod") + " ! sonoreorder precision=fp16 ! ", 1e-3},
          {"", 1e-3}}) {
      const Tensor output = run_single_buffer(upstream_chain + with_device(das_case.format_element()), rf);
      const Grid grid = output.stream.grid.value_or(Grid{});
      expect_within(
          compute_relative_error(output.get_values(),
                                 compute_reference_das(iq, grid, das_case.settings, list_all_voxels(grid))),
          tolerance, upstream_chain + "sonodas", das_case.format_description());
    }
  }
}

TEST_P(Beamformer, IsDeterministicAfterAnyInput) {
  for (const int frame_count : {1, 37}) {
    DasCase das_case{.frame_count = frame_count};
    std::vector<Tensor> ensembles;
    for (const double scale : {1e9, 1e-6, double{NAN}, 1.0}) {
      auto values = make_random_values(das_case.make_input().stream.values(), ensembles.size());
      for (ComplexDouble& value : values) value *= scale;
      ensembles.push_back(make_tensor(das_case.make_input().stream, values));
    }
    for (const Variant& variant : list_variants(das_case, GetParam(), GetParam()))
      expect_repeatable(variant.chain, ensembles);
  }
}

// Whether a plan caches its taps depends on other plans' memory use, so it must not affect the output.
TEST(CpuBeamformer, TapCachingDoesNotChangeOutput) {
  for (const int frame_count : {1, 5, 40}) {
    const DasCase das_case{.frame_count = frame_count};
    const std::string element = das_case.format_element() + " device=cpu";
    EXPECT_TRUE(run_single_buffer(element, das_case.make_input()).bytes ==
                run_single_buffer(element + " kernel=direct", das_case.make_input()).bytes);
  }
}

// The CPU uses non-temporal stores for images larger than 8 MiB.
TEST_P(Beamformer, WritesLargeImages) {
  DasCase das_case = make_probe_case(make_linear_probe(2, 0.3e-3), false);
  das_case.frame_count = 40;
  das_case.settings.x = "-1:1:163";
  das_case.settings.z = "3:9:165";
  const Tensor input = das_case.make_input(),
               output = run_single_buffer(
                   with_device("sonoreorder precision=fp32") + " ! " + das_case.format_element(), input);
  const Grid grid = output.stream.grid.value_or(Grid{});
  expect_within(
      compute_relative_error(output.get_values(),
                             compute_reference_das(input, grid, das_case.settings, list_all_voxels(grid))),
      2e-4, "fp32", das_case.format_description());
}

TEST_P(Beamformer, OutputsZerosWithoutContributingSamples) {
  DasCase das_case;
  const Tensor input = das_case.make_input(),
               zeros = make_tensor(input.stream, std::vector<ComplexDouble>(input.stream.values()));
  for (const Variant& variant : list_variants(das_case, GetParam(), GetParam()))
    EXPECT_TRUE(is_zero(run_single_buffer(variant.chain, zeros))) << variant.chain;
  das_case.settings.x = "8:9:11";
  das_case.settings.z = "3:6:9";
  das_case.settings.f_number = 0;  // outside both transmit beams
  for (const Variant& variant : list_variants(das_case, GetParam(), GetParam()))
    EXPECT_TRUE(is_zero(run_single_buffer(variant.chain, input))) << variant.chain;
  das_case.settings.tx_window = TransmitWindow::none;
  EXPECT_FALSE(is_zero(run_single_buffer(with_device(das_case.format_element()), input)));
}

TEST_P(Beamformer, IgnoresNanInDisconnectedChannels) {
  for (const int frame_count : {1, 5}) {
    DasCase das_case{.frame_count = frame_count};
    das_case.acquisition.channel_map = make_shuffled_map(24, 7);
    const Stream stream = das_case.make_input().stream;
    std::vector<ComplexDouble> values = das_case.make_input().get_values();
    for (size_t i = 0; i < values.size(); ++i)
      if (das_case.acquisition.channel_map[i / das_case.sample_count % 24] < 0) values[i] = {NAN, INFINITY};
    check_case(das_case, make_tensor(stream, values), "", GetParam(), GetParam());
  }
}

TEST_P(Beamformer, DefaultGridCoversProbeAndRecord) {
  DasCase das_case{.settings = {}};
  das_case.acquisition.transmits = {{.start_time = 4e-6}};
  const Grid grid =
      run_single_buffer(with_device("sonodas"), das_case.make_input()).stream.grid.value_or(Grid{});
  EXPECT_NEAR(grid.x.first, -3.45e-3, 1e-9);
  EXPECT_NEAR(grid.x.last, 3.45e-3, 1e-9);
  EXPECT_EQ(grid.y, AxisRange{});
  EXPECT_NEAR(grid.z.first, 4e-6 * 770, 1e-9);
  EXPECT_NEAR(grid.z.last, (4e-6 + 89 / 6.1e6) * 770, 1e-9);
  for (const AxisRange& axis : {grid.x, grid.z}) EXPECT_NEAR(axis.get_step() / (770 / 4.7e6), 0.98, 0.02);
  check_case(das_case);
}

}  // namespace
}  // namespace sono::test
