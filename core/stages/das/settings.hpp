// The settings of delay-and-sum. Other beamformers can use them with choose_grid() and make_das_job().
#pragma once

#include <string>

namespace sono {

enum class ReceiveWindow { boxcar, hann, tukey };
enum class TransmitWindow { automatic, none };
enum class GridMode { automatic, cartesian, sector };
enum class SampleInterpolation { linear, nearest, cubic };
// Selects the GPU kernel. The CPU has only one kernel; there, `direct` disables its tap cache.
enum class DasKernel { automatic, wgmma, mma, frame_inner, direct };

struct DasSettings {
  std::string x, y, z;  // FIRST:LAST:COUNT in mm; empty for the default
  double f_number = 1;
  ReceiveWindow rx_window = ReceiveWindow::tukey;
  TransmitWindow tx_window = TransmitWindow::automatic;
  double sound_speed = 0;  // in m/s; 0 selects Acquisition::sound_speed
  double gain = 1;
  DasKernel kernel = DasKernel::automatic;

  GridMode grid = GridMode::automatic;
  std::string azimuth, elevation;  // FIRST:LAST:COUNT in degrees
  std::string origin, tilt;        // X,Y,Z in mm and in degrees
  std::string points;              // path of an .npy file
  std::string transmits;           // indices such as "0,2,5-8"; empty for all
  bool compound = true;
  std::string tx_delays, tx_weights;  // paths of .npy files
  SampleInterpolation interpolation = SampleInterpolation::linear;
  bool coherence_factor = false;
};

}  // namespace sono
