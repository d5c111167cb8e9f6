// Chains of elements and changes to them, drawn from a seed.
#pragma once

#include <random>

#include "tests/support/pipeline.hpp"

namespace sono::test {

// Produces the same sequence on every platform, unlike the standard library's distributions.
class RandomGenerator {
 public:
  explicit RandomGenerator(uint64_t seed) : engine_(seed) {}
  int draw_index(size_t outcome_count) { return static_cast<int>(engine_() % outcome_count); }
  bool draw_one_in(int outcome_count) { return draw_index(outcome_count) == 0; }
  template <class T>
  T draw_choice(const std::vector<T>& values) {
    return values[draw_index(values.size())];
  }

 private:
  std::mt19937_64 engine_;
};

// Accepts make_small_rf() or make_small_iq(), in ensembles of at least six frames.
class RandomChain {
 public:
  // `allows_threads` allows queues and tees.
  RandomChain(RandomGenerator& generator, bool allows_threads);

  // Returns the description with current property values. Steps use `device` unless `is_on_cpu` is set.
  std::string format_description(const std::string& device) const;

  struct Change {
    std::string element, property, value;
    void apply(const Pipeline& pipeline) const;
  };
  // Assigns a random valid value to a random property, and returns the change.
  Change draw_change(RandomGenerator& generator);

 private:
  struct PropertyChoices {
    std::string name;
    std::vector<std::string> values;
    std::string value;
  };
  struct Step {
    std::string element;
    std::vector<PropertyChoices> properties;
    bool is_on_cpu = false;
    std::string link;  // the description between this step and the next
  };
  std::vector<Step> steps_;
};

}  // namespace sono::test
