#include "core/io/readers/verasonics_transmits.hpp"

#include <algorithm>

#include "core/io/readers/transmit_sequences.hpp"
#include "core/io/readers/waveform.hpp"

namespace sono::verasonics {
namespace {

// TW.Parameters has the columns frequency in MHz, duty cycle, half cycles and polarity, and either one row or
// one for each element.
constexpr size_t kParameterCount = 4;

void apply_polarity(const std::vector<double>& parameters, std::vector<double>& apodization) {
  const size_t row_count = parameters.size() / kParameterCount;
  if (row_count != 1 && row_count != apodization.size()) return;
  for (size_t element = 0; element < apodization.size(); ++element)
    if (parameters[3 * row_count + element % row_count] < 0 && apodization[element] != 0)
      apodization[element] *= -1;
}

Waveform read_waveform(const MatStruct& entry, double index, const Probe& probe) {
  Waveform waveform{.signature = {index}};
  const std::vector<double> parameters = entry.get_numbers("Parameters");
  if (!parameters.empty() && entry.get_text("type") == "parametric") {
    const size_t row_count = parameters.size() / kParameterCount;
    waveform.frequency = parameters[0] * 1e6;
    waveform.half_cycle_count = row_count > 0 ? parameters[2 * row_count] : 0;
    waveform.signature = parameters;
  }
  if (const std::vector<double> peaks = entry.get_numbers("peak"); !peaks.empty()) {
    waveform.peak_time = std::ranges::max(peaks) / probe.frequency;
    return waveform;
  }
  // The middle of the burst, after two passes through the probe. VSX models each as a second-order
  // Butterworth band-pass filter, whose group delay is sqrt(2) / (pi bandwidth).
  waveform.has_estimated_peak = true;
  waveform.peak_time = 2 * std::sqrt(2) / (kPi * probe.bandwidth);
  constexpr double kEqualizationHalfCycles = 2;  // VSX adds a pulse before and after the burst
  if (waveform.frequency > 0)
    waveform.peak_time += (waveform.half_cycle_count + kEqualizationHalfCycles) / (4 * waveform.frequency);
  return waveform;
}

}  // namespace

TransmitTable::TransmitTable(MatFile& settings, const Probe& probe)
    : probe_(probe), transmits_(settings.find_struct("TX")), waveforms_(settings.find_struct("TW")) {}

size_t TransmitTable::get_emission_id(int64_t index) {
  if (!transmits_) return 0;
  const auto [entry, is_new] = emission_ids_.try_emplace(index);
  if (is_new) entry->second = intern_value(emissions_, read_emission(transmits_->get_entry(index)));
  return entry->second;
}

Emission TransmitTable::read_emission(const MatStruct& transmit) const {
  if (!transmit.find("Delay")) transmit.throw_invalid("Delay", "is missing; save TX after computeTXDelays");
  std::vector<double> apodization = probe_.read_element_values(transmit, "Apod", 1);
  if (std::ranges::all_of(apodization, [](double weight) { return weight == 0; })) return {};
  Emission emission{{.wave = Wave::delays,
                     .delays = probe_.read_element_values(transmit, "Delay", 0),
                     .apodization = std::move(apodization)}};
  for (double& delay : emission.transmit.delays) delay /= probe_.frequency;
  if (!waveforms_) return emission;
  const double index = transmit.get_number("waveform", 1);
  emission.waveform = read_waveform(waveforms_->get_entry(index), index, probe_);
  if (emission.waveform.frequency != 0)
    apply_polarity(emission.waveform.signature, emission.transmit.apodization);
  return emission;
}

void TransmitTable::reject_coded_waveform(int64_t index) {
  if (!transmits_ || !waveforms_ || index == 0) return;
  const double waveform_index = transmits_->get_entry(index).get_number("waveform", 1);
  if (std::ranges::contains(checked_waveform_indices_, waveform_index)) return;
  checked_waveform_indices_.push_back(waveform_index);
  const MatStruct waveform = waveforms_->get_entry(waveform_index);
  const auto samples = waveform.find("Wvfm2Wy");
  if (!samples || waveform.get_text("type") == "parametric") return;
  // A matrix has a column for each element.
  const std::vector<double> values = samples->get_numbers();
  const size_t row_count = samples->get_row_count();
  const size_t sample_count = row_count > 1 ? std::min(values.size(), row_count) : values.size();
  sono::reject_coded_waveform(std::span(values).first(sample_count), concat("TW(", waveform_index, ")"));
}

}  // namespace sono::verasonics
