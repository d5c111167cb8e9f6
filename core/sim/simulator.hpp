// Produces the channel data of a Scene. A frame depends only on the scene and the frame's index.
#pragma once

#include "core/device/device.hpp"
#include "core/io/producer.hpp"
#include "core/sim/scene.hpp"

namespace sono {

enum class TransmitField { automatic, full, peak };

class Simulator final : public Producer {
 public:
  struct Settings : SceneSettings {
    int ensemble_size = 0;  // 0 selects the preset's default
    TransmitField transmit_field = TransmitField::automatic;
    int cache = 0;  // the number of ensembles to simulate once and then repeat; 0 disables the cache
    std::string device = "auto";
  };

  explicit Simulator(const Settings& settings);

  const Stream* peek_stream() override { return &stream_; }
  BufferTiming produce(void* output) override;
  bool is_seekable() const override { return true; }
  int64_t seek(int64_t time) override;

 private:
  void precompute_tissue();
  double get_frame_seconds(int64_t ensemble, int64_t frame) const;
  int64_t get_ensemble_time(int64_t ensemble) const;
  void simulate_ensemble(int64_t ensemble, void* output);
  void add_tissue_and_noise(int64_t ensemble, int64_t frame, Sample* iq) const;
  void convert_frame(const Sample* iq, void* output) const;

  uint64_t seed_;
  Scene scene_;
  Stream stream_;
  int64_t frame_count_, frame_size_;
  PlanPtr<EchoJob> echo_plan_;
  std::unique_ptr<Queue> queue_;
  int64_t ensemble_index_ = 0;
  // The tissue echoes are a smooth function of the pulsation, so they are simulated once at the Chebyshev
  // nodes in `pulsations_`, and interpolated.
  std::vector<double> pulsations_;
  std::vector<Sample> tissue_;    // one frame for each of `pulsations_`
  float noise_sigma_ = 0;         // standard deviation of the real and imaginary parts
  std::vector<Sample> carriers_;  // [transmit][sample]: mixes baseband IQ to the output's frequency
  std::vector<std::vector<char>> cache_;
};

}  // namespace sono
