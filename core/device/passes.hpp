// Passes: operations that are written once for all devices, as functors that compile for host and device.
//
// A pass has a member `count`, and operator()(index) is called for each index in [0, count).
// A reduction has `count` too, but computes one `Sum` for each index, with these members:
//
//   int64_t get_step_count()                  the number of terms, from which a device selects `lane_count`
//   Sum reduce_lane(index, lane, lane_count)  the partial sum of one of `lane_count` threads
//   static Sum merge(Sum, Sum)                combines two partial sums
//   void finish(index, Sum)                   stores the result
//
// `Sum` must consist of 32-bit or 64-bit numbers. Partial sums are merged in a fixed order, so results are
// bitwise reproducible.
#pragma once

#include <tuple>

#include "core/device/device.hpp"

namespace sono {

template <class Pass>
constexpr bool kIsReduction = requires { &Pass::merge; };

template <class Pass>
struct PassJob {
  using Args = Pass;
};

// Holds a plan for each of the `Pass` types on one device.
template <class... Pass>
class PassSet {
 public:
  explicit PassSet(Device& device) : plans_(device.make_plan(PassJob<Pass>{})...) {}

  template <class SelectedPass>
  void operator()(Queue& queue, const SelectedPass& pass) const {
    std::get<PlanPtr<PassJob<SelectedPass>>>(plans_)->run(queue, pass);
  }

  // Registers PassPlan<Pass>, a device type's generic plan, for each pass in the set.
  template <template <class> class PassPlan>
  static bool register_plans(PlanRegistry& registry) noexcept {
    return (registry.add<PassJob<Pass>, PassPlan<Pass>>() && ...);
  }

 private:
  std::tuple<PlanPtr<PassJob<Pass>>...> plans_;
};

}  // namespace sono
