// A host copy of a buffer, with its stream and timing.
#pragma once

#include <complex>
#include <cstring>
#include <span>

#include "core/model/stream.hpp"

namespace sono::test {

using ComplexDouble = std::complex<double>;

struct Tensor {
  Stream stream;
  std::vector<char> bytes;
  BufferTiming timing;

  template <class T>
  std::span<const T> as() const {
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
  ComplexDouble at(int64_t index) const;  // converts from any data type
  std::vector<ComplexDouble> get_values() const;
};

// Rounds the values to the stream's type; real types take the real part.
Tensor make_tensor(Stream stream, const std::vector<ComplexDouble>& values);

// Gaussian, with standard deviation `scale` in each component. Integer types need a `scale` near 1000.
std::vector<ComplexDouble> make_random_values(int64_t value_count, uint64_t seed, double scale = 1);
Tensor make_random_tensor(Stream stream, uint64_t seed, double scale = 1);

// Returns |actual - expected| / |expected| in L2, or infinity if the sizes differ or a value is not finite.
double compute_relative_error(const std::vector<ComplexDouble>& actual,
                              const std::vector<ComplexDouble>& expected);

}  // namespace sono::test
