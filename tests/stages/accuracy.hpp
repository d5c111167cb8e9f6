// The fixture and helpers shared by the accuracy tests.
#pragma once

#include <algorithm>
#include <iostream>
#include <map>

#include "core/base/error.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/pipeline.hpp"

namespace sono::test {

// Checks errors against limits, and prints the maximum of each metric when the test ends.
class Accuracy : public OnEachDevice {
 protected:
  void expect_within(double error, double tolerance, const std::string& metric, const std::string& context) {
    EXPECT_LE(error, tolerance) << metric << " of " << context;
    max_errors_[metric] = std::max(max_errors_[metric], error);
  }
  void TearDown() override {
    for (const auto& [metric, error] : max_errors_)
      std::cout << "  maximum error, " << metric << ": " << error << '\n';
  }

  // Pushes `ensembles` repeatedly through one pipeline, so that its buffers are reused. Each output must be
  // bit-identical to that of a separate run.
  static void expect_repeatable(const std::string& chain, const std::vector<Tensor>& ensembles) {
    constexpr size_t kRepeatCount = 4;
    std::vector<Tensor> inputs;
    for (size_t repeat_index = 0; repeat_index < kRepeatCount; ++repeat_index)
      inputs.insert(inputs.end(), ensembles.begin(), ensembles.end());
    const PipelineResult result = run_chain(chain, inputs);
    ASSERT_EQ(result.outputs.size(), inputs.size()) << chain << testing::PrintToString(result.errors);
    for (size_t ensemble_index = 0; ensemble_index < ensembles.size(); ++ensemble_index) {
      const Tensor expected = run_single_buffer(chain, ensembles[ensemble_index]);
      if (!is_finite(expected)) continue;  // NaN has many bit patterns
      for (size_t i = ensemble_index; i < inputs.size(); i += ensembles.size())
        EXPECT_TRUE(result.outputs[i].bytes == expected.bytes) << chain << ", ensemble " << i;
    }
  }

  static bool is_finite(const Tensor& tensor) {
    return std::ranges::all_of(tensor.get_values(),
                               [](ComplexDouble value) { return std::isfinite(std::norm(value)); });
  }
  static bool is_zero(const Tensor& tensor) {
    return std::ranges::all_of(tensor.get_values(), [](ComplexDouble value) { return value == 0.0; });
  }

 private:
  std::map<std::string, double> max_errors_;
};

// Returns the channel stream with its axes permuted. `permutation_index` is from 0 to 23.
inline Stream with_axis_order(Stream stream, int permutation_index) {
  for (int i = 0; i < permutation_index; ++i) std::ranges::next_permutation(stream.axes, {}, &Axis::name);
  return stream;
}

// Returns `transmit_count` steered transmits with different `time`, `start_time` and `phase_time` values.
inline std::vector<Transmit> make_steered_transmits(int transmit_count, double start_time,
                                                    double elevation = 0) {
  std::vector<Transmit> transmits(transmit_count);
  for (int i = 0; i < transmit_count; ++i)
    transmits[i] = {
        .direction = compute_direction(0.2 * std::sin(2.0 * i + 1), elevation * std::cos(3.0 * i)),
        .time = 0.11e-6 * (i % 3),
        .start_time = start_time + 0.37e-6 * (i % 4),
        .phase_time = 0.53e-6 * (i % 5) - 0.29e-6};
  return transmits;
}

}  // namespace sono::test
