// Maps the acquisition model onto USTB's channel_data and beamformed_data.
#include <algorithm>
#include <complex>
#include <format>
#include <limits>

#include "core/io/writers/frame_splitter.hpp"
#include "core/io/writers/hdf5_driver.hpp"
#include "core/io/writers/series_writer.hpp"
#include "core/io/writers/uff_group.hpp"
#include "core/model/wave_fit.hpp"

namespace sono {
namespace {

[[noreturn]] void throw_unsupported(const char* feature) {
  fail(Fault::format, "UFF cannot represent ", feature, "; record it as .sono");
}

struct UffWave {
  enum Front { plane, spherical, photoacoustic } front = plane;
  double distance = std::numeric_limits<double>::infinity(), azimuth = 0, elevation = 0;
  double start_time = 0;  // time of sample 0 in seconds, relative to the wave passing the origin
};

UffWave to_uff_wave(const Acquisition& acquisition, const Transmit& input_transmit) {
  const Transmit transmit = fit_wave(acquisition, input_transmit);
  if (transmit.wave == Wave::delays)
    throw_unsupported("transmit delays that form neither a plane nor a spherical wave");
  const double lens_pass_count = transmit.wave == Wave::none ? 1 : 2;
  const double start_time = transmit.start_time - transmit.time - lens_pass_count * acquisition.lens_delay -
                            acquisition.pulse_delay;
  if (transmit.wave == Wave::none) return {.front = UffWave::photoacoustic, .start_time = start_time};
  UffWave wave{.start_time = start_time};
  const Vec3 direction = transmit.wave == Wave::plane ? transmit.direction : transmit.source;
  wave.azimuth = std::atan2(direction.x, direction.z);
  wave.elevation = std::atan2(direction.y, std::hypot(direction.x, direction.z));
  if (transmit.wave == Wave::plane) return wave;
  wave.front = UffWave::spherical;
  wave.distance = norm(direction);
  // In UFF, a source at z < 0 fires before the wave passes the origin, and any other source after it.
  const bool is_behind = compute_direction(wave.azimuth, wave.elevation).z < 0;
  wave.start_time += (is_behind ? -wave.distance : wave.distance) / acquisition.sound_speed;
  return wave;
}

// Maps the records of one frame to UFF's layout, in which channel k is element k.
struct RecordMap {
  int64_t sample_count = 0;
  std::vector<int64_t> output_indices;         // per input record; -1 for an unconnected channel
  std::vector<std::complex<float>> rotations;  // per input record; aligns the transmits' carrier phases
  float imaginary_sign = 1;
};

struct ChannelPlan {
  std::vector<UffWave> waves;
  double initial_time = 0;
  RecordMap records;
};

// In UFF, each wave's carrier has zero phase `initial_time` before the first sample.
ChannelPlan make_plan(const Stream& stream) {
  if (stream.grid) return {.records = {get_frame_value_count(stream), {0}, {1}}};  // an image is one record
  const Acquisition& acquisition = stream.acquisition;
  if (stream.has_axis("raw")) throw_unsupported("channel data in a raw vendor layout");
  if (std::ranges::count(acquisition.elements, Vec3{}, &Element::line) != std::ssize(acquisition.elements))
    throw_unsupported("the line elements of a row-column probe");
  const bool is_iq = is_complex(stream.type);
  if (is_iq && acquisition.get_carrier_frequency() == 0)
    fail(Fault::format, "UFF needs the carrier frequency of IQ; set center-frequency on the source");
  ChannelPlan plan{.records = {.sample_count = stream.size("sample"),
                               .imaginary_sign = static_cast<float>(acquisition.iq_sign)}};
  for (const Transmit& transmit : acquisition.transmits) {
    const int64_t index = std::ssize(plan.waves);
    plan.waves.push_back(to_uff_wave(acquisition, transmit));
    const double carrier_offset = transmit.start_time - transmit.phase_time;
    if (index == 0) plan.initial_time = is_iq ? carrier_offset : plan.waves[0].start_time;
    const double phase = 2 * kPi * acquisition.get_carrier_frequency() * (carrier_offset - plan.initial_time);
    const std::complex<float> rotation(std::polar(1.0, phase));
    std::vector<bool> is_used(acquisition.elements.size());
    for (int64_t channel = 0; channel < acquisition.get_channel_count(); ++channel) {
      const int element = acquisition.get_element_index(index, channel);
      if (element >= 0 && is_used[element])
        throw_unsupported("two channels that are connected to one element");
      if (element >= 0) is_used[element] = true;
      plan.records.output_indices.push_back(element < 0 ? -1 : index * std::ssize(is_used) + element);
      plan.records.rotations.push_back(rotation);
    }
  }
  return plan;
}

void write_pulse(const UffGroup& parent, const Acquisition& acquisition) {
  if (acquisition.center_frequency == 0) return;
  const UffGroup pulse = parent.add_object("pulse", "uff.pulse");
  pulse.add_scalar("center_frequency", acquisition.center_frequency);
  if (acquisition.bandwidth > 0)
    pulse.add_scalar("fractional_bandwidth", acquisition.bandwidth / acquisition.center_frequency);
}

void write_probe(const UffGroup& parent, const Acquisition& acquisition) {
  const std::vector<Element>& elements = acquisition.elements;
  const size_t element_count = elements.size();
  const double width = acquisition.element_width;
  std::vector<double> geometry(7 * element_count);
  for (size_t i = 0; i < element_count; ++i) {
    const Vec3 position = elements[i].position, normal = elements[i].normal;
    const double azimuth = std::atan2(normal.x, normal.z), elevation = std::asin(normal.y);
    const double column[7] = {position.x, position.y, position.z, azimuth, elevation, width, width};
    for (size_t row = 0; row < 7; ++row) geometry[row * element_count + i] = column[row];
  }
  const UffGroup probe = parent.add_object("probe", "uff.probe");
  probe.add_array("geometry", geometry, {7, std::ssize(elements)});
  probe.add_point("origin", 0, 0, 0);
}

UffGroup write_channel_data(const UffGroup& file, const Stream& stream, const ChannelPlan& plan) {
  const Acquisition& acquisition = stream.acquisition;
  UffGroup group = file.add_object("channel_data", "uff.channel_data");
  group.add_scalar("sampling_frequency", acquisition.sampling_frequency);
  group.add_scalar("initial_time", plan.initial_time);
  group.add_scalar("sound_speed", acquisition.sound_speed);
  group.add_scalar("modulation_frequency", is_complex(stream.type) ? acquisition.get_carrier_frequency() : 0);
  const size_t wave_count = plan.waves.size();
  if (acquisition.frame_rate > 0)
    group.add_scalar("PRF", acquisition.frame_rate * static_cast<double>(wave_count));
  write_pulse(group, acquisition);
  write_probe(group, acquisition);
  const UffGroup sequence = group.add_object("sequence", "uff.wave", wave_count);
  for (size_t i = 0; i < wave_count; ++i) {
    // Readers sort the names lexicographically, so the index is zero-padded to a fixed width.
    const std::string name = std::format("sequence_{:0{}}", i + 1, wave_count > 9999 ? 5 : 4);
    const UffGroup item = wave_count > 1 ? sequence.add_object(name, "uff.wave") : sequence;
    const UffWave& wave = plan.waves[i];
    item.add_scalar("wavefront", wave.front, "uff.wavefront");
    item.add_point("source", wave.distance, wave.azimuth, wave.elevation);
    item.add_scalar("delay", wave.start_time - plan.initial_time);
    item.add_scalar("sound_speed", acquisition.sound_speed);
  }
  return group;
}

// Pixel order is z (fastest), then x, then y.
void write_scan(const UffGroup& parent, const Grid& grid) {
  const bool is_linear = grid == make_cartesian_grid(grid.x, {}, grid.z);
  const UffGroup scan = parent.add_object("scan", is_linear ? "uff.linear_scan" : "uff.scan");
  std::vector<double> values;
  if (is_linear) {
    for (const auto& [name, range] : {std::pair{"x_axis", grid.x}, {"z_axis", grid.z}}) {
      values.resize(range.count);
      for (int64_t i = 0; i < range.count; ++i) values[i] = range.at(i);
      scan.add_array(name, values, {range.count});
    }
    return;
  }
  const int64_t voxel_count = grid.get_voxel_count(), z_stride = grid.y.count * grid.x.count;
  values.resize(voxel_count);
  for (const auto& [name, coordinate] : {std::pair{"x", &Vec3::x}, {"y", &Vec3::y}, {"z", &Vec3::z}}) {
    for (int64_t i = 0; i < voxel_count; ++i)
      values[i] = grid.get_position(i % grid.z.count * z_stride + i / grid.z.count).*coordinate;
    scan.add_array(name, values, {voxel_count});
  }
}

UffGroup write_beamformed_data(const UffGroup& file, const Stream& stream) {
  UffGroup group = file.add_object("beamformed_data", "uff.beamformed_data");
  const double rate = stream.has_axis("frame") ? stream.acquisition.frame_rate : stream.rate;
  if (rate > 0) group.add_scalar("frame_rate", rate);
  write_pulse(group, stream.acquisition);
  write_scan(group, stream.grid.value());
  return group;
}

using Components = std::vector<std::vector<float>>;  // the real part, then the imaginary part if complex

template <class T>
void split_components(const RecordMap& records, const void* frame, Components& components) {
  for (size_t i = 0; i < records.output_indices.size(); ++i) {
    if (records.output_indices[i] < 0) continue;
    const T* input = static_cast<const T*>(frame) + i * records.sample_count * components.size();
    float* real = components.front().data() + records.output_indices[i] * records.sample_count;
    float* imaginary = components.back().data() + records.output_indices[i] * records.sample_count;
    if (components.size() == 1) {
      std::copy_n(input, records.sample_count, real);
      continue;
    }
    const std::complex<float> rotation = records.rotations[i];
    for (int64_t s = 0; s < records.sample_count; ++s) {
      std::complex<float> value(input[2 * s], input[2 * s + 1] * records.imaginary_sign);
      if (rotation != 1.F) value *= rotation;
      real[s] = value.real();
      imaginary[s] = value.imag();
    }
  }
}

std::vector<std::string> get_axis_order(const Stream& stream) {
  if (!stream.grid) return {"transmit", "channel", "sample"};
  return {stream.has_axis("direction") ? "direction" : "transmit", "y", "x", "z"};
}

class UffArrayWriter final : public ArrayWriter {
 public:
  UffArrayWriter(OutputFile& file, const Stream& stream)
      : plan_(make_plan(stream)), splitter_(get_axis_order(stream)), driver_(file) {
    const int64_t wave_count = splitter_.get_shape(stream)[0];
    const int64_t channel_count = stream.grid ? 1 : std::ssize(stream.acquisition.elements);
    const int64_t sample_count = stream.grid ? stream.grid->get_voxel_count() : stream.size("sample");
    const auto lock = h5::acquire_lock();
    root_ = UffGroup::create_file(driver_.create_access_list());
    const UffGroup group =
        stream.grid ? write_beamformed_data(root_, stream) : write_channel_data(root_, stream, plan_);
    datasets_ =
        group.add_frame_datasets("data", {wave_count, channel_count, sample_count}, is_complex(stream.type));
    components_.assign(datasets_.size(), std::vector<float>(wave_count * channel_count * sample_count));
  }

  void append(const Stream& stream, const void* data) override {
    const auto lock = h5::acquire_lock();
    for (const UffFrameDataset& dataset : datasets_) dataset.resize(frame_count_ + stream.size("frame"));
    const bool is_integer = stream.type == DataType::int16 || stream.type == DataType::complex_int16;
    splitter_.split(stream, data, [&](const void* frame) {
      (is_integer ? split_components<int16_t> : split_components<float>)(plan_.records, frame, components_);
      for (size_t i = 0; i < components_.size(); ++i) {
        driver_.check_error();
        datasets_[i].write(frame_count_, components_[i].data());
      }
      ++frame_count_;
    });
  }

  void prepare_update(const FrameTimes& /*times*/, AtomicUpdate& update) override {
    const auto lock = h5::acquire_lock();
    root_.flush();
    driver_.prepare_update(update);
  }

 private:
  ChannelPlan plan_;
  FrameSplitter splitter_;
  Hdf5Driver driver_;  // outlives the handles below
  UffGroup root_;
  std::vector<UffFrameDataset> datasets_;
  Components components_;  // of one frame
  int64_t frame_count_ = 0;
};

}  // namespace

void check_uff_stream(const Stream& stream) { make_plan(stream); }

std::unique_ptr<Writer> make_uff_writer(const Destination& destination, const Stream& stream) {
  return make_series_writer(destination, stream, SidecarStyle::plain,
                            {"frame", "wave", "channel", stream.grid ? "pixel" : "sample"},
                            [&](OutputFile& file) { return std::make_unique<UffArrayWriter>(file, stream); });
}

}  // namespace sono
