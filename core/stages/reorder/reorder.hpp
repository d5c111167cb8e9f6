// Converts channel data from the scanner's memory order to ReorderedLayout. RF is demodulated first.
#pragma once

#include "core/stages/demod/demod.hpp"
#include "core/stages/reorder/job.hpp"

namespace sono {

enum class Precision { automatic, fp16, fp32 };

class Reorder final : public Transform {
 public:
  struct Settings {
    Precision precision = Precision::automatic;
  };

  Reorder(Device& device, const Stream& input, const Settings& settings);
  void run(Queue& queue, const void* input, void* output) override;

 private:
  std::unique_ptr<Demod> demod_;
  Memory iq_;
  PlanPtr<ReorderJob> plan_;
};

}  // namespace sono
