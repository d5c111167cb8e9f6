// The registry of conformance cases, and the cases of the elements that are not stages.
#include "tests/conformance/elements.hpp"

#include <algorithm>

namespace sono::test {
namespace {

std::vector<ElementCase>& get_registered_cases() {
  static std::vector<ElementCase> cases;
  return cases;
}

using enum ElementRole;

// clang-format off
const ConformanceRegistration kConformanceCases{
    {bin, "sonodec"},
    {filter, "sonodownload", make_small_iq},
    {sink, "sonoigtlsink port=0", make_small_power},
    {sink, "sonoscannersink uri=shm://$TMP overflow=drop timeout=0", make_small_iq},
    {live_source, "sonoscannersrc"},
    {sink, "sonofilesink location=$TMP/conformance.sono overwrite=true", make_small_iq},
    {sink, "sonofilesink location=$TMP/conformance.nii overwrite=true", make_small_power},
    {source, "sonofilesrc location=$DATA/disk/PWI_disk.mat ensemble-size=7"},
    {source, "sonotestsrc preset=points ensemble-size=2 num-buffers=4"},
    {filter, "sonoupload", make_small_iq},
    {bin, "sonovideosrc"},
};
// clang-format on

}  // namespace

ConformanceRegistration::ConformanceRegistration(std::initializer_list<ElementCase> cases) {
  get_registered_cases().append_range(cases);
}

std::vector<ElementCase> list_element_cases() {
  std::vector<ElementCase> cases = get_registered_cases();
  std::ranges::stable_sort(cases, {}, &ElementCase::get_name);
  return cases;
}

}  // namespace sono::test
