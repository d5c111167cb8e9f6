// Splits the acquisitions of one stored frame into sequences, such as the B-mode and the Doppler of a duplex
// script. Each sequence is a list of transmits that repeats once for each of its frames.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace sono {

// Equal values get equal identifiers.
struct AcquisitionId {
  size_t mode;      // identifies the settings shared within a sequence: sampling, gain and pulse
  size_t transmit;  // identifies the settings that distinguish the transmits of a sequence
};

// Returns the index of `value` in `values`, after appending it if it is absent.
template <class Value>
size_t intern_value(std::vector<Value>& values, Value value) {
  const size_t index = std::ranges::find(values, value) - values.begin();
  if (index == values.size()) values.push_back(std::move(value));
  return index;
}

struct TransmitSequence {
  size_t transmit_count = 0;
  std::vector<size_t> acquisitions;  // [frame][transmit]: indices into the stored frame

  size_t get_frame_count() const { return acquisitions.size() / transmit_count; }
  // "14 frames of 1 transmit, from acquisition 8"
  std::string format_summary() const;
};

// The result is sorted by the index of each sequence's first acquisition.
std::vector<TransmitSequence> split_sequences(const std::vector<AcquisitionId>& ids);

// Returns the index into `sequences` for `requested_sequence`, the 1-based `sequence` property. 0 selects the
// sequence with the most frames, and appends a message to `warnings` if there are several.
size_t select_sequence(const std::vector<TransmitSequence>& sequences,
                       const std::vector<std::string>& summaries, int requested_sequence,
                       std::vector<std::string>& warnings);

}  // namespace sono
