// sonocall: the element through which the caller of the run API supplies inputs, receives results and
// implements stages.
#pragma once

#include <condition_variable>
#include <deque>

#include "plugins/api/dlpack.hpp"
#include "plugins/api/gstsono-run.h"
#include "plugins/base/element.hpp"
#include "plugins/base/output_port.hpp"

namespace sono {

class CallbackElement;

struct Step {
  GstSonoStepType type = GST_SONO_WAITING;
  std::string element, text;
  CallbackElement* callback = nullptr;
  GstPtr<GstSample> sample;
  TensorLayout layout;
};

// Passes steps from the streaming threads to the caller. Tensors must not be released under `mutex`, because
// a deleter may wait for the caller's interpreter lock.
struct StepQueue {
  std::mutex mutex;
  std::condition_variable condition;
  std::deque<Step> steps;
  bool is_closed = false;    // the caller has stopped the run
  bool is_draining = false;  // closed, but data still flows to the pipeline's sinks
  bool has_ended = false;    // the pipeline has posted EOS or an error

  void update(const std::function<void()>& mutate);
  bool wait_until(const std::function<bool()>& predicate);  // returns false if is_closed is set
};

// Blocks the streaming thread for each buffer until the caller has answered, then pushes the answer.
class CallbackElement final : public ElementBase {
 public:
  static constexpr const char* kName = "sonocall";
  static void register_once();

  CallbackElement(GstElement* element, const ElementType& type);

  // With `role` GST_SONO_INPUT, each empty buffer from upstream triggers a request for the next input.
  void attach(std::shared_ptr<StepQueue> queue, GstSonoStepType role);
  // Called on the caller's thread. `sample` is that of the step being answered, or null.
  void submit_answer(const GstSonoAnswer* answer, unsigned flags, GstSample* sample);

 private:
  void chain(GstPtr<GstBuffer> buffer);
  void wait_until(const std::function<bool()>& predicate);  // throws FlowException if queue_ is closed
  Step make_step(GstPtr<GstBuffer> buffer);
  WrappedTensor take_reply();
  void push_reply(WrappedTensor reply);
  const GstCaps* get_reply_caps(const char* description, GstSample* sample);
  BufferTiming compute_timing(const GstSonoAnswer& answer, GstSample* sample);

  GstPad* sink_;
  GstPad* src_;
  OutputPort output_;
  std::shared_ptr<StepQueue> queue_;
  GstSonoStepType role_ = GST_SONO_CALL;
  GstPtr<GstCaps> reported_caps_;  // the caps last described to the caller
  // Releasing device memory waits for its readers, so it is deferred until upstream has enqueued more work.
  GstPtr<GstBuffer> last_buffer_;

  // Accessed only by the caller's thread.
  std::string description_;
  Stream stream_;
  GstPtr<GstCaps> caps_;
  double next_time_seconds_ = 0;
  int64_t next_sequence_ = 0;
  bool is_after_gap_ = false;

  // Guarded by queue_->mutex.
  std::optional<WrappedTensor> reply_;
  std::shared_ptr<bool> is_released_ = std::make_shared<bool>(true);  // refers to the last answer's tensor
};

}  // namespace sono
