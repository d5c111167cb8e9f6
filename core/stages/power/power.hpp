// Power Doppler: the mean squared magnitude over a window of frames or of ensembles.
#pragma once

#include "core/model/continuity.hpp"
#include "core/stages/common/non_finite_monitor.hpp"
#include "core/stages/common/underflow_check.hpp"
#include "core/stages/power/passes.hpp"

namespace sono {

enum class FlowDirection { any, towards, away, apart };

class Power final : public Stage {
 public:
  struct Settings {
    int ensembles = 1;  // per map; 0: the entire stream
    int frames = 0;     // per map, across ensemble boundaries; 0: use `ensembles`
    FlowDirection direction = FlowDirection::any;
    bool operator==(const Settings&) const = default;
  };

  Power(Device& device, const Stream& input, const Settings& settings);
  bool reconfigure(const Stream& input, const Settings& settings);
  bool can_skip_input() const override {
    return settings_.ensembles == 1 && (settings_.frames == 0 || !is_continuous_);
  }
  void process(Queue& queue, StageInputs inputs, StageContext& context) override;
  void drain(Queue& queue, StageContext& context, DrainReason reason) override;
  void reset() override;
  double get_latency() const override;

 private:
  struct Window {
    int64_t ensemble_count = 0, frame_count = 0;
    int64_t valid_frame_count = 0;  // in `accumulators_`; 0 while they contain only an outlier
    BufferTiming timing;
  };
  // A frame range of the current ensemble.
  struct FrameRange {
    const Complex* ensemble;
    int64_t first_frame, frame_count;
    int* non_finite_flag;
  };

  void set_output_timing();
  void upload_taps(int64_t frame_count);
  void enqueue_power(Queue& queue, const FrameRange& range, void* mean, bool is_full_window);
  void extend_window(const BufferTiming& timing);
  void add_range(Queue& queue, const FrameRange& range, const BufferTiming& timing, bool fills_window,
                 StageContext& context);
  void split_into_windows(Queue& queue, FrameRange range, const BufferTiming& timing, StageContext& context);
  void end_window(Queue& queue, const char* cause, StageContext& context);

  Device& device_;
  Settings settings_;
  Stream input_;
  bool is_continuous_;  // there is no pause between ensembles
  ContinuityTracker continuity_;
  PlanPtr<PowerJob> plan_;
  PowerPasses passes_;
  NonFiniteMonitor non_finite_monitor_;
  Readback& non_finite_flags_ = add_readback(non_finite_monitor_.make_readback(device_));
  UnderflowCheck underflow_check_{device_};
  Memory taps_;
  Memory accumulators_, mean_;  // of the current window; empty if a window never spans ensembles
  Window window_;
  bool is_after_gap_ = false;          // cleared when the next window starts
  bool is_after_rank_change_ = false;  // the rank changed within the previous window; cleared likewise
  int64_t map_count_ = 0, unused_frame_count_ = 0;
};

}  // namespace sono
