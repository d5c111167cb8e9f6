#include "tests/bench/workload.hpp"

#include <random>

#include "core/base/error.hpp"
#include "core/base/parallel.hpp"
#include "core/sim/sequences.hpp"
#include "core/stages/das/grid.hpp"
#include "core/stages/das/transmit.hpp"

namespace sono::bench {
namespace {

// Converts `angles_deg`, a list or a {"from", "to", "count"} object, to radians.
std::vector<double> parse_angles(const Json& angles_deg) {
  std::vector<double> angles;
  if (angles_deg.is_array()) angles = angles_deg.get<std::vector<double>>();
  if (angles_deg.is_object())
    for (const AxisRange range{angles_deg.at("from"), angles_deg.at("to"), angles_deg.at("count")};
         std::ssize(angles) < range.count;)
      angles.push_back(range.at(std::ssize(angles)));
  for (double& angle : angles) angle *= kPi / 180;
  return angles;
}

AxisRange parse_angle_range(const Json& angles_deg) {
  const std::vector<double> angles = parse_angles(angles_deg);
  return {angles.front(), angles.back(), std::ssize(angles)};
}

Acquisition make_acquisition(const Json& definition) {
  const auto get_length_metres = [&](const char* key) { return definition.at(key).get<double>() * 1e-3; };
  const std::string wave_type = definition.value("waves", "plane");
  Acquisition acquisition{.elements = (wave_type == "row-column" ? make_row_column_probe : make_matrix_probe)(
                              definition.at("elements")[0], definition.at("elements")[1],
                              get_length_metres("pitch_mm"), get_length_metres("pitch_mm")),
                          .sampling_frequency = definition.at("fs_mhz").get<double>() * 1e6,
                          .center_frequency = definition.at("fc_mhz").get<double>() * 1e6,
                          .frame_rate = 1000};
  if (wave_type == "focused") {
    add_focused_lines(acquisition, definition.at("lines"), get_length_metres("focus_mm"),
                      get_length_metres("aperture_mm") / 2);
  } else if (wave_type == "diverging") {
    add_diverging_waves(acquisition, parse_angle_range(definition.at("angles_deg")),
                        get_length_metres("source_mm"));
  } else if (wave_type == "row-column") {
    add_row_column_waves(acquisition, parse_angle_range(definition.at("angles_deg")));
  } else {
    for (const double elevation : parse_angles(definition.at("angles_deg")[1]))
      for (const double azimuth : parse_angles(definition.at("angles_deg")[0]))
        acquisition.transmits.push_back({.direction = compute_direction(azimuth, elevation)});
  }
  return acquisition;
}

}  // namespace

Workload make_workload(const std::string& name, const Json& definition) {
  const Acquisition acquisition = make_acquisition(definition);
  const auto format_range = [&](const char* key, int axis) {
    if (!definition.contains(key)) return std::string();
    return concat(definition.at(key)[0], ":", definition.at(key)[1], ":", definition.at("grid")[axis]);
  };
  Das::Settings das{format_range("x_mm", 0), format_range("y_mm", 1), format_range("z_mm", 2),
                    definition.at("f_number")};
  das.azimuth = format_range("azimuth_deg", 0);
  if (!definition.value("default_windows", false)) {
    das.rx_window = ReceiveWindow::boxcar;
    das.tx_window = TransmitWindow::none;
  }
  return {name,
          make_channel_stream(acquisition, DataType::complex_int16, definition.at("frames"),
                              definition.at("samples")),
          choose_grid(acquisition, definition.at("samples"), das), das};
}

std::string Workload::format_das_properties() const {
  return concat(das.azimuth.empty() ? concat("x=", das.x, " y=", das.y) : "azimuth=" + das.azimuth,
                " z=", das.z, " f-number=", das.f_number,
                das.tx_window == TransmitWindow::none ? " rx-window=boxcar tx-window=none" : "");
}

std::string Workload::format_svd_properties() const { return concat("tissue-rank=", get_tissue_rank()); }

double Workload::estimate_sum_count() const {
  constexpr int kSampledVoxelCount = 1 << 15;
  const Acquisition& acquisition = channels.acquisition;
  const double samples_per_metre = acquisition.sampling_frequency / acquisition.sound_speed;
  std::mt19937_64 generator;
  std::vector<Firing> firings;
  std::vector<TransmitModel> transmit_models;
  transmit_models.reserve(acquisition.transmits.size());
  for (const Transmit& transmit : acquisition.transmits)
    transmit_models.push_back(
        make_transmit_model(acquisition, transmit, das.tx_window != TransmitWindow::none, firings));
  double in_aperture_count = 0;
  for (int i = 0; i < kSampledVoxelCount; ++i) {
    const Vec3 voxel = grid.get_position(static_cast<int64_t>(generator() % grid.get_voxel_count()));
    const size_t transmit = generator() % transmit_models.size();
    if (transmit_models[transmit].is_windowed &&
        compute_beam_weight(transmit_models[transmit], to_float(voxel * samples_per_metre)) == 0)
      continue;
    for (int64_t channel = 0; channel < acquisition.get_channel_count(); ++channel) {
      const Element& element = acquisition.elements[acquisition.get_element_index(transmit, channel)];
      const Vec3f d = get_offset_from_line(to_float(voxel - element.position), to_float(element.line));
      in_aperture_count +=
          2 * das.f_number * norm(cross(d, to_float(element.normal))) <= dot(d, to_float(element.normal));
    }
  }
  return in_aperture_count / kSampledVoxelCount *
         static_cast<double>(grid.get_voxel_count() * channels.size("transmit") * get_frame_count());
}

test::Tensor make_random_channels(const Stream& stream) {
  constexpr int64_t kChunkSize = 1 << 16;
  test::Tensor tensor{stream, std::vector<char>(stream.bytes())};
  auto* values = reinterpret_cast<int16_t*>(tensor.bytes.data());
  const int64_t value_count = std::ssize(tensor.bytes) / 2;
  parallel_for(ceil_div(value_count, kChunkSize), 1, [&](int64_t begin, int64_t end) {
    for (int64_t chunk = begin; chunk < end; ++chunk) {
      std::mt19937 generator(chunk);
      for (int64_t i = chunk * kChunkSize; i < std::min(value_count, (chunk + 1) * kChunkSize); ++i)
        values[i] = static_cast<int16_t>(static_cast<int>(generator() % 4095) - 2047);
    }
  });
  return tensor;
}

}  // namespace sono::bench
