#include "core/io/readers/zea_scan.hpp"

#include <algorithm>
#include <map>

#include "core/io/readers/readers.hpp"
#include "core/io/readers/waveform.hpp"

namespace sono::zea {
namespace {

using h5::Node;

// A setting with one row of `width` values per transmit. A single row is broadcast to all transmits.
class TransmitRows {
 public:
  TransmitRows(const Node& track, const std::string& name, int64_t transmit_count, int64_t width)
      : values_(track.get_numbers("scan/" + name)), width_(width) {
    if (!values_.empty() && std::ssize(values_) != width && std::ssize(values_) != transmit_count * width)
      fail(Fault::format, track.get_path(), "/scan/", name, " has ", values_.size(),
           " values, but raw_data needs ", transmit_count, " x ", width, "; correct the file");
  }
  double get_value(int64_t transmit) const {
    return values_.empty() ? 0 : values_[transmit % values_.size()];
  }
  std::vector<double> get_row(int64_t transmit) const {
    if (values_.empty()) return {};
    const auto row_begin = values_.begin() + transmit * width_ % std::ssize(values_);
    return {row_begin, row_begin + width_};
  }

 private:
  std::vector<double> values_;
  int64_t width_;
};

// Files of zea 0.0 have a group of distinct waveforms, and an index into it for each transmit.
std::vector<std::vector<double>> read_waveforms(const Node& track, int64_t transmit_count) {
  std::vector<std::vector<double>> waveforms(transmit_count);
  const auto node = track.find("scan/waveforms_two_way");
  if (!node || (!node->is_group() && node->get_shape().empty())) return waveforms;
  if (!node->is_group()) {
    const TransmitRows rows(track, "waveforms_two_way", transmit_count, node->get_shape().back());
    for (int64_t i = 0; i < transmit_count; ++i) waveforms[i] = rows.get_row(i);
    return waveforms;
  }
  const StringList names = node->list_children();
  const TransmitRows indices(track, "tx_waveform_indices", transmit_count, 1);
  for (int64_t i = 0; i < transmit_count && !names.empty(); ++i) {
    const double index = indices.get_value(i);
    if (!(index >= 0 && index < static_cast<double>(names.size())))
      fail(Fault::format, "tx_waveform_indices has ", index, ", but ", node->get_path(), " has ",
           names.size(), " waveforms");
    waveforms[i] = node->get_numbers(names[static_cast<size_t>(index)]);
  }
  return waveforms;
}

std::vector<int> read_channel_map(const std::vector<double>& elements) {
  std::vector<int> channel_map;
  for (const double element : elements) {
    if (!(element >= -1 && element < kMaxElementCount))
      fail(Fault::format, "rx_aperture_indices has ", element, ", which is not the index of an element");
    channel_map.push_back(static_cast<int>(element));
  }
  return channel_map;
}

// In zea, the lens replaces a layer of the medium. zea 0.0 stores Verasonics' one-way delay, in periods.
double read_lens_delay(const Node& root, const Node& track, double sound_speed) {
  const double thickness = root.get_number("probe/lens_thickness", 0);
  const double lens_speed = root.get_number("probe/lens_sound_speed", 0);
  if (thickness > 0 && lens_speed > 0) return thickness * (1 / lens_speed - 1 / sound_speed);
  const std::vector<double> frequencies = track.get_numbers("scan/center_frequency");
  if (frequencies.empty() || frequencies[0] == 0) return 0;
  return track.get_number("scan/lens_correction", 0) / frequencies[0];
}

void advance_time(SequencerTime& time, const std::vector<double>& intervals, size_t index) {
  if (index < intervals.size() && intervals[index] >= 0 && std::isfinite(intervals[index])) {
    time.microseconds += intervals[index] * 1e6;
  } else {
    ++time.unspecified_count;
  }
}

// With interleaved tracks, each interval runs to the next transmit of any track.
std::vector<SequencerTime> read_scheduled_times(const Node& root, const Node& track) {
  struct TrackState {
    std::vector<double> intervals;
    bool is_selected = false;
    size_t event_count = 0;
  };
  std::map<double, TrackState> states;
  std::vector<SequencerTime> times;
  SequencerTime time;
  for (const double index : root.get_numbers("track_schedule")) {
    if (!(index >= 0))
      fail(Fault::format, "track_schedule has ", index, ", which is not the index of a track");
    const auto [entry, is_new] = states.try_emplace(index);
    TrackState& state = entry->second;
    if (is_new) {
      const Node scheduled_track = root[concat("tracks/track_", index)];
      state = {scheduled_track.get_numbers("scan/time_to_next_transmit"),
               scheduled_track.get_path() == track.get_path()};
    }
    if (state.is_selected) times.push_back(time);
    advance_time(time, state.intervals, state.event_count++);
  }
  ++time.unspecified_count;
  times.push_back(time);
  return times;
}

}  // namespace

PartialAcquisition read_probe_and_medium(const Node& root, const Node& track) {
  PartialAcquisition acquisition;
  acquisition.probe_name = "probe_geometry";
  acquisition.transmits_name = "scan/t0_delays";
  acquisition.sampling_name = "scan/sampling_frequency";
  acquisition.carrier_name = "scan/demodulation_frequency";
  acquisition.sampling_frequency = track.get_number("scan/sampling_frequency", 0);
  acquisition.sound_speed = track.get_number("scan/sound_speed", acquisition.sound_speed);
  acquisition.element_width =
      root.get_number("probe/element_width", track.get_number("scan/element_width", 0));
  acquisition.fractional_bandwidth =
      root.get_number("probe/probe_bandwidth_percent", track.get_number("scan/bandwidth_percent", 0)) / 100;
  acquisition.bandwidth =
      acquisition.fractional_bandwidth * root.get_number("probe/probe_center_frequency", 0);
  acquisition.lens_delay = read_lens_delay(root, track, acquisition.sound_speed);
  auto geometry = root.find("probe/probe_geometry");
  if (!geometry) geometry = track.find("scan/probe_geometry");
  if (geometry) acquisition.elements = read_element_positions(*geometry, false);
  return acquisition;
}

std::vector<TransmitSettings> read_transmits(const Node& track, int64_t transmit_count, int64_t element_count,
                                             int64_t channel_count) {
  const TransmitRows delays(track, "t0_delays", transmit_count, element_count);
  const TransmitRows weights(track, "tx_apodizations", transmit_count, element_count);
  const TransmitRows initial_times(track, "initial_times", transmit_count, 1);
  const TransmitRows channel_maps(track, "rx_aperture_indices", transmit_count, channel_count);
  const TransmitRows center_frequencies(track, "center_frequency", transmit_count, 1);
  const TransmitRows demodulation_frequencies(track, "demodulation_frequency", transmit_count, 1);
  std::vector<std::vector<double>> waveforms = read_waveforms(track, transmit_count);
  std::vector<TransmitSettings> transmits;
  for (int64_t i = 0; i < transmit_count; ++i) {
    TransmitSettings& settings = transmits.emplace_back();
    settings.transmit = {.wave = Wave::delays,
                         .delays = delays.get_row(i),
                         .apodization = weights.get_row(i),
                         .start_time = initial_times.get_value(i),
                         .channel_map = read_channel_map(channel_maps.get_row(i))};
    settings.center_frequency = center_frequencies.get_value(i);
    settings.demodulation_frequency = demodulation_frequencies.get_value(i);
    Transmit& transmit = settings.transmit;
    if (!transmit.apodization.empty() && std::ranges::count(transmit.apodization, 0) == element_count) {
      transmit.wave = Wave::none;
      transmit.delays.clear();
      transmit.apodization.clear();
    } else if (const double frequency = settings.center_frequency; frequency > 0) {
      // As in zea, the peak time is measured in the waveform if there is one, and is otherwise one period.
      settings.waveform = std::move(waveforms[i]);
      settings.peak_time =
          settings.waveform.empty() ? 1 / frequency : find_peak_time(settings.waveform, frequency);
    }
  }
  return transmits;
}

std::vector<SequencerTime> read_event_times(const Node& root, const Node& track, int64_t frame_count,
                                            int64_t transmit_count) {
  const std::vector<double> intervals = track.get_numbers("scan/time_to_next_transmit");
  if (intervals.empty()) return {};
  const int64_t event_count = frame_count * transmit_count;
  if (root.find("track_schedule") && root.find("tracks/track_1")) {
    std::vector<SequencerTime> times = read_scheduled_times(root, track);
    if (std::ssize(times) != event_count + 1)
      fail(Fault::format, "track_schedule has ", times.size() - 1, " events for ", track.get_path(),
           ", but its raw_data has ", event_count, "; correct the file");
    return times;
  }
  if (std::ssize(intervals) < event_count - 1)
    fail(Fault::format, track.get_path(), "/scan/time_to_next_transmit has ", intervals.size(),
         " values, but raw_data needs ", frame_count, " x ", transmit_count, "; correct the file");
  std::vector<SequencerTime> times(1);
  for (int64_t event = 0; event < event_count; ++event) {
    SequencerTime time = times.back();
    advance_time(time, intervals, event);
    times.push_back(time);
  }
  return times;
}

std::vector<std::string> list_unused_fields(const Node& root, const Node& track) {
  StringList fields;
  if (track.find("scan/tgc_gain_curve")) fields.emplace_back("tgc_gain_curve: its gain is not compensated");
  if (root.find("metadata/probe_pose"))
    fields.emplace_back("probe_pose: positions are relative to the probe");
  if (track.find("data/sos_map")) fields.emplace_back("sos_map: one sound speed is used");
  return fields;
}

}  // namespace sono::zea
