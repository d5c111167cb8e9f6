#include "core/stages/ensemble/ensemble.hpp"

#include "plugins/base/filter.hpp"
#include "plugins/elements/plugin.hpp"

namespace sono {
namespace {

const bool is_registered = add_element([](GstPlugin* plugin) {
  using S = Ensemble::Settings;
  const Kinds kinds{Kind::channel, Kind::beamformed};
  return register_filter<Ensemble>(
      plugin,
      {"sonoensemble", "Sliding window", "Regroups frames into windows of any size and hop", kinds, kinds},
      {number("size", &S::size, 0, Ensemble::kMaxFrameCount, "Frames per output window; 0: as in the input"),
       number("hop", &S::hop, 0, Ensemble::kMaxFrameCount,
              "Frames between the starts of consecutive windows; 0: equal to size")});
});

}  // namespace
}  // namespace sono
