// Runs a beamforming case with every precision and kernel, against the float64 reference.
#pragma once

#include "tests/reference/das.hpp"
#include "tests/stages/accuracy.hpp"

namespace sono::test {

// The defaults are small, with distinct and unaligned dimensions to expose indexing errors.
struct DasCase {
  Acquisition acquisition{.elements = make_linear_probe(24, 0.3e-3),
                          .transmits = make_steered_transmits(2, 3e-6),
                          .sampling_frequency = 6.1e6,
                          .center_frequency = 5.2e6,
                          .demodulation_frequency = 4.7e6};
  Das::Settings settings{.x = "-4.1:3.9:27", .y = "0:0:1", .z = "3:9.1:23"};
  int frame_count = 5, sample_count = 90;
  DataType type = DataType::complex64;
  int axis_order = 0;
  double scale = 1000;
  double fp32_limit = 2e-4;
  std::string properties;  // additional sonodas properties

  Tensor make_input(uint64_t seed = 1) const;
  std::string format_element() const;  // the gst-launch description of sonodas
  std::string format_description() const;
};

class DasAccuracy : public Accuracy {
 protected:
  void check_case(const DasCase& das_case, const std::string& name = "") {
    check_case(das_case, das_case.make_input(), name, GetParam(), GetParam());
  }
  void check_case(const DasCase& das_case, const Tensor& input, const std::string& name,
                  const std::string& reorder_device, const std::string& das_device);

  struct Variant {
    std::string precision, chain;
  };
  // Lists the "sonoreorder ! sonodas" chain for each precision and kernel that the devices support.
  static std::vector<Variant> list_variants(const DasCase& das_case, const std::string& reorder_device,
                                            const std::string& das_device);
};

std::vector<int64_t> list_all_voxels(const Grid& grid);

}  // namespace sono::test
