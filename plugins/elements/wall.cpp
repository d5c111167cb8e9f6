#include "core/stages/wall/wall.hpp"

#include "plugins/base/filter.hpp"
#include "plugins/elements/plugin.hpp"

namespace sono {
namespace {

const bool is_registered = add_element([](GstPlugin* plugin) {
  using S = Wall::Settings;
  return register_filter<Wall>(
      plugin,
      {"sonowallfilter",
       "Wall filter",
       "Removes the mean, a fitted polynomial, or low frequencies from each voxel's signal",
       {Kind::beamformed},
       {Kind::beamformed}},
      {choice("mode", &S::mode, "WallMode", {"mean", "polynomial", "butterworth"},
              "The type of clutter filter"),
       number("order", &S::order, 0, WallJob::kMaxTerms - 1,
              "Degree for mode=polynomial, or filter order (1 to 8) for mode=butterworth"),
       number("cutoff-frequency", &S::cutoff_frequency, 0, 1e9,
              "-3 dB frequency in Hz for mode=butterworth")},
      {.skips_partial_ensembles = true});
});

}  // namespace
}  // namespace sono
