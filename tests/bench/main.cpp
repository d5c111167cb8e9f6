// The benchmark. docs/reference/performance.md describes its method.
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <print>

#include "core/base/error.hpp"
#include "tests/bench/elements.hpp"
#include "tests/bench/result_checker.hpp"

namespace sono::bench {
namespace {

struct Options {
  gchar *device = nullptr, *json_path = nullptr, *workloads_path = nullptr;
  gchar **workload_names = nullptr, **variants = nullptr;
  gboolean is_das_only = FALSE, measures_elements = FALSE, measures_host_input = FALSE,
           measures_plans = FALSE;
};

Options parse_options(int argc, char** argv) {
  Options options;
  const GOptionEntry entries[] = {
      {"device", 0, 0, G_OPTION_ARG_STRING, &options.device,
       "cpu, cuda or cuda:N; default: a GPU if there is one", "NAME"},
      {"json", 0, 0, G_OPTION_ARG_FILENAME, &options.json_path, "Write the JSON here instead of printing it",
       "FILE"},
      {"workloads", 0, 0, G_OPTION_ARG_FILENAME, &options.workloads_path,
       "Definitions to use instead of the standard ones", "FILE"},
      {"variant", 0, 0, G_OPTION_ARG_STRING_ARRAY, &options.variants,
       "Also time reorder + DAS with these, such as kernel=mma or precision=fp32", "PROPERTIES"},
      {"run-ms", 0, 0, G_OPTION_ARG_DOUBLE, &run_ms, "Length of each timed run; default: 200", "MS"},
      {"das-only", 0, 0, G_OPTION_ARG_NONE, &options.is_das_only, "Skip the \"whole chain\" row"},
      {"elements", 0, 0, G_OPTION_ARG_NONE, &options.measures_elements, "Also time each element alone"},
      {"host", 0, 0, G_OPTION_ARG_NONE, &options.measures_host_input, "Also time the chain from host memory"},
      {"plans", 0, 0, G_OPTION_ARG_NONE, &options.measures_plans,
       "Also time live changes of grid and sound speed, with the memory of the plan"},
      {G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_STRING_ARRAY, &options.workload_names, nullptr,
       "[WORKLOAD...]"},
      {}};
  const std::unique_ptr<GOptionContext, decltype(&g_option_context_free)> context(
      g_option_context_new(nullptr), g_option_context_free);
  g_option_context_add_main_entries(context.get(), entries, nullptr);
  g_option_context_add_group(context.get(), gst_init_get_option_group());
  GError* error = nullptr;
  if (!g_option_context_parse(context.get(), &argc, &argv, &error))
    fail(Fault::settings, GstPtr<GError>(error)->message);
  return options;
}

std::vector<std::string> to_string_vector(gchar** texts) {
  return {texts, texts + (texts ? g_strv_length(texts) : 0)};
}

std::string format_beamformer(const Workload& workload, const std::string& variant = "") {
  std::string reorder = "sonoreorder", das = "sonodas " + workload.format_das_properties();
  std::istringstream property_stream(variant);
  for (std::string property; property_stream >> property;) {
    (property.starts_with("precision=") ? reorder : das) += " " + property;
  }
  return reorder + " ! " + das;
}

// Four samples per period, with the bandwidth of a typical probe.
Stream make_rf_stream(const Stream& iq) {
  Acquisition acquisition = iq.acquisition;
  const double upsampling_factor = 4 * acquisition.center_frequency / acquisition.sampling_frequency;
  acquisition.sampling_frequency *= upsampling_factor;
  acquisition.bandwidth = 0.7 * acquisition.center_frequency;
  return make_channel_stream(acquisition, DataType::int16, iq.size("frame"),
                             std::llround(upsampling_factor * static_cast<double>(iq.size("sample"))));
}

// Returns the bytes that the beamformer allocates, excluding its input and output.
int64_t measure_plan_bytes(const Workload& workload, Device& device) {
  const Stream reordered_stream = Reorder(device, workload.channels, {}).output();
  const int64_t initial_bytes = device.counters.allocated_bytes;
  const Das das(device, reordered_stream, workload.das);
  return device.counters.allocated_bytes - initial_bytes;
}

class BenchmarkSession {
 public:
  BenchmarkSession(const Options& options, Device& device) : options_(options), device_(device) {
    std::println("{}: {}", device.get_name(), device.get_model());
    if (options.measures_elements || options.measures_host_input) {
      const auto& [copy_bandwidth, upload_bandwidth, flops] = peak_rates_ = measure_peak_rates(device);
      std::println("copy {:.0f} GB/s, upload {:.1f} GB/s; fp16 {:.2f}, fp32 {:.2f}, fp64 {:.2f} TFLOP/s",
                   copy_bandwidth / 1e9, upload_bandwidth / 1e9, flops[0] / 1e12, flops[1] / 1e12,
                   flops[2] / 1e12);
    }
    std::println("{:16} {:28} {:>10} {:>9} {:>8} {:>8} {:>8} {}", "workload", "what", "ms", "first ms", "MiB",
                 "in GB/s", "error", "roofline");
  }

  bool has_failed() const { return has_failed_; }
  Json get_results() const {
    return {{"device", device_.get_name()},
            {"model", device_.get_model()},
            {"rows", rows_},
            {"ceilings",
             {{"copy", peak_rates_.copy_bandwidth},
              {"upload", peak_rates_.upload_bandwidth},
              {"rates", peak_rates_.flops}}}};
  }

  void run(const Workload& workload) {
    workload_name_ = workload.name;
    const test::Tensor channels = make_random_channels(workload.channels);
    ResultChecker checker(workload, channels);
    const Sample input = make_sample(channels, device_, MemoryKind::device);
    const CheckFunction check_image = [&](const Sample& result) { return checker.check_image(result); };
    const Sample image = measure_row({"reorder + DAS", {}, format_beamformer(workload)}, input, check_image);
    rows_.back()["sums"] = workload.estimate_sum_count();
    for (const std::string& variant : to_string_vector(options_.variants))
      measure_row({variant, {}, format_beamformer(workload, variant)}, input, check_image);
    const bool has_doppler = workload.get_tissue_rank() > 0 && image.buffer;
    if (has_doppler && !options_.is_das_only)
      measure_row({"whole chain",
                   {},
                   concat(format_beamformer(workload), " ! sonosvd ", workload.format_svd_properties(),
                          " ! sonopowerdoppler")},
                  input, [&](const Sample& result) { return checker.check_power(result, image); });
    if (options_.measures_host_input && device_.is_gpu()) {
      measure_row({"from pinned memory", {}, format_beamformer(workload)},
                  make_sample(channels, device_, MemoryKind::pinned), check_image);
      measure_row({"from pageable memory", {}, format_beamformer(workload)},
                  make_sample(channels, device_, MemoryKind::pageable), check_image);
    }
    if (options_.measures_plans) measure_changes(workload, input, check_image);
    if (!options_.measures_elements) return;
    const Sample rf =
        make_sample(make_random_channels(make_rf_stream(workload.channels)), device_, MemoryKind::device);
    const Sample reordered_input = run_once("sonoreorder", input),
                 power = has_doppler ? run_once("sonopowerdoppler", image) : Sample{};
    const Sample* const inputs[] = {&input, &rf, &reordered_input, &image, &power};
    for (const ElementRow& row : make_element_rows(workload, device_))
      if (has_doppler || row.input_kind < InputKind::beamformed)
        measure_row(row, *inputs[static_cast<int>(row.input_kind)],
                    row.input_kind == InputKind::reordered ? check_image : nullptr, true);
  }

 private:
  using CheckFunction = std::function<double(const Sample&)>;

  // Each change ends at the workload's settings, so `check_result` verifies that it was applied.
  void measure_changes(const Workload& workload, const Sample& input, const CheckFunction& check_result) {
    const std::string& z = workload.das.z;
    const std::string coarser_range = concat(z.substr(0, z.rfind(':') + 1), workload.grid.z.count * 7 / 8);
    for (const PropertyChange& change :
         {PropertyChange{"z", coarser_range, z}, PropertyChange{"sound-speed", "1480", "0"}})
      record_row({concat("change of ", change.property)}, input, check_result, false, [&] {
        Timing timing = measure_change(format_beamformer(workload), input, change);
        timing.allocated_bytes = measure_plan_bytes(workload, device_);
        return timing;
      });
  }

  Sample measure_row(const ElementRow& element_row, const Sample& input, const CheckFunction& check_result,
                     bool reports_roofline = false) {
    return record_row(element_row, input, check_result, reports_roofline,
                      [&] { return measure_chain(element_row.description, input); });
  }

  // A result that fails `check_result` is recorded as a failure, without a time.
  Sample record_row(const ElementRow& element_row, const Sample& input, const CheckFunction& check_result,
                    bool reports_roofline, const std::function<Timing()>& measure_timing) {
    std::print("{:16} {:28} ", workload_name_, element_row.label);
    Json& row = rows_.emplace_back(Json{{"workload", workload_name_}, {"what", element_row.label}});
    Timing timing;
    try {
      timing = measure_timing();
      const double error = check_result ? check_result(timing.output) : NAN;
      row.update({{"ms", timing.ms},
                  {"first_ms", timing.first_ms},
                  {"held", timing.allocated_bytes},
                  {"error", error}});
      std::print("{:10.3f} {:9.1f} {:8.1f} {:8.1f} ", timing.ms, timing.first_ms,
                 static_cast<double>(timing.allocated_bytes) / (1 << 20),
                 static_cast<double>(input.get_size()) / timing.ms / 1e6);
      check_result ? std::print("{:8.1e}", error) : std::print("{:8}", "");
      if (reports_roofline) {
        const auto bytes =
            static_cast<double>(input.get_size() + timing.output.get_size()) + element_row.state_bytes;
        const double roofline_fraction =
            peak_rates_.compute_min_ms(bytes, element_row.operation_count, element_row.arithmetic) /
            timing.ms;
        row.update({{"bytes", bytes},
                    {"operations", element_row.operation_count},
                    {"unit", element_row.arithmetic},
                    {"roofline", roofline_fraction}});
        std::print(" {:7.0f}%", 100 * roofline_fraction);
      }
    } catch (const Error& error) {
      std::print("{}", error.what());
      row["failure"] = error.what();
      has_failed_ = true;
    }
    std::println();
    std::fflush(stdout);
    return std::move(timing.output);
  }

  const Options& options_;
  Device& device_;
  PeakRates peak_rates_;
  std::string workload_name_;
  Json rows_ = Json::array();
  bool has_failed_ = false;
};

int run_benchmarks(const Options& options) {
  std::string warning;
  Device& device = options.device ? get_device(options.device) : get_default_device(warning);
  const auto definitions = nlohmann::ordered_json::parse(
      std::ifstream(options.workloads_path ? options.workloads_path : SONO_WORKLOADS));
  std::vector<std::string> workload_names = to_string_vector(options.workload_names);
  if (workload_names.empty())
    for (const auto& item : definitions.items()) workload_names.push_back(item.key());

  BenchmarkSession session(options, device);
  for (const std::string& name : workload_names) {
    // The workload named by "like" supplies default values.
    Json definition = definitions.at(definitions.at(name).value("like", name));
    definition.update(definitions.at(name));
    session.run(make_workload(name, definition));
  }
  const std::string json = session.get_results().dump();
  if (options.json_path) std::ofstream(options.json_path) << json << '\n';
  if (!options.json_path) std::println("{}", json);
  return session.has_failed();
}

}  // namespace
}  // namespace sono::bench

int main(int argc, char** argv) try {
  return sono::bench::run_benchmarks(sono::bench::parse_options(argc, argv));
} catch (const std::exception& error) {
  std::println(stderr, "sono-bench: {}", error.what());
  return 2;
}
