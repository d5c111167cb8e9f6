#include "core/sim/sequences.hpp"

namespace sono {

void add_diverging_waves(Acquisition& acquisition, AxisRange azimuths, double distance) {
  for (int64_t i = 0; i < azimuths.count; ++i)
    acquisition.transmits.push_back({.wave = Wave::diverging,
                                     .source = compute_direction(azimuths.at(i), 0) * -distance,
                                     .time = -distance / acquisition.sound_speed});
}

void add_focused_lines(Acquisition& acquisition, int line_count, double depth, double half_width) {
  const std::vector<Element>& elements = acquisition.elements;
  for (int line = 0; line < line_count; ++line) {
    const Element& center_element = elements[(2 * line + 1) * elements.size() / (2 * line_count)];
    Transmit transmit{.wave = Wave::focused,
                      .source = center_element.position + center_element.normal * depth,
                      .time = depth / acquisition.sound_speed};
    for (const Element& element : elements)
      transmit.apodization.push_back(norm(element.position - center_element.position) <= half_width ? 1 : 0);
    acquisition.transmits.push_back(std::move(transmit));
  }
}

void add_row_column_waves(Acquisition& acquisition, AxisRange angles) {
  const auto half_count = static_cast<int>(acquisition.elements.size() / 2);
  for (const bool is_column_transmit : {true, false})
    for (int64_t i = 0; i < angles.count; ++i) {
      Transmit transmit{.direction = is_column_transmit ? compute_direction(angles.at(i), 0)
                                                        : compute_direction(0, angles.at(i))};
      for (int element = 0; element < 2 * half_count; ++element) {
        const bool is_firing = (element < half_count) == is_column_transmit;
        transmit.apodization.push_back(is_firing ? 1 : 0);
        if (!is_firing) transmit.channel_map.push_back(element);
      }
      acquisition.transmits.push_back(std::move(transmit));
    }
}

}  // namespace sono
