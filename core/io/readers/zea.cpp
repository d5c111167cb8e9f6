// Reads zea's HDF5 files in the flat, event and track layouts.
#include <algorithm>
#include <cstring>
#include <ranges>
#include <utility>

#include "core/io/arrays/hdf5_array.hpp"
#include "core/io/readers/readers.hpp"
#include "core/io/readers/transmit_sequences.hpp"
#include "core/io/readers/waveform.hpp"
#include "core/io/readers/zea_scan.hpp"
#include "core/model/echo_spectrum.hpp"

namespace sono {
namespace {

using h5::Node;
using zea::TransmitSettings;

// Returns the groups that contain data/raw_data.
std::vector<Node> find_tracks(const Node& root) {
  std::vector<Node> tracks;
  if (root.find("data/raw_data")) tracks.push_back(root);
  const Node parent = root.find("tracks").value_or(root);
  StringList names = parent.list_children();
  std::ranges::stable_sort(names, {}, &std::string::size);
  for (const std::string& name : names)
    if (parent.find(name + "/data/raw_data")) tracks.push_back(parent[name]);
  return tracks;
}

// Selects one transmit sequence from a recording whose slowest axes are frame and transmit.
class SequenceRecording final : public Recording {
 public:
  SequenceRecording(RecordingPtr source, TransmitSequence sequence)
      : source_(std::move(source)), sequence_(std::move(sequence)) {
    info = source_->info;
    info.frame_count *= get_repeat_count();
    info.ensemble_size = get_repeat_count() > 1 ? get_repeat_count() : 0;
    info.frame.axes[1].size = static_cast<int64_t>(sequence_.transmit_count);
  }

  void read(int64_t first_frame, int64_t frame_count, void* output) override {
    const size_t transmit_bytes = info.frame.bytes() / sequence_.transmit_count;
    auto* destination = static_cast<char*>(output);
    for (int64_t frame = first_frame; frame < first_frame + frame_count; ++frame) {
      load_frame(frame / get_repeat_count());
      const size_t offset = frame % get_repeat_count() * sequence_.transmit_count;
      for (const size_t index : std::span(sequence_.acquisitions).subspan(offset, sequence_.transmit_count)) {
        std::memcpy(destination, stored_frame_.data() + index * transmit_bytes, transmit_bytes);
        destination += transmit_bytes;
      }
    }
  }

 private:
  int64_t get_repeat_count() const { return static_cast<int64_t>(sequence_.get_frame_count()); }

  void load_frame(int64_t index) {
    if (index == loaded_index_) return;
    loaded_index_ = -1;
    stored_frame_.resize(source_->info.frame.bytes());
    source_->read(index, 1, stored_frame_.data());
    loaded_index_ = index;
  }

  RecordingPtr source_;
  TransmitSequence sequence_;
  std::vector<char> stored_frame_;
  int64_t loaded_index_ = -1;
};

bool has_no_delays(const TransmitSettings& settings) {
  return settings.transmit.wave == Wave::delays && settings.transmit.delays.empty();
}

std::vector<TransmitSequence> find_sequences(const std::vector<TransmitSettings>& transmits,
                                             bool is_repetition_known) {
  std::vector<std::tuple<double, double, Wave>> modes;
  std::vector<TransmitSettings> unique_settings;
  std::vector<AcquisitionId> ids;
  ids.reserve(transmits.size());
  for (const TransmitSettings& settings : transmits) {
    const std::tuple mode{settings.center_frequency, settings.demodulation_frequency, settings.transmit.wave};
    const size_t settings_id = is_repetition_known ? intern_value(unique_settings, settings) : ids.size();
    ids.push_back({intern_value(modes, mode), settings_id});
  }
  return split_sequences(ids);
}

void set_transmits(const std::vector<TransmitSettings>& transmits, std::span<const size_t> indices,
                   const RecordingOverrides& overrides, PartialAcquisition& acquisition) {
  const TransmitSettings& first_settings = transmits[indices[0]];
  acquisition.center_frequency = first_settings.center_frequency;
  acquisition.demodulation_frequency = first_settings.demodulation_frequency;
  acquisition.pulse_delay = first_settings.peak_time;
  if (acquisition.center_frequency > 0)
    acquisition.fractional_bandwidth *= get_echo_frequency(acquisition) / acquisition.center_frequency;
  const std::vector<double>* checked_waveform = nullptr;
  for (const size_t index : indices) {
    const TransmitSettings& settings = transmits[index];
    if (!overrides.has_field("pulse_delay") && (!checked_waveform || *checked_waveform != settings.waveform))
      reject_coded_waveform(settings.waveform, concat("waveforms_two_way of transmit ", index));
    checked_waveform = &settings.waveform;
    Transmit transmit = settings.transmit;
    transmit.start_time -= settings.peak_time - first_settings.peak_time;
    transmit.phase_time = transmit.start_time;
    auto& destination = has_no_delays(settings) ? acquisition.receive_settings : acquisition.transmits;
    destination.push_back(std::move(transmit));
  }
}

// The interval after the last frame is used only for the frame rate of a single-frame file. It does not
// determine the start of the next file.
std::vector<FrameInterval> list_frame_intervals(const std::vector<SequencerTime>& times,
                                                size_t stored_transmit_count,
                                                const TransmitSequence& sequence) {
  std::vector<SequencerTime> frame_times;
  for (size_t row_offset = 0; row_offset + 1 < times.size(); row_offset += stored_transmit_count)
    for (size_t frame = 0; frame < sequence.get_frame_count(); ++frame)
      frame_times.push_back(times[row_offset + sequence.acquisitions[frame * sequence.transmit_count]]);
  if (frame_times.empty()) return {};
  if (frame_times.size() == 1) return {get_interval(times.front(), times.back())};
  std::vector<FrameInterval> intervals(std::from_range,
                                       std::views::pairwise_transform(frame_times, get_interval));
  intervals.emplace_back();
  return intervals;
}

RecordingPtr open_track(const Node& root, const Node& track, int requested_sequence,
                        const RecordingOverrides& overrides) {
  StoredArray array = h5::open_array(track["data/raw_data"]);
  const StringList names = get_trailing_axes(array, {"frame", "transmit", "sample", "channel", "iq"});
  const int64_t transmit_count = get_axis_size(array, names, "transmit");
  const int64_t channel_count = get_axis_size(array, names, "channel");
  if (names.size() < 4 || transmit_count < 1 || transmit_count > kMaxTransmitCount)
    fail(Fault::format, array.name, " is ", format_shape(array.get_shape()), "; it must be frames, up to ",
         kMaxTransmitCount, " transmits, samples, elements, and 1 or 2 parts");
  PartialAcquisition acquisition = zea::read_probe_and_medium(root, track);
  const int64_t element_count =
      acquisition.elements.empty() ? channel_count : std::ssize(acquisition.elements);
  const auto transmits = zea::read_transmits(track, transmit_count, element_count, channel_count);

  const auto sequences = find_sequences(transmits, std::ranges::none_of(transmits, has_no_delays));
  StringList summaries, warnings;
  for (const TransmitSequence& sequence : sequences)
    summaries.push_back(concat(sequence.format_summary(), "; ",
                               transmits[sequence.acquisitions[0]].center_frequency / 1e6, " MHz"));
  TransmitSequence sequence = sequences[select_sequence(sequences, summaries, requested_sequence, warnings)];
  set_transmits(transmits, std::span(sequence.acquisitions).first(sequence.transmit_count), overrides,
                acquisition);
  // The acquisition file may list more transmits, to compound the repetitions in a stored frame.
  if (overrides.has_field("transmits")) {
    acquisition.column_count = channel_count;
    const size_t provided_count = overrides.resolve_channel_acquisition(acquisition).transmits.size();
    if (provided_count > 0 && sequence.acquisitions.size() % provided_count == 0 &&
        provided_count > sequence.transmit_count)
      sequence.transmit_count = provided_count;
  }
  const auto times = zea::read_event_times(root, track, get_axis_size(array, names, "frame"), transmit_count);
  const FrameTiming timing(list_frame_intervals(times, transmit_count, sequence));
  timing.set_rates(acquisition);

  auto recording = make_channel_recording(std::move(array), names, std::move(acquisition), overrides);
  if (std::cmp_not_equal(sequence.transmit_count, transmit_count) ||
      !std::ranges::is_sorted(sequence.acquisitions))
    recording = std::make_unique<SequenceRecording>(std::move(recording), std::move(sequence));
  Recording::RecordingInfo& info = recording->info;
  info.format = "zea";
  info.warnings.append_range(warnings);
  if (sequences.size() > 1) info.sequences = summaries;
  info.unused_fields = zea::list_unused_fields(root, track);
  timing.set_bursts(info);
  return recording;
}

}  // namespace

RecordingPtr open_zea(const Node& root, const RecordingOverrides& overrides) {
  const std::vector<Node> tracks = find_tracks(root);
  if (tracks.empty() && (root.has_attribute("zea_version") || root.find("data/image")))
    fail(Fault::format, "this zea file has no raw_data; save it again with its channel data");
  if (tracks.empty()) return nullptr;
  StringList paths, warnings;
  for (const Node& track : tracks) paths.push_back(track.get_path().empty() ? "/data" : track.get_path());
  // `sequence` selects a track, unless there is only one or `variable` names one: then it selects a sequence
  // within that track.
  const int sequence = overrides.get_request().sequence;
  if (tracks.size() == 1 || !overrides.variable.empty())
    return open_track(root, tracks[select_candidate(paths, overrides.variable, warnings)], sequence,
                      overrides);
  if (sequence > std::ssize(tracks))
    fail(Fault::settings, "sequence=", sequence, " is out of range: the recording has ", tracks.size(),
         " tracks, which sono-info lists");
  const size_t index = sequence > 0 ? sequence - 1 : select_candidate(paths, "", warnings);
  auto recording = open_track(root, tracks[index], 0, overrides);
  recording->info.warnings.append_range(warnings);
  recording->info.sequences.clear();
  for (const Node& track : tracks)
    recording->info.sequences.push_back(track.get_path() + " " + track.get_text_attribute("label"));
  return recording;
}

}  // namespace sono
