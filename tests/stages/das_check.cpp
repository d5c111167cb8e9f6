#include "tests/stages/das_check.hpp"

#include <array>
#include <numeric>

namespace sono::test {
namespace {

// Whether the GPU supports this tensor-core `kernel`. A supported kernel must accept every case.
bool is_kernel_supported(const std::string& kernel) {
  static std::map<std::string, bool> support_cache;
  if (support_cache.contains(kernel)) return support_cache[kernel];
  const DasCase default_case;
  const auto errors = run_chain(concat("sonoreorder device=cuda precision=fp16 ! ",
                                       default_case.format_element(), " kernel=", kernel),
                                {default_case.make_input()})
                          .errors;
  const bool is_rejected = errors.size() == 1 && errors[0].contains("kernel=" + kernel);
  if (is_rejected) std::cout << "  SKIPPING kernel=" << kernel << ": " << errors[0] << '\n';
  return support_cache[kernel] = !is_rejected;
}

Tensor negate_tensor(const Tensor& tensor) {
  std::vector<ComplexDouble> values = tensor.get_values();
  for (ComplexDouble& value : values) value = -value;
  return make_tensor(tensor.stream, values);
}

// Locates the maximum absolute error, for failure messages.
std::string describe_max_error(const std::vector<ComplexDouble>& actual,
                               const std::vector<ComplexDouble>& expected, int frame_count) {
  size_t max_index = 0;
  for (size_t i = 0; i < actual.size() && !std::isnan(std::norm(actual[max_index])); ++i)
    if (!(std::norm(actual[i] - expected[i]) <= std::norm(actual[max_index] - expected[max_index])))
      max_index = i;
  return concat("maximum error at voxel ", max_index / frame_count, ", frame ", max_index % frame_count, ": ",
                actual[max_index], ", expected ", expected[max_index]);
}

}  // namespace

std::vector<int64_t> list_all_voxels(const Grid& grid) {
  std::vector<int64_t> voxels(grid.get_voxel_count());
  std::iota(voxels.begin(), voxels.end(), 0);
  return voxels;
}

Tensor DasCase::make_input(uint64_t seed) const {
  return make_random_tensor(
      with_axis_order(make_channel_stream(acquisition, type, frame_count, sample_count), axis_order), seed,
      scale);
}

std::string DasCase::format_element() const {
  std::string text =
      concat("sonodas f-number=", settings.f_number, " sound-speed=", settings.sound_speed,
             " rx-window=", std::array{"boxcar", "hann", "tukey"}.at(static_cast<int>(settings.rx_window)),
             " tx-window=", settings.tx_window == TransmitWindow::none ? "none" : "auto");
  for (const auto& [name, range] : {std::pair{" x=", settings.x}, {" y=", settings.y}, {" z=", settings.z}})
    if (!range.empty()) text += name + range;
  return text + " " + properties;
}

std::string DasCase::format_description() const {
  return concat(frame_count, " frames, ", acquisition.transmits.size(), " transmits, ",
                acquisition.get_channel_count(), " channels, ", sample_count, " samples, ", to_string(type),
                ", scale ", scale);
}

std::vector<DasAccuracy::Variant> DasAccuracy::list_variants(const DasCase& das_case,
                                                             const std::string& reorder_device,
                                                             const std::string& das_device) {
  std::vector<Variant> result;
  for (const std::string precision : {"fp32", "fp16"})
    for (const std::string kernel : {"auto", "frame-inner", "direct", "wgmma", "mma"}) {
      const bool uses_fp16 =
          precision == "fp16" || (das_case.frame_count > kMaxDirectFrameCount && reorder_device != "cpu");
      if (kernel.ends_with("mma") && !(das_device != "cpu" && uses_fp16 && is_kernel_supported(kernel)))
        continue;
      result.push_back(
          {precision, concat("sonoreorder precision=", precision, " device=", reorder_device, " ! ",
                             das_case.format_element(), " kernel=", kernel, " device=", das_device)});
    }
  return result;
}

void DasAccuracy::check_case(const DasCase& das_case, const Tensor& input, const std::string& name,
                             const std::string& reorder_device, const std::string& das_device) {
  // The sign alternates, so that stale output from one kernel cannot match the next kernel's expected result.
  const Tensor negated_input = negate_tensor(input);
  double sign = 1;
  std::vector<ComplexDouble> expected;
  for (const auto& [precision, chain] : list_variants(das_case, reorder_device, das_device)) {
    const std::string context = concat(name, " (", das_case.format_description(), ", ",
                                       input.stream.get_axis_names(), ")\n", chain, "\n");
    sign = -sign;
    const PipelineResult result = run_chain(chain, {sign > 0 ? input : negated_input});
    if (result.outputs.size() != 1 || !result.errors.empty()) {
      ADD_FAILURE() << context << testing::PrintToString(result.errors);
      continue;
    }
    const Grid grid = result.outputs[0].stream.grid.value_or(Grid{});
    if (expected.empty())
      expected = compute_reference_das(input, grid, das_case.settings, list_all_voxels(grid));
    std::vector<ComplexDouble> actual = result.outputs[0].get_values();
    ASSERT_EQ(actual.size(), expected.size()) << context;
    for (ComplexDouble& value : actual) value *= sign;
    for (int64_t v = 0; v < grid.get_voxel_count() && das_case.settings.rx_window == ReceiveWindow::boxcar;
         ++v)
      if (is_near_aperture_edge(das_case.acquisition, grid.get_position(v), das_case.settings.f_number))
        std::copy_n(&expected[v * das_case.frame_count], das_case.frame_count,
                    &actual[v * das_case.frame_count]);
    expect_within(compute_relative_error(actual, expected), precision == "fp16" ? 1e-3 : das_case.fp32_limit,
                  precision, context + describe_max_error(actual, expected, das_case.frame_count));
  }
}

}  // namespace sono::test
