// The elements that the benchmark times individually.
#pragma once

#include "tests/bench/peak_rates.hpp"
#include "tests/bench/workload.hpp"

namespace sono::bench {

enum class InputKind { iq, rf, reordered, beamformed, power };

struct ElementRow {
  std::string label;
  InputKind input_kind;
  std::string description;
  // For the roofline, which otherwise counts only the input and output bytes.
  double operation_count = 0;
  ArithmeticType arithmetic = ArithmeticType::fp32;
  double state_bytes = 0;  // read and written for each buffer
};

std::vector<ElementRow> make_element_rows(const Workload& workload, Device& device);

}  // namespace sono::bench
