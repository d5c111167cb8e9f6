#include "core/stages/das/das.hpp"

#include "plugins/base/filter.hpp"
#include "plugins/elements/plugin.hpp"

namespace sono {
namespace {

const bool is_registered = add_element([](GstPlugin* plugin) {
  using S = Das::Settings;
  return register_filter<Das>(
      plugin,
      {"sonodas",
       "Beamformer",
       "Delay-and-sum with coherent compounding",
       {Kind::reordered, Kind::channel},
       {Kind::beamformed}},
      {text("x", &S::x, "Grid along the array, FIRST:LAST:COUNT in mm; unset: the probe's width"),
       text("y", &S::y, "Grid across the array, FIRST:LAST:COUNT in mm; unset: the probe's height"),
       text("z", &S::z, "Grid in depth, FIRST:LAST:COUNT in mm; unset: the recorded depths"),
       choice("grid", &S::grid, "GridChoice", {"auto", "cartesian", "sector"},
              "Grid geometry; auto selects it from the axes that are set, otherwise from the probe"),
       text("azimuth", &S::azimuth, "Sector angles towards x, FIRST:LAST:COUNT in degrees"),
       text("elevation", &S::elevation, "Sector angles towards y, FIRST:LAST:COUNT in degrees"),
       text("origin", &S::origin, "Position of the grid's origin or the sector's apex, X,Y,Z in mm"),
       text("tilt", &S::tilt, "Grid rotation about x, y and z in that order, X,Y,Z in degrees"),
       text("points", &S::points, "An .npy file of (N, 3) positions in metres; replaces the grid"),
       number("f-number", &S::f_number, 0, 100, "Depth divided by receive aperture; 0: all elements"),
       choice("rx-window", &S::rx_window, "ReceiveWindow", {"boxcar", "hann", "tukey"},
              "Apodisation window across the receive aperture"),
       choice("tx-window", &S::tx_window, "TransmitWindow", {"auto", "none"},
              "Transmit apodisation; auto weights each wave by the region that it insonifies"),
       text("tx-delays", &S::tx_delays, "An .npy file of each transmit's delay to each voxel, in seconds"),
       text("tx-weights", &S::tx_weights,
            "An .npy file of each transmit's weight at each voxel; replaces tx-window"),
       text("transmits", &S::transmits, "Indices of the transmits to use, as in 0,2,5-8; unset: all"),
       flag("compound", &S::compound, "Sum the transmits; false outputs them on a leading axis"),
       choice("interpolation", &S::interpolation, "SampleInterpolation", {"linear", "nearest", "cubic"},
              "Interpolation between samples; only linear uses the fast kernels"),
       flag("coherence-factor", &S::coherence_factor,
            "Weight each voxel by the coherence of its delayed echoes; slow"),
       number("sound-speed", &S::sound_speed, 0, 20000, "Speed of sound in m/s; 0: as recorded"),
       number("amplify", &S::gain, 1e-40, 1e40, "Linear output gain, for very small values as from Field II"),
       choice("kernel", &S::kernel, "DasKernel", {"auto", "wgmma", "mma", "frame-inner", "direct"},
              "The GPU kernel; on the CPU, direct disables the caching of weights between ensembles")});
});

}  // namespace
}  // namespace sono
