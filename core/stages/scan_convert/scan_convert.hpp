// Resamples maps from a sector, tilted or other regular grid to an axis-aligned Cartesian grid.
#pragma once

#include "core/stages/scan_convert/passes.hpp"
#include "core/stages/stage.hpp"

namespace sono {

class ScanConvert final : public Transform {
 public:
  struct Settings {
    std::string x, y, z;  // FIRST:LAST:COUNT in mm; empty to cover the input
  };

  ScanConvert(Device& device, const Stream& input, const Settings& settings);
  void run(Queue& queue, const void* input, void* output) override;

 private:
  ScanConvertPasses passes_;
  GridGeometry input_grid_, output_grid_;
};

}  // namespace sono
