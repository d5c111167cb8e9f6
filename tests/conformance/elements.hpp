// The registry of elements that the conformance suite tests.
#pragma once

#include "tests/support/streams.hpp"

namespace sono::test {

enum class ElementRole {
  filter,       // must produce output from four input buffers followed by EOS
  source,       // must send EOS by itself, after at least four buffers
  sink,         // must accept four input buffers, also after a restart
  live_source,  // requires a peer, so it is tested separately
  bin,          // consists of other elements, so it is tested separately
};

struct ElementCase {
  ElementRole role;
  // In gst-launch syntax. $DATA expands to the sample data directory, and $TMP to an empty directory.
  std::string description;
  Stream (*make_input)(int variant) = nullptr;

  std::string get_name() const { return description.substr(0, description.find(' ')); }
};

// Registers `cases` during static initialisation. Each stage's test file defines one at namespace scope.
struct ConformanceRegistration {
  ConformanceRegistration(std::initializer_list<ElementCase> cases);
};

// Returns the registered cases, sorted by element name so that test names do not depend on link order.
// The list is complete only after static initialisation; GoogleTest generates parameters after that.
std::vector<ElementCase> list_element_cases();

}  // namespace sono::test
