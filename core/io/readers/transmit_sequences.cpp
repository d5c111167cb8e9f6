#include "core/io/readers/transmit_sequences.hpp"

#include <map>
#include <ranges>

#include "core/base/error.hpp"

namespace sono {
namespace {

// Transmits that occur equally often form one sequence, whose frame k has the k-th occurrence of each.
std::vector<TransmitSequence> group_by_count(const std::vector<AcquisitionId>& ids,
                                             const std::vector<size_t>& acquisitions) {
  std::map<size_t, std::vector<size_t>> occurrences;  // acquisition indices, by transmit identifier
  for (const size_t index : acquisitions) occurrences[ids[index].transmit].push_back(index);
  std::map<size_t, std::vector<std::vector<size_t>>> groups;
  for (const auto& [transmit, indices] : occurrences) groups[indices.size()].push_back(indices);
  std::vector<TransmitSequence> sequences;
  for (auto& [frame_count, transmits] : groups) {
    std::ranges::sort(transmits);
    TransmitSequence& sequence = sequences.emplace_back(transmits.size());
    for (size_t frame = 0; frame < frame_count; ++frame)
      for (const std::vector<size_t>& indices : transmits) sequence.acquisitions.push_back(indices[frame]);
  }
  return sequences;
}

// Groups acquisitions by the repeat count of the periodic run that contains them. This separates a B-mode
// angle from a Doppler ensemble that uses the same transmit.
std::map<size_t, std::vector<size_t>> group_by_run(const std::vector<AcquisitionId>& ids,
                                                   const std::vector<size_t>& indices) {
  constexpr size_t kMaxPeriod = 4096;
  std::map<size_t, std::vector<size_t>> groups;
  for (size_t begin = 0; begin < indices.size();) {
    const auto get_transmit = [&](size_t offset) { return ids[indices[begin + offset]].transmit; };
    const size_t remaining_count = indices.size() - begin;
    size_t run_length = 1;
    size_t repeat_count = 1;
    for (size_t period = 1; period <= std::min(kMaxPeriod, remaining_count / 2); ++period) {
      size_t length = period;
      while (length < remaining_count && get_transmit(length) == get_transmit(length - period)) ++length;
      length -= length % period;
      if (length == period || length <= run_length) continue;
      run_length = length;
      repeat_count = length / period;
      period = length - period;  // no shorter period can extend the run
    }
    groups[repeat_count].append_range(indices | std::views::drop(begin) | std::views::take(run_length));
    begin += run_length;
  }
  return groups;
}

std::string format_count(size_t count, const char* noun) {
  return concat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace

std::string TransmitSequence::format_summary() const {
  return concat(format_count(get_frame_count(), "frame"), " of ", format_count(transmit_count, "transmit"),
                ", from acquisition ", acquisitions[0] + 1);
}

std::vector<TransmitSequence> split_sequences(const std::vector<AcquisitionId>& ids) {
  std::map<size_t, std::vector<size_t>> modes;
  for (size_t index = 0; index < ids.size(); ++index) modes[ids[index].mode].push_back(index);
  std::vector<TransmitSequence> sequences;
  for (const std::vector<size_t>& indices : std::views::values(modes)) {
    if (const auto groups = group_by_count(ids, indices); groups.size() == 1) {
      sequences.push_back(groups[0]);
      continue;
    }
    for (const auto& [repeat_count, run_indices] : group_by_run(ids, indices))
      sequences.append_range(group_by_count(ids, run_indices));
  }
  std::ranges::sort(sequences, {}, [](const TransmitSequence& sequence) { return sequence.acquisitions[0]; });
  return sequences;
}

size_t select_sequence(const std::vector<TransmitSequence>& sequences,
                       const std::vector<std::string>& summaries, int requested_sequence,
                       std::vector<std::string>& warnings) {
  if (requested_sequence > std::ssize(sequences))
    fail(Fault::settings, "sequence=", requested_sequence, " is out of range: the recording has ",
         format_count(sequences.size(), "sequence"), ", which sono-info lists");
  if (requested_sequence > 0) return requested_sequence - 1;
  const auto get_priority = [](const auto& item) {
    return std::pair{item.get_frame_count(), item.transmit_count};
  };
  const size_t index = std::ranges::max_element(sequences, {}, get_priority) - sequences.begin();
  if (sequences.size() > 1)
    warnings.push_back(concat("each stored frame has ", sequences.size(), " sequences; reading sequence=",
                              index + 1, " (", summaries[index], "); set sequence to read another"));
  return index;
}

}  // namespace sono
