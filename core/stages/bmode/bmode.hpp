// B-mode: the envelope of beamformed IQ.
#pragma once

#include "core/stages/bmode/passes.hpp"
#include "core/stages/stage.hpp"

namespace sono {

enum class ImageUnit { frame, ensemble };

class Bmode final : public Stage {
 public:
  struct Settings {
    ImageUnit per = ImageUnit::frame;
  };

  Bmode(Device& device, const Stream& input, const Settings& settings);
  bool reconfigure(const Stream& input, const Settings& settings);
  bool can_skip_input() const override { return true; }
  void process(Queue& queue, StageInputs inputs, StageContext& context) override;

 private:
  BmodePasses passes_;
  bool is_per_frame_;
  int64_t nominal_frame_count_, frame_count_;  // of a full ensemble, and of the current input
};

}  // namespace sono
