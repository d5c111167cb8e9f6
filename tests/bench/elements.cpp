#include "tests/bench/elements.hpp"

#include "core/stages/das/job.hpp"

namespace sono::bench {

std::vector<ElementRow> make_element_rows(const Workload& workload, Device& device) {
  const auto voxel_count = static_cast<double>(workload.grid.get_voxel_count());
  const double frame_count = workload.get_frame_count(), value_count = frame_count * voxel_count;
  const std::string svd_element = "sonosvd " + workload.format_svd_properties();
  const std::string block_properties =
      workload.grid.y.count > 1 ? "blocks-x=4 blocks-y=4 blocks-z=4" : "blocks-x=8 blocks-z=8";
  // A DAS term is two complex multiply-adds. The SVD filter computes half a covariance matrix and two
  // products.
  const double das_operation_count = 16 * workload.estimate_sum_count();
  const double svd_operation_count = value_count * (4 * frame_count + 16 * workload.get_tissue_rank());
  const ArithmeticType das_arithmetic = device.has_tensor_cores() && frame_count > kMaxDirectFrameCount
                                            ? ArithmeticType::fp16
                                            : ArithmeticType::fp32;
  return {
      {"sonodemod", InputKind::rf, "sonodemod"},
      {"sonoreorder", InputKind::iq, "sonoreorder"},
      {"sonoreorder, from RF", InputKind::rf, "sonoreorder"},
      {"sonodas", InputKind::reordered, "sonodas " + workload.format_das_properties(), das_operation_count,
       das_arithmetic},
      {"sonosvd", InputKind::beamformed, svd_element, svd_operation_count, ArithmeticType::fp64},
      {"sonosvd gram=fp32-deflated", InputKind::beamformed, svd_element + " gram=fp32-deflated",
       svd_operation_count},
      {"sonosvd, automatic rank", InputKind::beamformed, "sonosvd track=true"},
      {"sonosvd, 64 blocks", InputKind::beamformed, "sonosvd track=true " + block_properties},
      {"sonowallfilter mode=mean", InputKind::beamformed, "sonowallfilter mode=mean"},
      {"sonowallfilter mode=polynomial", InputKind::beamformed, "sonowallfilter mode=polynomial"},
      {"sonowallfilter mode=butterworth", InputKind::beamformed, "sonowallfilter mode=butterworth"},
      {"sonoensemble", InputKind::beamformed, "sonoensemble"},
      {"sonopowerdoppler", InputKind::beamformed, "sonopowerdoppler"},
      {"sonopowerdoppler, apart", InputKind::beamformed, "sonopowerdoppler direction=apart",
       2 * value_count * frame_count},
      {"sonocolordoppler", InputKind::beamformed, "sonocolordoppler"},
      {"sonocolordoppler, smoothed", InputKind::beamformed,
       "sonocolordoppler smoothing=0.3 power-threshold=20"},
      {"sonoactivation", InputKind::power, "sonoactivation", 0, ArithmeticType::fp32, 8 * voxel_count},
      {"sonoactivation, correlation", InputKind::power, "sonoactivation mode=correlation", 0,
       ArithmeticType::fp32, 104 * voxel_count},
      {"sonoactivation, one region", InputKind::power, "sonoactivation regions=x=-1:1", 0,
       ArithmeticType::fp32, 8 * voxel_count},
      {"sonorender", InputKind::power, "sonorender"},
      {"sonorender, 1024 x 1024", InputKind::power,
       "sonorender azimuth=30 elevation=20 scale=true colorbar=true ! video/x-raw,width=1024,height=1024"},
  };
}

}  // namespace sono::bench
