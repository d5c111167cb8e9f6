#include "core/stages/demod/demod.hpp"

#include "plugins/base/filter.hpp"
#include "plugins/elements/plugin.hpp"

namespace sono {
namespace {

const bool is_registered = add_element([](GstPlugin* plugin) {
  using S = Demod::Settings;
  return register_filter<Demod>(
      plugin,
      {"sonodemod",
       "Demodulator",
       "Demodulates RF to IQ, and passes IQ through",
       {Kind::channel},
       {Kind::channel}},
      {number("bandwidth", &S::bandwidth, 0, 1e10, "Filter bandwidth at -6 dB, in Hz; 0: as recorded"),
       number("decimation", &S::decimation, 0, 1024, "Decimation factor; 0: derived from the bandwidth"),
       text(
           "fir", &S::fir,
           "An .npy file of FIR taps, such as a chirp's matched filter: real for RF, complex for baseband")});
});

}  // namespace
}  // namespace sono
