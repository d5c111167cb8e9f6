#include "core/io/readers/echoframe_rf.hpp"

#include <algorithm>

#include "core/base/parallel.hpp"
#include "core/io/arrays/pair_decoder.hpp"
#include "core/io/readers/array_recording.hpp"

namespace sono::echoframe {
namespace {

class RfRecording final : public Recording {
 public:
  // `q_delay` is 0 for RF, and otherwise as for PairDecoder.
  RfRecording(StoredArray array, Acquisition acquisition, double q_delay) : array_(std::move(array)) {
    const Shape& shape = array_.get_shape();
    if (q_delay > 0) pair_decoder_.emplace(q_delay);
    const DataType type = pair_decoder_ ? DataType::complex64 : DataType::float32;
    info.frame =
        make_channel_stream(std::move(acquisition), type, 1, shape[kRowAxis] / (pair_decoder_ ? 2 : 1));
    info.frame.axes[1].size = shape[kTransmitAxis];
    info.frame.axes[2].size = shape[kChannelAxis];
    info.frames_per_block = shape[kFrameAxis];
    info.frame_count = shape[kBlockAxis] * shape[kFrameAxis];
  }

  void read(int64_t first_frame, int64_t frame_count, void* output) override {
    const auto read_block = [&](int64_t block_index, Range frames, void* block_output) {
      parallel_for(info.frame.size("channel"), 1, [&](int64_t begin, int64_t end) {
        for (int64_t channel = begin; channel < end; ++channel)
          read_channel(block_index, channel, frames, static_cast<float*>(block_output));
      });
    };
    read_across_blocks(info.frame, info.frames_per_block, {first_frame, frame_count}, output, read_block);
  }

 private:
  enum AxisIndex : uint8_t { kBlockAxis, kChannelAxis, kFrameAxis, kTransmitAxis, kRowAxis };

  // A record has as many floats in the output as rows in the file, in either sampling mode.
  void read_channel(int64_t block_index, int64_t channel, Range frames, float* output) const {
    constexpr int64_t kTimeTagRowCount = 2;
    const Shape& shape = array_.get_shape();
    const int64_t row_count = shape[kRowAxis];
    const int64_t record_count = frames.count * shape[kTransmitAxis];
    std::vector<float> rows(record_count * row_count), scratch;
    array_.read({{block_index, 1}, {channel, 1}, frames, {0, shape[kTransmitAxis]}, {0, row_count}},
                DataType::float32, rows.data());
    for (int64_t record = 0; record < record_count; ++record) {
      float* const input = &rows[record * row_count];
      float* const destination = output + (record * shape[kChannelAxis] + channel) * row_count;
      if (channel == 0) std::fill_n(input, std::min(kTimeTagRowCount, row_count), 0.F);
      if (pair_decoder_) {
        pair_decoder_->decode(input, row_count / 2, reinterpret_cast<Complex*>(destination), scratch);
      } else {
        std::copy_n(input, row_count, destination);
      }
    }
  }

  StoredArray array_;
  std::optional<PairDecoder> pair_decoder_;
};

// Entry e of channel2ElementMap is the 0-based channel of element e.
std::vector<int> read_channel_map(const MatStruct& receive, int64_t element_count) {
  const std::vector<double> channels = receive.get_numbers("channel2ElementMap");
  std::vector<int> channel_map(read_count(receive, "nChannels"), -1);
  if (std::ssize(channels) != element_count)
    receive.throw_invalid("channel2ElementMap", "has ", channels.size(), " entries, but the probe has ",
                          element_count, " elements");
  for (int element = 0; element < element_count; ++element) {
    if (!(channels[element] >= 0 && channels[element] < static_cast<double>(channel_map.size())))
      receive.throw_invalid("channel2ElementMap", "contains ", channels[element], ", but nChannels is ",
                            channel_map.size());
    channel_map[static_cast<size_t>(channels[element])] = element;
  }
  return channel_map;
}

// As in EchoFrame's beamformer, row 0 is the echo from startDepthMm. Its scripts delay the start of
// sampling by the lens, so no lens delay remains.
std::vector<Transmit> read_transmits(const Parameters& parameters, const PartialAcquisition& acquisition) {
  const int64_t element_count = std::ssize(acquisition.elements);
  const std::vector<double> delays = parameters.transmit.get_numbers("transmitDelays");
  if (std::ssize(delays) != element_count * parameters.transmit_count)
    parameters.transmit.throw_invalid("transmitDelays", "has ", delays.size(), " values; expected ",
                                      element_count, " elements x ", parameters.transmit_count, " transmits");
  const double start_time = 2e-3 * parameters.receive.get_number("startDepthMm", 0) / acquisition.sound_speed;
  const std::vector<double> apodization = parameters.transmit.get_numbers("apodization");
  std::vector<Transmit> transmits;
  for (auto row_begin = delays.begin(); row_begin != delays.end(); row_begin += element_count)
    transmits.push_back({.wave = Wave::delays,
                         .delays = {row_begin, row_begin + element_count},
                         .apodization = apodization,
                         .start_time = start_time,
                         .phase_time = start_time});
  return transmits;
}

}  // namespace

Shape compute_rf_shape(const Parameters& parameters) {
  return {read_count(parameters.receive, "nChannels"), parameters.frames_per_block, parameters.transmit_count,
          read_count(parameters.receive, "nSamples")};
}

std::unique_ptr<Recording> open_rf(StoredArray array, const Parameters& parameters,
                                   const RecordingOverrides& overrides) {
  const MatStruct& receive = parameters.receive;
  // Fs is the rate before decimation: four samples for each period of the demodulation carrier.
  const std::string mode = receive.get_text("samplingMode");
  const double decimation = mode == "NS200BW" ? 1 : mode == "BS100BW" ? 4 : mode == "BS50BW" ? 8 : 0;
  if (decimation == 0)
    receive.throw_invalid("samplingMode", "is ", mode, "; only NS200BW, BS100BW and BS50BW can be read");
  PartialAcquisition acquisition;
  acquisition.is_iq = decimation > 1;
  if (acquisition.is_iq && array.get_shape().back() % 2 != 0)
    receive.throw_invalid("nSamples", "must be even in ", mode);
  const auto element_count = static_cast<int>(read_count(parameters.probe, "nElements"));
  acquisition.elements = make_linear_probe(element_count, parameters.probe.get_number("pitch"));
  acquisition.channel_map = read_channel_map(receive, element_count);
  acquisition.column_count = std::ssize(acquisition.channel_map);
  acquisition.sampling_frequency = receive.get_number("Fs") / decimation;
  acquisition.center_frequency = parameters.probe.get_number("Fc");
  if (acquisition.is_iq) acquisition.demodulation_frequency = receive.get_number("Fs") / 4;
  acquisition.sound_speed = parameters.recon.get_number("c0");
  acquisition.frame_rate = parameters.frame_rate;
  acquisition.transmits = read_transmits(parameters, acquisition);
  const double q_delay = acquisition.is_iq ? 1 / decimation : 0;
  auto recording = std::make_unique<RfRecording>(std::move(array),
                                                 overrides.resolve_channel_acquisition(acquisition), q_delay);
  if (!overrides.has_field("pulse_delay"))
    recording->info.warnings.emplace_back(
        "EchoFrame does not record \"pulse_delay\", so 0 is assumed; set it in the acquisition file");
  return recording;
}

}  // namespace sono::echoframe
