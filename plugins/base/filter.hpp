// Registers a stage as an element. The filter handles negotiation, pools, transfers, live changes, flushing
// and errors, so an element is only a name, a property table and a stage:
//
//   return register_filter<Power>(plugin, {"sonopowerdoppler", title, description, {Kind::beamformed},
//                                          {Kind::power}}, {number("ensembles", &Power::Settings::...)});
#pragma once

#include "core/stages/stage_factory.hpp"
#include "plugins/base/element.hpp"

namespace sono {

struct FilterOptions {
  // Adds the property `skip-partial`, which by default skips an ensemble with fewer frames than nominal.
  bool skips_partial_ensembles = false;
  // Adjusts a copy of the settings to the caps that downstream accepts, such as the size of a video frame.
  void (*adapt_settings)(std::any& settings, const GstCaps* downstream) = nullptr;
};

bool register_stage_filter(GstPlugin* plugin, ElementInfo info, PropertyTable table, StageFactory factory,
                           FilterOptions options);

template <StageClass T>
bool register_filter(GstPlugin* plugin, ElementInfo info, std::vector<Property> properties,
                     FilterOptions options = {}) {
  return register_stage_filter(plugin, std::move(info), {typename T::Settings{}, std::move(properties)},
                               make_stage_factory<T>(), options);
}

}  // namespace sono
