#include "core/io/readers/verasonics_sequence.hpp"

#include <algorithm>
#include <ranges>

#include "core/io/readers/transmit_sequences.hpp"
#include "core/io/readers/verasonics_sampling.hpp"
#include "core/io/readers/verasonics_transmits.hpp"

namespace sono::verasonics {
namespace {

// Acquisitions that differ in any of these fields belong to different sequences.
struct Mode {
  Sampling sampling;
  int64_t row_count;
  double gain_curve;  // index into TGC
  bool has_transmit;
  double transmit_frequency;
  double half_cycle_count;
  bool operator==(const Mode&) const = default;
};

// The fields that distinguish the transmits of one sequence.
struct Geometry {
  size_t emission_id;
  size_t channel_map_id;
  double start_depth;
  bool operator==(const Geometry&) const = default;
};

class SequenceReader {
 public:
  SequenceReader(MatFile& settings, const MatStruct& receives, double sound_speed, int64_t column_count)
      : probe(settings, sound_speed),
        transmits(settings, probe),
        rows(receives, probe.frequency),
        receives_(receives),
        column_count_(column_count > 0 ? column_count : probe.count_columns()) {}

  AcquisitionId identify_acquisition(const ReceiveEvent& event) {
    const MatStruct receive = receives_.get_entry(event.receive);
    const size_t emission_id = transmits.get_emission_id(event.transmit);
    const Emission& emission = transmits.get_emission(emission_id);
    Mode mode{.sampling = read_sampling(receive, probe.frequency),
              .row_count = rows.find_rows(event.receive).count,
              .gain_curve = receive.get_number("TGC", 1),
              .has_transmit = emission.transmit.wave != Wave::none,
              .transmit_frequency = emission.waveform.frequency,
              .half_cycle_count = emission.waveform.half_cycle_count};
    const size_t map_id = intern_value(channel_maps_, probe.read_channel_map(receive, column_count_));
    return {intern_value(modes, std::move(mode)),
            intern_value(geometries_, {emission_id, map_id, receive.get_number("startDepth", 0)})};
  }

  // The smallest number of buffer frames after which the acquisitions repeat.
  int64_t find_cycle_length(const BufferPass& pass) {
    std::vector<std::vector<size_t>> signatures;
    for (const std::vector<ReceiveEvent>& frame : pass.frames) {
      const AcquisitionId first_id = identify_acquisition(frame[0]);
      std::vector<size_t>& signature = signatures.emplace_back(std::vector{first_id.mode, first_id.transmit});
      for (const ReceiveEvent& event : frame) signature.push_back(transmits.get_emission_id(event.transmit));
    }
    int64_t period = 1;
    const auto begin = signatures.begin();
    while (std::ssize(signatures) % period != 0 || !std::equal(begin + period, signatures.end(), begin))
      ++period;
    return period;
  }

  const Waveform& get_waveform(const AcquisitionId& id) const {
    return transmits.get_emission(geometries_[id.transmit].emission_id).waveform;
  }

  // TX.Delay and the two-way time to startDepth have the same time origin.
  Transmit create_transmit(const AcquisitionId& id, double pulse_delay) const {
    const Geometry& geometry = geometries_[id.transmit];
    Transmit transmit = transmits.get_emission(geometry.emission_id).transmit;
    if (!transmits.has_transmits()) transmit.wave = Wave::delays;
    transmit.start_time =
        2 * geometry.start_depth / probe.frequency - (get_waveform(id).peak_time - pulse_delay);
    transmit.phase_time = transmit.start_time;
    transmit.channel_map = channel_maps_[geometry.channel_map_id];
    return transmit;
  }

  const Probe probe;
  TransmitTable transmits;
  RowLocator rows;
  std::vector<Mode> modes;

 private:
  MatStruct receives_;
  int64_t column_count_;
  std::vector<std::vector<int>> channel_maps_;
  std::vector<Geometry> geometries_;
};

double read_sound_speed(MatFile& settings) {
  const auto resource = settings.find_struct("Resource");
  const auto parameters = resource ? resource->find_child("Parameters") : std::nullopt;
  const double default_speed = Acquisition{}.sound_speed;
  return parameters ? parameters->get_number("speedOfSound", default_speed) : default_speed;
}

std::string format_mode(const Mode& mode) {
  std::string text = concat(mode.sampling.mode, ", ", mode.row_count, " rows");
  if (mode.transmit_frequency > 0) text += concat(", ", mode.transmit_frequency / 1e6, " MHz");
  return text;
}

void set_sampling(const Mode& mode, const MatStruct& receive, Sequence& sequence) {
  const Sampling& sampling = mode.sampling;
  constexpr std::string_view kSupportedModes[] = {"NS200BW", "BS100BW", "BS67BW", "BS50BW", "custom"};
  if (!std::ranges::contains(kSupportedModes, sampling.mode))
    receive.throw_invalid("sampleMode", "is ", sampling.mode,
                          ", which is not supported; record with NS200BW, BS100BW, BS67BW or BS50BW");
  PartialAcquisition& acquisition = sequence.acquisition;
  acquisition.is_iq = sampling.q_delay > 0;
  acquisition.sampling_frequency = sampling.row_rate / (acquisition.is_iq ? 2 : 1);
  acquisition.demodulation_frequency = sampling.demodulation_frequency;
  if (mode.transmit_frequency != 0) acquisition.center_frequency = mode.transmit_frequency;
  sequence.q_delay = sampling.q_delay;
  sequence.row_count = mode.row_count;
  if (is_before_vsx(receive))
    sequence.warnings.push_back(
        concat("the settings were saved before VSX ran, so Vantage defaults are assumed: ", mode.row_count,
               " rows at ", sampling.row_rate / 1e6, " MHz; later changes in the VSX GUI are unknown"));
}

void set_transmits(const SequenceReader& reader, const std::vector<AcquisitionId>& ids,
                   PartialAcquisition& acquisition) {
  acquisition.pulse_delay = reader.get_waveform(ids[0]).peak_time;
  std::vector<Transmit>& transmits =
      reader.transmits.has_transmits() ? acquisition.transmits : acquisition.receive_settings;
  for (const AcquisitionId& id : ids)
    transmits.push_back(reader.create_transmit(id, acquisition.pulse_delay));
  if (std::ranges::adjacent_find(transmits, std::not_equal_to{}, &Transmit::channel_map) != transmits.end())
    return;
  acquisition.channel_map = transmits[0].channel_map;
  for (Transmit& transmit : transmits) transmit.channel_map.clear();
}

void check_completeness(const SequenceReader& reader, const AcquisitionId& first_id,
                        const RecordingOverrides& overrides, Sequence& sequence) {
  if (reader.probe.has_unknown_wiring() && !overrides.has_field("channel_map")) {
    const std::string message =
        "Trans has pin numbers (ConnectorES) but no columns (Connector); save Trans or UTA after VSX has run";
    if (!overrides.get_request().allow_missing_samples) fail(Fault::format, message);
    sequence.warnings.push_back(message);
  }
  if (overrides.has_field("pulse_delay")) return;
  if (reader.transmits.has_transmits() && !reader.transmits.has_waveforms())
    sequence.warnings.emplace_back(
        "TW is missing, so depths are overestimated; save TW, or set \"pulse_delay\" in the acquisition "
        "file");
  if (reader.get_waveform(first_id).has_estimated_peak)
    sequence.warnings.push_back(concat("TW.peak is missing, so pulse_delay is estimated as ",
                                       sequence.acquisition.pulse_delay, " s; save TW after VSX has run"));
}

std::vector<std::string> list_unused_fields(MatFile& settings, const MatStruct& receive) {
  std::vector<std::string> fields;
  if (settings.find("TGC")) fields.emplace_back("TGC: its gain is not compensated");
  if (receive.find("InputFilter"))
    fields.emplace_back("Receive.InputFilter: its response is not compensated");
  if (std::ranges::any_of(receive.get_numbers("Apod"), [](double gain) { return gain != 0 && gain != 1; }))
    fields.emplace_back("Receive.Apod: its weights are not compensated");
  return fields;
}

}  // namespace

std::vector<FrameInterval> Sequence::list_frame_intervals(int64_t transmit_count, int64_t first_cycle,
                                                          int64_t cycle_count) const {
  const int64_t frames_per_cycle = std::ssize(records) / transmit_count;
  const auto get_time = [&](int64_t frame) {
    const int64_t cycle = first_cycle + frame / frames_per_cycle;
    const int64_t pass = cycle / std::ssize(times);
    SequencerTime time = times[cycle % std::ssize(times)][frame % frames_per_cycle * transmit_count];
    time.microseconds += static_cast<double>(pass) * pass_duration.microseconds;
    time.trigger_count += pass * pass_duration.trigger_count;
    time.unspecified_count += pass * pass_duration.unspecified_count;
    return time;
  };
  std::vector<FrameInterval> intervals(cycle_count * frames_per_cycle);
  for (int64_t i = 0; i < std::ssize(intervals); ++i)
    intervals[i] = get_interval(get_time(i), get_time(i + 1));
  return intervals;
}

Sequence read_sequence(MatFile& settings, const MatStruct& receives, int64_t buffer, int64_t column_count,
                       const RecordingOverrides& overrides) {
  Sequence sequence;
  PartialAcquisition& acquisition = sequence.acquisition;
  acquisition.transmits_name = "TX";
  acquisition.sampling_name = "Receive.decimSampleRate";
  acquisition.sound_speed = read_sound_speed(settings);
  SequenceReader reader(settings, receives, acquisition.sound_speed, column_count);
  acquisition.elements = reader.probe.elements;
  acquisition.element_width = reader.probe.element_width;
  acquisition.lens_delay = reader.probe.lens_delay;
  acquisition.center_frequency = reader.probe.frequency;

  BufferPass pass = run_events(settings, receives, buffer, reader.probe.frequency);
  if (const int64_t tx_count = reader.transmits.get_entry_count();
      tx_count > 0 && !settings.find_struct("Event")) {
    for (std::vector<ReceiveEvent>& frame : pass.frames)
      for (int64_t index = 0; ReceiveEvent& event : frame) event.transmit = index++ % tx_count + 1;
    if (tx_count > 1)
      sequence.warnings.emplace_back("Event is missing, so TX is assumed to run in order; save Event too");
  }
  sequence.buffer_frames_per_cycle = reader.find_cycle_length(pass);
  std::vector<std::vector<ReceiveEvent>> cycles;
  for (const auto frames : std::views::chunk(pass.frames, sequence.buffer_frames_per_cycle))
    cycles.emplace_back(std::from_range, std::views::join(frames));
  std::vector<RecordLocation> locations;
  std::vector<AcquisitionId> ids;
  for (int64_t frame = 0; frame < sequence.buffer_frames_per_cycle; ++frame) {
    for (const ReceiveEvent& event : pass.frames[frame]) {
      locations.push_back({frame, reader.rows.find_rows(event.receive).first});
      ids.push_back(reader.identify_acquisition(event));
    }
  }

  const std::vector<TransmitSequence> candidates = split_sequences(ids);
  for (const TransmitSequence& candidate : candidates)
    sequence.summaries.push_back(concat(candidate.format_summary(), "; ",
                                        format_mode(reader.modes[ids[candidate.acquisitions[0]].mode])));
  const TransmitSequence& selection = candidates[select_sequence(
      candidates, sequence.summaries, overrides.get_request().sequence, sequence.warnings)];
  if (candidates.size() == 1) sequence.summaries.clear();

  for (const size_t index : selection.acquisitions) sequence.records.push_back(locations[index]);
  for (const std::vector<ReceiveEvent>& cycle : cycles) {
    std::vector<SequencerTime>& times = sequence.times.emplace_back();
    for (const size_t index : selection.acquisitions) times.push_back(cycle[index].time);
  }
  sequence.pass_duration = {pass.next_start.microseconds - pass.start.microseconds,
                            pass.next_start.trigger_count - pass.start.trigger_count,
                            pass.next_start.unspecified_count - pass.start.unspecified_count};

  std::vector<AcquisitionId> transmit_ids;
  for (const size_t index : std::span(selection.acquisitions).first(selection.transmit_count)) {
    transmit_ids.push_back(ids[index]);
    if (!overrides.has_field("pulse_delay"))
      reader.transmits.reject_coded_waveform(cycles[0][index].transmit);
  }
  const MatStruct receive = receives.get_entry(cycles[0][selection.acquisitions[0]].receive);
  set_sampling(reader.modes[transmit_ids[0].mode], receive, sequence);
  set_transmits(reader, transmit_ids, acquisition);
  check_completeness(reader, transmit_ids[0], overrides, sequence);
  sequence.unused_fields = list_unused_fields(settings, receive);
  return sequence;
}

}  // namespace sono::verasonics
