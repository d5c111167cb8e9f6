#include <gmock/gmock.h>

#include "tests/conformance/elements.hpp"
#include "tests/stages/accuracy.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Signal = std::vector<ComplexDouble>;

const ConformanceRegistration kConformanceCases{
    {ElementRole::filter, "sonowallfilter", make_small_beamformed},
    {ElementRole::filter, "sonowallfilter mode=butterworth", make_small_beamformed}};

constexpr double kFrameRate = 1000;
constexpr const char* kModes[] = {"mode=mean", "mode=polynomial", "mode=butterworth"};

Stream make_stream(int64_t voxel_count, int64_t frame_count) {
  return make_beamformed_stream({.frame_rate = kFrameRate},
                                make_cartesian_grid({0, 0.01, voxel_count}, {}, {}), frame_count);
}

// White blood under static clutter that is 80 dB stronger.
Tensor make_cluttered_ensemble(int64_t voxel_count, int64_t frame_count) {
  Signal values = make_random_values(voxel_count * frame_count, frame_count);
  const Signal clutter = make_random_values(voxel_count, 1, 1e4);
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] += clutter[i / frame_count];
  Tensor tensor = make_tensor(make_stream(voxel_count, frame_count), values);
  tensor.timing.time = 0;
  return tensor;
}

template <class Filter>
Signal filter_voxels(const Tensor& input, const Filter& filter) {
  Signal values = input.get_values();
  const int64_t frame_count = input.stream.size("frame");
  for (int64_t offset = 0; offset < std::ssize(values); offset += frame_count)
    filter(std::span(values).subspan(offset, frame_count));
  return values;
}

// Removes the discrete Legendre polynomials, from their three-term recurrence.
void remove_polynomials(std::span<ComplexDouble> signal, int degree) {
  const auto n = static_cast<double>(signal.size());
  std::vector<double> previous(signal.size()), current(signal.size(), 1);
  for (int k = 0; k <= degree; ++k) {
    ComplexDouble projection = 0;
    double energy = 0;
    for (size_t f = 0; f < signal.size(); ++f)
      projection += current[f] * signal[f], energy += current[f] * current[f];
    for (size_t f = 0; f < signal.size(); ++f) {
      signal[f] -= current[f] * projection / energy;
      const double time = static_cast<double>(f) - (n - 1) / 2;
      previous[f] = time * current[f] - k * k * (n * n - k * k) / (16.0 * k * k - 4) * previous[f];
    }
    std::swap(previous, current);
  }
}

// One complex pole at a time: the bilinear transform of s / (s - pole), from the first frame's steady state.
void apply_high_pass(std::span<ComplexDouble> signal, int order, double cutoff) {
  for (int k = 0; k < order; ++k) {
    const ComplexDouble pole =
        std::polar(std::tan(kPi * cutoff / kFrameRate), kPi / 2 + kPi * (k + 0.5) / order);
    ComplexDouble in = signal[0], out = 0;
    for (ComplexDouble& value : signal) {
      out = (value - in + (1.0 + pole) * out) / (1.0 - pole);
      in = std::exchange(value, out);
    }
  }
}

using WallFilter = Accuracy;
SONO_ON_EACH_DEVICE(WallFilter);

TEST_P(WallFilter, RegressionMatchesTheReferenceUnder80DecibelsOfStaticClutter) {
  for (const auto& [frame_count, degree] :
       {std::pair{2, 0}, {7, 1}, {14, 2}, {32, 3}, {199, 5}, {250, 15}, {601, 4}}) {
    const Tensor input = make_cluttered_ensemble(301, frame_count);
    const std::string element =
        with_device(degree == 0 ? "sonowallfilter mode=mean" : concat("sonowallfilter order=", degree));
    const Signal expected =
        filter_voxels(input, [d = degree](auto signal) { remove_polynomials(signal, d); });
    expect_within(compute_relative_error(run_single_buffer(element, input).get_values(), expected), 1e-5,
                  "IQ", element);
  }
}

TEST_P(WallFilter, ButterworthMatchesTheReferenceUnder80DecibelsOfStaticClutter) {
  for (const auto& [frame_count, order, cutoff] :
       {std::tuple{7, 1, 100.0}, {14, 2, 450.0}, {199, 3, 50.0}, {250, 6, 80.0}, {1001, 8, 0.5}}) {
    const Tensor input = make_cluttered_ensemble(301, frame_count);
    const std::string element =
        with_device(concat("sonowallfilter mode=butterworth order=", order, " cutoff-frequency=", cutoff));
    const Signal expected =
        filter_voxels(input, [o = order, c = cutoff](auto signal) { apply_high_pass(signal, o, c); });
    expect_within(compute_relative_error(run_single_buffer(element, input).get_values(), expected), 1e-5,
                  "IQ", element);
  }
}

TEST_P(WallFilter, ButterworthDoesNotDependOnBufferSize) {
  const Tensor input = make_cluttered_ensemble(150, 280);
  const std::string filter = with_device("sonowallfilter mode=butterworth order=3");
  const Tensor expected = run_single_buffer(filter, input);
  for (const int size : {1, 7, 140})
    EXPECT_TRUE(run_single_buffer(concat(with_device("sonoensemble"), " size=", size, " ! ", filter,
                                         " ! sonoensemble size=280"),
                                  input)
                    .bytes == expected.bytes)
        << size;
}

TEST_P(WallFilter, ButterworthGoesOnIntoAShorterLastEnsemble) {
  const Tensor input = make_cluttered_ensemble(20, 12);
  const std::string filter = with_device("sonowallfilter mode=butterworth skip-partial=false");
  Tensor partial_ensemble = run_chain("sonoensemble size=4", {input}).outputs.at(2);
  partial_ensemble.stream.nominal_frame_count = 8, partial_ensemble.timing.sequence = 1;
  EXPECT_TRUE(run_chain(filter + " ! sonoensemble size=12",
                        {run_single_buffer("sonoensemble size=8", input), partial_ensemble})
                  .outputs.at(0)
                  .bytes == run_single_buffer(filter, input).bytes);
}

TEST_P(WallFilter, ButterworthRestartsAfterAGapAPauseOrAnOverlap) {
  const std::string filter = with_device("sonowallfilter mode=butterworth");
  const auto has_restarted = [&](const std::vector<Tensor>& inputs) {
    return run_chain(filter, inputs).outputs.at(1).bytes == run_single_buffer(filter, inputs[1]).bytes;
  };
  auto inputs = make_sequence(make_small_beamformed(), 3);
  EXPECT_FALSE(has_restarted(inputs));
  EXPECT_TRUE(has_restarted({inputs[0], inputs[2]}));
  EXPECT_TRUE(has_restarted(run_chain("sonoensemble size=8 hop=7", inputs).outputs));
  inputs[1].timing.is_discontinuous = true;
  EXPECT_TRUE(has_restarted(inputs));
}

TEST_P(WallFilter, ALiveCutoffKeepsTheStateOfThisStageAndOfLaterOnes) {
  const auto inputs = make_sequence(make_small_beamformed(), 2);
  Pipeline pipeline(
      concat("appsrc name=in format=time ! ", with_device("sonowallfilter name=wall mode=butterworth"),
             " ! tee name=t ! queue ! appsink name=each sync=false async=false t. ! queue ! ",
             "sonowallfilter mode=mean ! sonoensemble size=16 ! appsink name=out sync=false async=false"));
  pipeline.play();
  pipeline.push(inputs[0]);
  ASSERT_TRUE(pipeline.pull("each"));
  g_object_set(pipeline.get_element("wall"), "cutoff-frequency", 50.01, nullptr);
  pipeline.push(inputs[1]);
  const Tensor expected = run_chain(with_device("sonowallfilter mode=butterworth"), inputs).outputs.at(1);
  EXPECT_LT(compute_relative_error(pipeline.pull("each").value().get_values(), expected.get_values()), 1e-3);
  EXPECT_EQ(
      std::get<std::string>(pipeline.finish().outputs.at(0).stream.provenance.upstream.at(kClutterFilters)),
      "Butterworth high-pass, order 2, 50.01 Hz; Mean removal");
}

TEST_P(WallFilter, GivesZerosForZerosAndForStaticClutter) {
  for (const char* mode : kModes)
    for (const ComplexDouble level : {ComplexDouble(0), ComplexDouble(1e5, -3)})
      EXPECT_TRUE(is_zero(run_single_buffer(with_device(concat("sonowallfilter ", mode)),
                                            make_tensor(make_stream(9, 10), Signal(90, level)))));
}

TEST_P(WallFilter, ReportsNanOnceAndRecovers) {
  for (const char* mode : kModes)
    for (const int index : {0, 21, 31}) {  // a voxel's first, middle and last frame
      auto inputs = make_sequence(make_small_beamformed(), 5);
      for (const int non_finite_index : {1, 2})
        reinterpret_cast<Complex*>(inputs[non_finite_index].bytes.data())[index].im = NAN;
      const PipelineResult result = run_chain(with_device(concat("sonowallfilter ", mode)), inputs);
      EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("ensemble 1 holds NaN"))) << mode;
      EXPECT_TRUE(is_finite(result.outputs.at(3)) && is_finite(result.outputs.at(4))) << mode;
    }
}

TEST_P(WallFilter, RefusesWhatCannotWork) {
  Tensor input = make_cluttered_ensemble(4, 8);
  const auto run_expecting_error = [&](const char* settings) {
    return get_single_error(run_chain(with_device(concat("sonowallfilter ", settings)), {input}));
  };
  EXPECT_THAT(run_expecting_error("order=7"), HasSubstr("sonoensemble"));
  EXPECT_THAT(run_expecting_error("mode=butterworth order=0"), HasSubstr("1 to 8"));
  EXPECT_THAT(run_expecting_error("mode=butterworth cutoff-frequency=500"),
              HasSubstr("half the frame rate, 500 Hz"));
  input.stream.acquisition.frame_rate = 0;
  EXPECT_THAT(run_expecting_error("mode=butterworth"), HasSubstr("set frame-rate"));
}

}  // namespace
}  // namespace sono::test
