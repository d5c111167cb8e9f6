// The delay-and-sum job. The input is reordered data; the output is complex64 [voxel][frame].
#pragma once

#include "core/model/propagation.hpp"
#include "core/model/reordered_layout.hpp"
#include "core/stages/das/settings.hpp"
#include "core/stages/stage.hpp"

namespace sono {

struct DasJob {
  using Args = TransformArgs;

  ReorderedLayout layout;
  Grid grid;
  double samples_per_metre = 0;  // converts grid positions to samples, the unit of the geometry below
  Carrier carrier;
  Aperture aperture;
  std::vector<Receiver> receivers;       // [element]
  std::vector<int> elements;             // [transmit][channel]: element index, or -1 to skip it
  std::vector<TransmitModel> transmits;  // [transmit]
  std::vector<Firing> firings;
  std::vector<Path> paths;  // see TransmitTables
  DasKernel kernel = DasKernel::automatic;
};

}  // namespace sono
