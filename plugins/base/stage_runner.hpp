// Owns one stage with its device and queue, and applies every change of input, device or settings to it.
#pragma once

#include <optional>

#include "core/stages/stage_factory.hpp"
#include "plugins/base/device_queue.hpp"

namespace sono {

// What a StageRunner needs from its element. Each check throws Error to reject its argument.
class StageHost : public StageContext {
 public:
  virtual void check_settings(const std::any& settings) const = 0;
  virtual void check_output(const Stream& output) const = 0;
};

// Accessed only by the streaming thread. Every method but configure() requires a stage.
class StageRunner {
 public:
  StageRunner(const StageFactory& factory, StageHost& host) : factory_(factory), host_(host) {}

  // Creates the stage, reconfigures it in place, or drains and replaces it. `new_settings` is required on the
  // first call; later it is empty if the settings are unchanged. If changed settings are invalid, the
  // previous ones stay in effect and the error message is returned. Any other error is thrown.
  std::optional<std::string> configure(Device& device, const Stream& input,
                                       std::optional<std::any> new_settings);
  const Stage& get_stage() const { return *stage_; }
  // The stage's output description, with the complete upstream provenance.
  Stream get_output() const;

  void process(GstBuffer* buffer, const BufferTiming& timing);
  // For StageContext::emit(): calls `fill` with device memory, whose content is stored in `output`.
  void write_output(TensorBuffer& output, const std::function<void(void*)>& fill);
  // Also waits for the queue, so that a failure of its work is thrown.
  void drain(DrainReason reason);
  void reset();

 private:
  Stream filter_provenance(Stream input) const;
  void release_stage();

  StageFactory factory_;
  StageHost& host_;
  Stream input_;  // as the stage received it
  Provenance::Fields upstream_provenance_;
  std::any settings_, saved_state_;
  std::unique_ptr<Stage> stage_;
  std::optional<DeviceQueue> queue_;  // last: its destructor waits for the work that uses the stage's memory
};

}  // namespace sono
