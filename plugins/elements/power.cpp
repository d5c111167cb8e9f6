#include "core/stages/power/power.hpp"

#include "plugins/base/filter.hpp"
#include "plugins/elements/plugin.hpp"

namespace sono {
namespace {

const bool is_registered = add_element([](GstPlugin* plugin) {
  using S = Power::Settings;
  return register_filter<Power>(
      plugin,
      {"sonopowerdoppler",
       "Power Doppler",
       "Mean squared magnitude of each voxel over frames",
       {Kind::beamformed},
       {Kind::power}},
      {number("ensembles", &S::ensembles, 0, G_MAXINT,
              "Number of ensembles averaged into one map; 0: the entire stream"),
       number("frames", &S::frames, 0, G_MAXINT,
              "Number of frames averaged into one map, across ensembles; 0: use the ensembles property"),
       choice("direction", &S::direction, "FlowDirection", {"any", "towards", "away", "apart"},
              "Flow direction relative to the probe; apart outputs towards and away in one buffer")});
});

}  // namespace
}  // namespace sono
