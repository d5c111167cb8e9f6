// sonobmode.
#include "tests/conformance/elements.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/pipeline.hpp"
#include "tests/support/streams.hpp"

namespace sono::test {
namespace {

const ConformanceRegistration kConformanceCases{{ElementRole::filter, "sonobmode", make_small_beamformed}};

using Bmode = OnEachDevice;
SONO_ON_EACH_DEVICE(Bmode);

TEST_P(Bmode, OutputsEnvelopePerFrameOrEnsemble) {
  const Grid grid = make_cartesian_grid({0, 1e-3, 5}, {}, {0, 1e-3, 3});
  std::vector<Tensor> inputs = make_sequence(make_beamformed_stream({.frame_rate = 500}, grid, 4), 2);
  Stream partial_stream = inputs[1].stream;
  partial_stream.nominal_frame_count = partial_stream.size("frame");
  partial_stream.axes.back().size = 3;
  inputs[1] = {partial_stream, make_random_tensor(partial_stream, 5, 1e25).bytes, inputs[1].timing};
  for (Tensor& input : inputs) input.timing.scanner_time = input.timing.time + 77;
  const auto frame_images = run_chain(with_device("sonobmode"), inputs).outputs,
             mean_images = run_chain(with_device("sonobmode per=ensemble"), inputs).outputs;
  ASSERT_EQ(frame_images.size(), 7);
  ASSERT_EQ(mean_images.size(), 2);
  for (int64_t e = 0; e < 2; ++e) {
    std::vector<ComplexDouble> expected_mean(15);
    for (int64_t f = 0; f < 4 - e; ++f) {
      std::vector<ComplexDouble> expected;
      for (int v = 0; v < 15; ++v)
        expected_mean[v] +=
            expected.emplace_back(std::abs(inputs[e].at(v * (4 - e) + f))) / static_cast<double>(4 - e);
      const Tensor& image = frame_images[4 * e + f];
      EXPECT_LT(compute_relative_error(image.get_values(), expected), 1e-6);
      EXPECT_EQ(image.timing.time, (4 * e + f) * 2'000'000);
      EXPECT_EQ(image.timing.scanner_time, image.timing.time + 77);
      EXPECT_EQ(image.timing.sequence, 4 * e + f);
      EXPECT_EQ(image.stream.rate, 500);
    }
    EXPECT_LT(compute_relative_error(mean_images[e].get_values(), expected_mean), 1e-6);
  }
}

}  // namespace
}  // namespace sono::test
