// Small streams for tests that do not depend on sample values. Each `variant` has different dimensions.
#pragma once

#include "tests/support/tensor.hpp"

namespace sono::test {

Stream make_small_rf(int variant = 0);
Stream make_small_iq(int variant = 0);
Stream make_small_beamformed(int variant = 0);
Stream make_small_power(int variant = 0);
// Two ensembles per second, so that a default queue is full after two or three buffers.
Stream make_slow_beamformed_stream();

// Returns `tensor_count` consecutive random tensors, numbered from `first_sequence`. The result is
// deterministic.
std::vector<Tensor> make_sequence(const Stream& stream, int tensor_count, int first_sequence = 0);

// Compares bytes, streams and timestamps.
bool are_identical(const std::vector<Tensor>& a, const std::vector<Tensor>& b);

}  // namespace sono::test
