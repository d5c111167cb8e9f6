// The TX and TW structs of a Verasonics workspace.
#pragma once

#include <map>

#include "core/io/readers/verasonics_probe.hpp"

namespace sono::verasonics {

struct Waveform {
  double frequency = 0;         // Hz; 0 unless TW.type is parametric
  double half_cycle_count = 0;  // 0 unless TW.type is parametric
  double peak_time = 0;         // seconds
  bool has_estimated_peak = false;
  // Identifies the waveform: TW.Parameters, or else the index into TW.
  std::vector<double> signature;
  bool operator==(const Waveform&) const = default;
};

struct Emission {
  Transmit transmit{.wave = Wave::none};  // with delays from TX time 0; fields from Receive are unset
  Waveform waveform;
  bool operator==(const Emission&) const = default;
};

class TransmitTable {
 public:
  TransmitTable(MatFile& settings, const Probe& probe);

  bool has_transmits() const { return transmits_.has_value(); }
  bool has_waveforms() const { return waveforms_.has_value(); }
  int64_t get_entry_count() const { return transmits_ ? transmits_->get_entry_count() : 0; }

  // Entries of TX with equal values get one identifier. `index` is 1-based; 0 means no transmit.
  size_t get_emission_id(int64_t index);
  const Emission& get_emission(size_t id) const { return emissions_[id]; }
  void reject_coded_waveform(int64_t index);

 private:
  Emission read_emission(const MatStruct& transmit) const;

  const Probe& probe_;
  std::optional<MatStruct> transmits_;
  std::optional<MatStruct> waveforms_;
  std::vector<Emission> emissions_{Emission{}};
  std::map<int64_t, size_t> emission_ids_{{0, 0}};
  std::vector<double> checked_waveform_indices_;
};

}  // namespace sono::verasonics
