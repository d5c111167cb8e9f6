#include "core/io/readers/verasonics_probe.hpp"

#include <algorithm>

namespace sono::verasonics {
namespace {

constexpr double kAnnularType = 3;
constexpr double kRowColumnType = 4;

MatStruct find_trans(MatFile& settings) {
  if (auto trans = settings.find_struct("Trans")) return std::move(*trans);
  fail(Fault::format, "Trans is missing; save it too, or set acquisition to the .mat file with the settings");
}

std::vector<Element> read_elements(const MatStruct& trans, double unit_metres) {
  const auto table = trans.find("ElementPos");
  if (!table) trans.throw_invalid("ElementPos", "is missing; save Trans after computeTrans");
  const std::vector<double> values = table->get_numbers();
  const size_t element_count = table->get_row_count();
  if (element_count == 0 || element_count > kMaxElementCount || values.size() < 3 * element_count)
    trans.throw_invalid("ElementPos", "must have a row of x, y and z for each of at most ", kMaxElementCount,
                        " elements");
  std::vector<Element> elements;
  for (size_t i = 0; i < element_count; ++i) {
    const auto get_value = [&](size_t column) {
      return column * element_count + i < values.size() ? values[column * element_count + i] : 0;
    };
    elements.push_back({Vec3{get_value(0), get_value(1), get_value(2)} * unit_metres,
                        compute_direction(get_value(3), get_value(4))});
  }
  return elements;
}

}  // namespace

Probe::Probe(MatFile& settings, double sound_speed) : trans_(find_trans(settings)) {
  frequency = trans_.get_number("frequency") * 1e6;
  if (!(frequency > 0 && frequency < 1e10))
    trans_.throw_invalid("frequency", "is ", frequency / 1e6, "; expected a value in MHz");
  const std::vector<double> band = trans_.get_numbers("Bandwidth");
  constexpr double kDefaultFractionalBandwidth = 0.6;
  const bool has_band = band.size() == 2 && band[1] > band[0];
  bandwidth = has_band ? (band[1] - band[0]) * 1e6 : kDefaultFractionalBandwidth * frequency;
  const double type = trans_.get_number("type", 0);
  if (type == kAnnularType)
    trans_.throw_invalid("type", "is 3, an annular array; ring elements cannot be beamformed");
  const double unit_metres = trans_.get_text("units") == "mm" ? 1e-3 : sound_speed / frequency;
  lens_delay = trans_.get_number("lensCorrection", 0) * unit_metres / sound_speed;
  element_width = trans_.get_number("elementWidth", 0) * unit_metres;
  elements = read_elements(trans_, unit_metres);
  if (type == kRowColumnType) add_element_lines(trans_.get_number("elementLength", 0) * unit_metres);

  // The fields that end in ES number the connector's pins. VSX derives the others from them and from UTA.
  if (const auto adapter = settings.find_struct("UTA")) pin_columns_ = adapter->get_numbers("TransConnector");
  const auto read_wiring = [&](const MatStruct& parent, const char* column_field, const char* pin_field) {
    if (parent.find(column_field)) return parent.get_numbers(column_field);
    std::vector<double> values = parent.get_numbers(pin_field);
    has_only_pins_ = !values.empty() && pin_columns_.empty();
    if (pin_columns_.empty()) return values;
    for (double& pin : values) {
      if (pin > static_cast<double>(pin_columns_.size()))
        parent.throw_invalid(pin_field, "has pin ", pin, ", but UTA.TransConnector has ", pin_columns_.size(),
                             " entries");
      pin = pin >= 1 ? pin_columns_[static_cast<size_t>(pin) - 1] : 0;
    }
    return values;
  };
  wiring_ = read_wiring(trans_, "Connector", "ConnectorES");
  // Further columns list channels that drive the same elements in parallel.
  if (wiring_.size() % elements.size() != 0)
    trans_.throw_invalid("Connector", "must have a row for each element");
  while (wiring_.size() < elements.size()) wiring_.push_back(static_cast<double>(wiring_.size() + 1));
  wiring_.resize(elements.size());
  if (const auto multiplexer = trans_.find_child("HVMux")) {
    has_only_pins_ = false;
    apertures_ = read_wiring(*multiplexer, "Aperture", "ApertureES");
  }
}

int64_t Probe::count_columns() const {
  double max_column = 1;
  for (const double column : apertures_.empty() ? wiring_ : apertures_)
    max_column = std::fmax(max_column, column);
  return static_cast<int64_t>(std::fmin(max_column, kMaxElementCount));
}

bool Probe::has_unknown_wiring() const {
  // Trans.connType of the adapters 360, 160-DH, 408-GE, 156-U, 160-SI and 160-SH.
  constexpr double kReorderedConnectors[] = {3, 6, 7, 9, 10, 12};
  return has_only_pins_ && std::ranges::contains(kReorderedConnectors, trans_.get_number("connType", 0));
}

std::vector<double> Probe::read_columns(const MatStruct& entry) const {
  const double aperture = entry.get_number("aperture", 0);
  if (apertures_.empty() || !(aperture >= 1)) return wiring_;
  const auto element_count = std::ssize(elements);
  if (aperture * static_cast<double>(element_count) > static_cast<double>(apertures_.size()))
    entry.throw_invalid("aperture", "is ", aperture,
                        ", which is not in Trans.HVMux; save both from the same run");
  const auto end = apertures_.begin() + static_cast<int64_t>(aperture) * element_count;
  return {end - element_count, end};
}

std::vector<double> Probe::read_element_values(const MatStruct& entry, const char* field,
                                               double default_value) const {
  std::vector<double> values = entry.get_numbers(field);
  if (values.size() == elements.size()) return values;
  std::vector<double> element_values = read_columns(entry);
  const auto is_connected = [](double column) { return column > 0; };
  if (!values.empty() && std::ssize(values) != std::ranges::count_if(element_values, is_connected))
    entry.throw_invalid(field, "has ", values.size(), " values, but Trans has ", elements.size(),
                        " elements; save both from the same run");
  for (size_t value_index = 0; double& value : element_values)
    value = !is_connected(value) ? 0 : values.empty() ? default_value : values[value_index++];
  return element_values;
}

std::vector<int> Probe::read_channel_map(const MatStruct& receive, int64_t column_count) const {
  constexpr int64_t kSystemChannelCount = 256;  // connectors with more pins share these channels
  const std::vector<double> columns = read_columns(receive);
  const std::vector<double> weights = read_element_values(receive, "Apod", 1);
  std::vector<int> channel_map(column_count, -1);
  for (size_t element = 0; element < elements.size(); ++element) {
    if (!(columns[element] >= 1) || weights[element] == 0) continue;
    double column = columns[element] - 1;
    if (column_count == kSystemChannelCount) column = std::fmod(column, kSystemChannelCount);
    if (!(column < static_cast<double>(column_count)) || channel_map[static_cast<size_t>(column)] >= 0)
      receive.throw_invalid("Apod", "enables element ", element + 1, " on channel ", columns[element],
                            ", which is not in RcvData or is in use; save all columns of RcvData");
    channel_map[static_cast<size_t>(column)] = static_cast<int>(element);
  }
  return channel_map;
}

// Row-column elements are listed along the two axes. If `element_length` is 0, each row spans all
// columns, and each column spans all rows.
void Probe::add_element_lines(double element_length) {
  Vec3 half_length;
  for (const Element& element : elements)
    half_length = {std::max(half_length.x, std::abs(element.position.x)),
                   std::max(half_length.y, std::abs(element.position.y)), 0};
  if (element_length > 0) half_length = {element_length / 2, element_length / 2, 0};
  for (size_t i = 0; i < elements.size(); ++i) {
    const Vec3 position = elements[norm(elements[i].position) == 0 && i > 0 ? i - 1 : i].position;
    elements[i].line =
        std::abs(position.x) > std::abs(position.y) ? Vec3{0, half_length.y, 0} : Vec3{half_length.x, 0, 0};
  }
}

}  // namespace sono::verasonics
