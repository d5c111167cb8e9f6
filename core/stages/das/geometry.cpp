#include "core/stages/das/geometry.hpp"

#include <algorithm>

#include "core/stages/das/transmit.hpp"

namespace sono {
namespace {

Aperture make_aperture(const Acquisition& acquisition, const DasSettings& settings) {
  using enum ReceiveMode;
  constexpr float kInverseTapers[] = {0, 1, 4};  // by ReceiveWindow
  Aperture aperture{.twice_f_number = static_cast<float>(2 * settings.f_number),
                    .inverse_taper = kInverseTapers[static_cast<int>(settings.rx_window)]};
  const bool is_open = settings.f_number == 0;
  const bool is_simple = std::ranges::all_of(acquisition.elements, [&](const Element& element) {
    return element.line == Vec3{} && (is_open || element.normal == Vec3{0, 0, 1});
  });
  const auto is_row_or_column = [](const Element& element) {
    const Vec3 line = element.line;
    return element.position.z == 0 && element.normal == Vec3{0, 0, 1} && line.z == 0 &&
           (line.x == 0 || line.y == 0);
  };
  if (!is_simple) {
    const bool is_row_column = std::ranges::all_of(acquisition.elements, is_row_or_column);
    aperture.receive_mode = is_row_column ? lines : general;
  } else if (!is_open) {
    aperture.receive_mode = settings.rx_window == ReceiveWindow::boxcar ? boxcar : tapered;
  }
  return aperture;
}

}  // namespace

DasJob make_das_job(const Acquisition& acquisition, const ReorderedLayout& layout, const Grid& grid,
                    const DasSettings& settings, std::span<const int> transmits,
                    const TransmitArrays& arrays) {
  const double scale = acquisition.sampling_frequency / acquisition.sound_speed;
  const double cycles = acquisition.get_carrier_frequency() / acquisition.sampling_frequency;
  DasJob job{.layout = layout,
             .grid = grid,
             .samples_per_metre = scale,
             .carrier = {static_cast<float>(cycles), static_cast<float>(cycles - static_cast<float>(cycles))},
             .aperture = make_aperture(acquisition, settings),
             .kernel = settings.kernel};
  for (const Element& element : acquisition.elements) {
    const Vec3f line = to_float(element.line * scale);
    job.receivers.push_back({to_float(element.position * scale), std::abs(line.x) - std::abs(line.y),
                             to_float(element.normal), line});
  }
  job.layout.transmit_count = static_cast<int>(transmits.size());
  const bool is_windowed = settings.tx_window == TransmitWindow::automatic;
  for (const int index : transmits) {
    for (int channel = 0; channel < layout.channel_count; ++channel)
      job.elements.push_back(acquisition.get_element_index(index, channel));
    job.transmits.push_back(
        make_transmit_model(acquisition, acquisition.transmits[index], is_windowed, job.firings));
    arrays.apply(acquisition, index, job);
  }
  return job;
}

}  // namespace sono
