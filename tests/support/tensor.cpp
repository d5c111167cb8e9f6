#include "tests/support/tensor.hpp"

#include <algorithm>
#include <random>

namespace sono::test {
namespace {

int16_t to_int16(double value) {
  return static_cast<int16_t>(std::clamp(std::round(value), -32768.0, 32767.0));
}

}  // namespace

ComplexDouble Tensor::at(int64_t index) const {
  switch (stream.type) {
    case DataType::int16: return as<int16_t>()[index];
    case DataType::float32: return as<float>()[index];
    case DataType::complex_int16:
      return ComplexDouble(as<int16_t>()[2 * index], as<int16_t>()[2 * index + 1]);
    case DataType::complex64: return as<std::complex<float>>()[index];
    case DataType::uint8: break;
  }
  return as<uint8_t>()[index];
}

std::vector<ComplexDouble> Tensor::get_values() const {
  std::vector<ComplexDouble> result(bytes.size() / get_element_size(stream.type));
  for (int64_t i = 0; i < std::ssize(result); ++i) result[i] = at(i);
  return result;
}

Tensor make_tensor(Stream stream, const std::vector<ComplexDouble>& values) {
  const DataType type = stream.type;
  Tensor tensor{std::move(stream), std::vector<char>(values.size() * get_element_size(type))};
  char* destination = tensor.bytes.data();
  const auto append_component = [&](auto component) {
    std::memcpy(destination, &component, sizeof component);
    destination += sizeof component;
  };
  const bool is_integer = type == DataType::int16 || type == DataType::complex_int16;
  for (const ComplexDouble value : values) {
    is_integer ? append_component(to_int16(value.real()))
               : append_component(static_cast<float>(value.real()));
    if (is_complex(type))
      is_integer ? append_component(to_int16(value.imag()))
                 : append_component(static_cast<float>(value.imag()));
  }
  return tensor;
}

std::vector<ComplexDouble> make_random_values(int64_t value_count, uint64_t seed, double scale) {
  std::mt19937_64 generator(seed);
  std::normal_distribution<double> distribution;
  std::vector<ComplexDouble> values(value_count);
  for (ComplexDouble& value : values)
    value = {scale * distribution(generator), scale * distribution(generator)};
  return values;
}

Tensor make_random_tensor(Stream stream, uint64_t seed, double scale) {
  const auto values = make_random_values(stream.values(), seed, scale);
  return make_tensor(std::move(stream), values);
}

double compute_relative_error(const std::vector<ComplexDouble>& actual,
                              const std::vector<ComplexDouble>& expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double error_energy = 0, expected_energy = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    error_energy += std::norm(actual[i] - expected[i]);
    expected_energy += std::norm(expected[i]);
  }
  const double relative_error = std::sqrt(error_energy / expected_energy);
  return std::isnan(relative_error) ? INFINITY : relative_error;
}

}  // namespace sono::test
