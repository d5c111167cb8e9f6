// Type erasure for the members of a stage class that depend on its Settings type.
#pragma once

#include <concepts>

#include "core/stages/stage.hpp"

namespace sono {

// The constructor validates its arguments, allocates, and sets `output_`. Two members are optional:
//   kProvenanceKeys   the upstream provenance keys that the stage reads; its input has no others
//   bool reconfigure(const Stream& input, const Settings& settings)
//                     applies a change of either argument in place and returns true, or returns false to be
//                     replaced. If it throws or returns false, it has changed nothing.
template <class T>
concept StageClass = std::derived_from<T, Stage> && std::default_initializable<typename T::Settings> &&
                     std::constructible_from<T, Device&, const Stream&, const typename T::Settings&>;

struct StageFactory {
  std::unique_ptr<Stage> (*create)(Device& device, const Stream& input, const std::any& settings);
  bool (*reconfigure)(Stage& stage, const Stream& input, const std::any& settings);  // may be null
  std::span<const char* const> provenance_keys;
};

template <StageClass T>
StageFactory make_stage_factory() {
  using Settings = typename T::Settings;
  StageFactory factory{};
  factory.create = [](Device& device, const Stream& input,
                      const std::any& settings) -> std::unique_ptr<Stage> {
    return std::make_unique<T>(device, input, std::any_cast<const Settings&>(settings));
  };
  if constexpr (requires { &T::reconfigure; })
    factory.reconfigure = [](Stage& stage, const Stream& input, const std::any& settings) {
      return static_cast<T&>(stage).reconfigure(input, std::any_cast<const Settings&>(settings));
    };
  if constexpr (requires { T::kProvenanceKeys; }) factory.provenance_keys = T::kProvenanceKeys;
  return factory;
}

}  // namespace sono
