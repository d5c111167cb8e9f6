#include "core/stages/scan_convert/scan_convert.hpp"

#include "plugins/base/filter.hpp"
#include "plugins/elements/plugin.hpp"

namespace sono {
namespace {

const bool is_registered = add_element([](GstPlugin* plugin) {
  using S = ScanConvert::Settings;
  const Kinds kinds = get_map_kinds();
  return register_filter<ScanConvert>(
      plugin,
      {"sonoscanconvert", "Scan converter", "Interpolates a sector or a tilted map on a Cartesian grid",
       kinds, kinds},
      {text("x", &S::x, "Grid along the array, FIRST:LAST:COUNT in mm; unset: the input's extent"),
       text("y", &S::y, "Grid across the array, FIRST:LAST:COUNT in mm; unset: the input's extent"),
       text("z", &S::z, "Grid in depth, FIRST:LAST:COUNT in mm; unset: the input's extent")});
});

}  // namespace
}  // namespace sono
