#include "core/stages/reorder/reorder.hpp"

#include "plugins/base/filter.hpp"
#include "plugins/elements/plugin.hpp"

namespace sono {
namespace {

const bool is_registered = add_element([](GstPlugin* plugin) {
  return register_filter<Reorder>(
      plugin,
      {"sonoreorder",
       "Reorder",
       "Converts channel data to the beamformer's layout, and demodulates RF",
       {Kind::channel},
       {Kind::reordered}},
      {choice("precision", &Reorder::Settings::precision, "Precision", {"auto", "fp16", "fp32"},
              "Sample format; auto uses fp16 for ensembles whose power Doppler it changes by under 1%")});
});

}  // namespace
}  // namespace sono
