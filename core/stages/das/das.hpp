// Delay-and-sum with coherent compounding. The input is reordered data, or channel data that it reorders.
#pragma once

#include "core/stages/das/job.hpp"
#include "core/stages/das/passes.hpp"
#include "core/stages/reorder/reorder.hpp"

namespace sono {

class Das final : public Transform {
 public:
  using Settings = DasSettings;

  Das(Device& device, const Stream& input, const Settings& settings);
  void run(Queue& queue, const void* input, void* output) override;

 private:
  // One output image, and the indices of the transmits that are compounded into it.
  struct Image {
    std::vector<int> transmits;
    PlanPtr<DasJob> plan;
  };
  const void* select_transmits(Queue& queue, const void* reordered, const std::vector<int>& transmits);

  std::unique_ptr<Reorder> reorder_;
  Memory reordered_input_;
  ReorderedLayout layout_;
  Memory selected_records_;  // the records of one image; not allocated if that image uses all transmits
  std::vector<Image> images_;
  double gain_;
  DasPasses passes_;
};

}  // namespace sono
