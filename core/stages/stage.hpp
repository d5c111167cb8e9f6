// A processing step for one input description on one device. docs/contributing/writing-a-stage.md is the
// guide, and stage_factory.hpp defines the members that are not virtual.
#pragma once

#include <any>
#include <list>
#include <span>

#include "core/stages/common/readback.hpp"

namespace sono {

// `data` is on the stage's device, and is valid only for work that is enqueued during Stage::process().
struct StageInput {
  const void* data;
  BufferTiming timing;
};
using StageInputs = std::span<const StageInput>;

enum class DrainReason {
  end_of_stream,
  reconfiguration,  // another stage is about to replace this one
  new_segment,      // the next input belongs to another recording, and the stage continues
};

// Only the streaming thread may use a StageContext.
class StageContext : public Reporter {
 public:
  // Calls `fill` to enqueue the writing of one output tensor, and pushes that tensor. `timing` is read after
  // `fill` returns, so `fill` may set its flags. Never throws for a flow result: `fill` is skipped while the
  // pipeline is flushing, and after downstream has rejected an earlier output of the same input.
  virtual void emit(const BufferTiming& timing, const std::function<void(void* output)>& fill) = 0;
};

class Stage {
 public:
  virtual ~Stage() = default;
  const Stream& output() const { return output_; }

  // Enqueues the work for one tensor from each input, and emits any number of outputs.
  virtual void process(Queue& queue, StageInputs inputs, StageContext& context) = 0;
  // Emits or reports any buffered data.
  virtual void drain(Queue& /*queue*/, StageContext& /*context*/, DrainReason /*reason*/) {}
  // Called after the last drain(), unless upstream failed. Throws if the outputs are not a valid result.
  virtual void check_result() const {}
  // Discards buffered data after a flush.
  virtual void reset() {}
  // Seconds from an input to the output that has its timestamp.
  virtual double get_latency() const { return 0; }
  // Whether omitting the next input leaves all later outputs unchanged. Only then may QoS skip it.
  virtual bool can_skip_input() const { return false; }
  // save_state() returns host state that restore_state() receives in the replacement stage. It must not own
  // device memory.
  virtual std::any save_state() const { return {}; }
  virtual void restore_state(const std::any& /*state*/) {}

 protected:
  // The runner polls the readbacks in order after process(), drains them after drain(), and discards their
  // records before reset().
  Readback& add_readback(Readback readback) { return readbacks_.emplace_back(std::move(readback)); }

  Stream output_;

 private:
  friend class StageRunner;
  std::list<Readback> readbacks_;
};

// A stateless stage with one output for each input. Another stage can call run() as one of its steps.
class Transform : public Stage {
 public:
  virtual void run(Queue& queue, const void* input, void* output) = 0;
  bool can_skip_input() const override { return true; }
  void process(Queue& queue, StageInputs inputs, StageContext& context) override {
    context.emit(inputs[0].timing, [&](void* output) { run(queue, inputs[0].data, output); });
  }
};

// The Args of a job that reads one tensor and writes another.
struct TransformArgs {
  const void* input;
  void* output;
};

}  // namespace sono
