#include "core/sim/simulator.hpp"

#include <algorithm>
#include <array>

#include "core/base/error.hpp"
#include "core/base/parallel.hpp"

namespace sono {
namespace {

// Returns the number of Chebyshev nodes for a tissue `displacement` in wavelengths. Six nodes interpolate the
// carrier to 2e-4 at 0.1 wavelengths; each additional radian of phase needs slightly more than one node.
int get_node_count(double displacement) {
  return displacement == 0 ? 1 : 6 + static_cast<int>(std::ceil(20 * std::max(0.0, displacement - 0.1001)));
}

double compute_lagrange_weight(const std::vector<double>& nodes, size_t index, double x) {
  double weight = 1;
  for (size_t other = 0; other < nodes.size(); ++other)
    if (other != index) weight *= (x - nodes[other]) / (nodes[index] - nodes[other]);
  return weight;
}

// SplitMix64's output function. As a counter-based generator, it gives random access to the noise sequence.
uint64_t hash_splitmix64(uint64_t bits) {
  bits *= 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

// Sums the four bytes of `bits`, which is approximately Gaussian, and normalises to mean 0 and variance 1.
float to_gaussian(uint32_t bits) {
  const uint32_t pairs = (bits & 0x00FF00FF) + ((bits >> 8) & 0x00FF00FF);
  return static_cast<float>(static_cast<int>((pairs & 0xFFFF) + (pairs >> 16)) - 510) * (1 / 147.8F);
}

// With few scatterers, "auto" selects the CPU, because initialising a GPU takes longer than the simulation.
Device& select_device(const std::string& name, const Scene& scene, bool is_peak_only) {
  constexpr size_t kMinGpuScattererCount = 1000;
  Device* device = name.empty() || name == "auto" ? nullptr : &get_device(name);
  if (is_peak_only || (!device && scene.tissue.size() + scene.blood.size() < kMinGpuScattererCount))
    return get_cpu_device();
  std::string warning;  // ignored: the downstream filters post the same warning
  return device ? *device : get_default_device(warning);
}

std::vector<Sample> make_carriers(const Stream& stream) {
  const Acquisition& acquisition = stream.acquisition;
  const double frequency =
      acquisition.center_frequency - (is_complex(stream.type) ? acquisition.get_carrier_frequency() : 0);
  std::vector<Sample> carriers;
  if (frequency == 0 && acquisition.iq_sign == 1) return carriers;
  const auto sample_count = static_cast<double>(stream.size("sample"));
  for (const Transmit& transmit : acquisition.transmits)
    for (double sample = 0; sample < sample_count; ++sample) {
      const double time = transmit.start_time - transmit.phase_time + sample / acquisition.sampling_frequency;
      carriers.emplace_back(std::polar(1.0, 2 * kPi * frequency * time));
    }
  return carriers;
}

}  // namespace

Simulator::Simulator(const Settings& settings)
    : seed_(settings.seed),
      scene_(make_scene(settings)),
      frame_count_(settings.ensemble_size > 0 ? settings.ensemble_size : scene_.ensemble_size),
      cache_(settings.cache) {
  const Acquisition& acquisition = scene_.acquisition;
  if (acquisition.ensemble_period > 0 &&
      get_frame_seconds(0, frame_count_) > acquisition.ensemble_period * (1 + 1e-9))
    fail(Fault::settings, frame_count_, " frames at ", acquisition.frame_rate,
         " Hz exceed ensemble-period=", acquisition.ensemble_period, "; increase it, or lower ensemble-size");
  const DataType type = settings.signal == Signal::rf ? DataType::float32 : DataType::complex64;
  stream_ = make_channel_stream(acquisition, type, frame_count_, scene_.sample_count);
  validate(stream_);
  frame_size_ = stream_.values() / frame_count_;
  pulsations_.resize(
      get_node_count(scene_.max_displacement * acquisition.center_frequency / acquisition.sound_speed));
  const double required_bytes =
      static_cast<double>(stream_.bytes()) * (settings.cache + 1) +
      static_cast<double>(frame_size_ * sizeof(Sample)) * static_cast<double>(pulsations_.size());
  get_cpu_device().check_free_memory(static_cast<size_t>(std::min(required_bytes, 1e19)));

  EchoJob job = make_echo_job(acquisition, scene_.sample_count);
  job.is_peak_only = settings.transmit_field == TransmitField::peak;
  if (settings.transmit_field == TransmitField::automatic)
    job.is_peak_only =
        settings.acquisition.empty() && settings.preset <= Preset::vessels_3d && !scene_.blood.empty();
  Device& device = select_device(settings.device, scene_, job.is_peak_only);
  echo_plan_ = device.make_plan(job);
  queue_ = device.make_queue();
  carriers_ = make_carriers(stream_);
}

void Simulator::precompute_tissue() {
  std::vector<std::vector<Scatterer>> tissue_states;
  for (double& pulsation : pulsations_) {
    const auto node_index = static_cast<double>(tissue_states.size());
    pulsation = std::cos(kPi * (node_index + 0.5) / static_cast<double>(pulsations_.size()));
    tissue_states.push_back(scene_.compute_tissue(pulsation));
  }
  std::vector<Sample> tissue(tissue_states.size() * frame_size_), blood(frame_size_);
  echo_plan_->run(*queue_, {tissue_states, tissue.data()});
  if (!scene_.blood.empty()) echo_plan_->run(*queue_, {std::array{scene_.compute_blood(0)}, blood.data()});
  const double energy =
      std::ranges::fold_left(blood, 0.0, [](double sum, Sample value) { return sum + std::norm(value); });
  noise_sigma_ = static_cast<float>(scene_.noise * std::sqrt(energy / 2 / static_cast<double>(blood.size())));
  tissue_ = std::move(tissue);
}

double Simulator::get_frame_seconds(int64_t ensemble, int64_t frame) const {
  const Acquisition& acquisition = scene_.acquisition;
  if (acquisition.ensemble_period == 0) frame += ensemble * frame_count_;
  return static_cast<double>(ensemble) * acquisition.ensemble_period +
         static_cast<double>(frame) / acquisition.frame_rate;
}

int64_t Simulator::get_ensemble_time(int64_t ensemble) const {
  return std::llround(get_frame_seconds(ensemble, 0) * 1e9);
}

void Simulator::add_tissue_and_noise(int64_t ensemble, int64_t frame, Sample* iq) const {
  const int64_t value_count = frame_size_;
  const double pulsation = scene_.get_pulsation(get_frame_seconds(ensemble, frame));
  for (size_t node = 0; node < pulsations_.size(); ++node) {
    const auto weight = static_cast<float>(compute_lagrange_weight(pulsations_, node, pulsation));
    const Sample* tissue = &tissue_[node * value_count];
    for (int64_t i = 0; i < value_count; ++i) iq[i] += tissue[i] * weight;
  }
  if (noise_sigma_ == 0) return;
  const uint64_t first_counter = hash_splitmix64(seed_ + 1) + (ensemble * frame_count_ + frame) * value_count;
  for (int64_t i = 0; i < value_count; ++i) {
    const uint64_t bits = hash_splitmix64(first_counter + i);
    iq[i] += Sample(to_gaussian(bits), to_gaussian(bits >> 32)) * noise_sigma_;
  }
}

// Converts one frame of `iq` to RF, or to IQ with the acquisition's demodulation frequency and `iq_sign`.
void Simulator::convert_frame(const Sample* iq, void* output) const {
  const int64_t sample_count = scene_.sample_count;
  const int64_t transmit_size = sample_count * scene_.acquisition.get_channel_count();
  for (int64_t offset = 0; offset < frame_size_; offset += sample_count)
    for (int64_t i = 0, carrier_offset = offset / transmit_size * sample_count; i < sample_count; ++i) {
      const Sample value = iq[offset + i] * carriers_[carrier_offset + i];
      if (stream_.type == DataType::float32) {
        static_cast<float*>(output)[offset + i] = value.real();
      } else {
        static_cast<Sample*>(output)[offset + i] = scene_.acquisition.iq_sign < 0 ? std::conj(value) : value;
      }
    }
}

void Simulator::simulate_ensemble(int64_t ensemble, void* output) {
  constexpr int64_t kBatchSize = 64;  // frames whose scatterers are in memory at the same time
  if (tissue_.empty()) precompute_tissue();
  const int64_t frame_bytes = static_cast<int64_t>(stream_.bytes()) / frame_count_;
  std::vector<Sample> iq_buffer(carriers_.empty() ? 0 : std::min(kBatchSize, frame_count_) * frame_size_);
  for (int64_t first_frame = 0; first_frame < frame_count_; first_frame += kBatchSize) {
    char* batch_output = static_cast<char*>(output) + first_frame * frame_bytes;
    Sample* iq = carriers_.empty() ? reinterpret_cast<Sample*>(batch_output) : iq_buffer.data();
    std::vector<std::vector<Scatterer>> blood(std::min(kBatchSize, frame_count_ - first_frame));
    const auto for_each_frame = [&](const auto& body) {
      parallel_for(std::ssize(blood), 1, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) body(i, iq + i * frame_size_);
      });
    };
    for_each_frame([&](int64_t i, Sample* /*frame*/) {
      blood[i] = scene_.compute_blood(get_frame_seconds(ensemble, first_frame + i));
    });
    if (!scene_.blood.empty()) echo_plan_->run(*queue_, {blood, iq});
    for_each_frame([&](int64_t i, Sample* frame) {
      if (scene_.blood.empty()) std::fill_n(frame, frame_size_, 0);
      add_tissue_and_noise(ensemble, first_frame + i, frame);
      if (!carriers_.empty()) convert_frame(frame, batch_output + i * frame_bytes);
    });
  }
}

BufferTiming Simulator::produce(void* output) {
  if (cache_.empty()) {
    simulate_ensemble(ensemble_index_, output);
  } else {
    const int64_t slot = ensemble_index_ % std::ssize(cache_);
    if (cache_[slot].empty()) {
      std::vector<char> buffer(stream_.bytes());
      simulate_ensemble(slot, buffer.data());
      cache_[slot] = std::move(buffer);
    }
    parallel_copy(output, cache_[slot].data(), cache_[slot].size());
  }
  const int64_t index = ensemble_index_++;
  const int64_t duration = std::llround(get_frame_seconds(0, frame_count_) * 1e9);
  return {get_ensemble_time(index), duration, index, index == 0};
}

int64_t Simulator::seek(int64_t time) {
  ensemble_index_ = FrameClock{stream_.rate}.get_frame_index(time);
  return get_ensemble_time(ensemble_index_);
}

}  // namespace sono
