// Loads the beamformer settings that are .npy files. Their values are in SI units.
#pragma once

#include "core/stages/das/job.hpp"

namespace sono {

Grid read_points(const std::string& path);

// The per-voxel transmit delays and weights from the tx-delays and tx-weights properties.
class TransmitArrays {
 public:
  // `transmit_count` is the number of recorded transmits, including those that are not selected.
  TransmitArrays(const DasSettings& settings, const Grid& grid, int64_t transmit_count);

  // Replaces job.transmits.back() with a lookup in job.paths, to which it appends the delays and weights of
  // recorded transmit `index`. Does nothing if neither array was provided.
  void apply(const Acquisition& acquisition, int index, DasJob& job) const;

 private:
  std::vector<float> delays_, weights_;  // [transmit][voxel], or empty
};

}  // namespace sono
