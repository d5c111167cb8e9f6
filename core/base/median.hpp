#pragma once

#include <algorithm>
#include <functional>
#include <vector>

namespace sono {

// Returns the lower median of projection(item) over `items`, which must not be empty.
template <class Range, class Projection = std::identity>
double compute_median(const Range& items, Projection projection = {}) {
  std::vector<double> values;
  values.reserve(std::size(items));
  for (const auto& item : items) values.push_back(projection(item));
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace sono
