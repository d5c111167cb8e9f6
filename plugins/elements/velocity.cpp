#include "core/stages/velocity/velocity.hpp"

#include "plugins/base/filter.hpp"
#include "plugins/elements/plugin.hpp"

namespace sono {
namespace {

const bool is_registered = add_element([](GstPlugin* plugin) {
  using S = Velocity::Settings;
  return register_filter<Velocity>(
      plugin,
      {"sonocolordoppler",
       "Colour Doppler",
       "Axial velocity in m/s by autocorrelation, positive towards the probe",
       {Kind::beamformed},
       {Kind::velocity}},
      {number("lag", &S::lag, 1, 1 << 20, "Autocorrelation lag, in frames"),
       number("smoothing", &S::smoothing, 0, 100, "FWHM of the Gaussian spatial filter in mm; 0: none"),
       number("power-threshold", &S::power_threshold, 0, 300,
              "Velocity is 0 where the power is more than this many dB below the peak; 0: no threshold")});
});

}  // namespace
}  // namespace sono
