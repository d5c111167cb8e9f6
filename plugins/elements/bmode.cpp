#include "core/stages/bmode/bmode.hpp"

#include "plugins/base/filter.hpp"
#include "plugins/elements/plugin.hpp"

namespace sono {
namespace {

const bool is_registered = add_element([](GstPlugin* plugin) {
  return register_filter<Bmode>(
      plugin, {"sonobmode", "B-mode", "The envelope of beamformed IQ", {Kind::beamformed}, {Kind::envelope}},
      {choice("per", &Bmode::Settings::per, "ImagePer", {"frame", "ensemble"},
              "Output one image per frame, or the mean image of each ensemble")});
});

}  // namespace
}  // namespace sono
