#include "plugins/base/stage_runner.hpp"

#include <algorithm>
#include <utility>

#include "core/base/error.hpp"

namespace sono {

std::optional<std::string> StageRunner::configure(Device& device, const Stream& input,
                                                  std::optional<std::any> new_settings) {
  const Stream stage_input = filter_provenance(input);
  const bool is_same_device = stage_ && &queue_->get_device() == &device;
  bool is_same_input = is_same_device && stage_input == input_;
  std::optional<std::string> settings_error;
  // Calls `step` with the new settings, or with the previous ones if there are none or `step` rejects them.
  const auto run_with_fallback = [&](const auto& step) {
    if (!new_settings) return step(settings_);
    try {
      host_.check_settings(*new_settings);
      return step(*new_settings);
    } catch (const Error& error) {
      if (!settings_.has_value()) throw;
      settings_error = error.what();
      new_settings.reset();
    }
    return step(settings_);
  };

  const auto reconfigure = [&](const std::any& settings) {
    if (is_same_input && !new_settings) return true;
    return factory_.reconfigure && factory_.reconfigure(*stage_, stage_input, settings);
  };
  bool is_replaced = false;
  if (!is_same_device || !run_with_fallback(reconfigure)) {
    // If only the new settings require a replacement, the stage must survive their rejection.
    if (is_same_device && !is_same_input && new_settings) is_same_input = reconfigure(settings_);
    // A stage that cannot process the new input frees its memory before its replacement allocates.
    if (!is_same_input) release_stage();
    if (!queue_ || &queue_->get_device() != &device) queue_.emplace(device);
    auto replacement = run_with_fallback([&](const std::any& settings) -> std::unique_ptr<Stage> {
      if (stage_ && !new_settings) return nullptr;
      auto stage = factory_.create(device, stage_input, settings);
      if (stage_) host_.check_output(stage->output());
      return stage;
    });
    is_replaced = replacement != nullptr;
    if (is_replaced) {
      release_stage();
      stage_ = std::move(replacement);
      if (saved_state_.has_value()) stage_->restore_state(std::exchange(saved_state_, {}));
    }
  }

  // A stage that continues over a partial ensemble keeps the provenance of the full ensembles.
  if (is_replaced || input.nominal_frame_count == 0) upstream_provenance_ = input.provenance.merge();
  if (new_settings) settings_ = std::move(*new_settings);
  input_ = stage_input;
  return settings_error;
}

// A change in provenance that the stage does not read must not reset the stage's state.
Stream StageRunner::filter_provenance(Stream input) const {
  input.provenance = {input.provenance.merge()};
  std::erase_if(input.provenance.upstream, [&](const auto& field) {
    return !std::ranges::contains(factory_.provenance_keys, field.first);
  });
  return input;
}

Stream StageRunner::get_output() const {
  Stream output = stage_->output();
  output.provenance.upstream = upstream_provenance_;
  return output;
}

void StageRunner::process(GstBuffer* buffer, const BufferTiming& timing) {
  queue_->submit([&] {
    queue_->get_transfer().read(buffer, queue_->get(), [&](const void* data) {
      stage_->process(queue_->get(), std::array{StageInput{data, timing}}, host_);
    });
  });
  for (Readback& readback : stage_->readbacks_) readback.poll(host_);
}

void StageRunner::write_output(TensorBuffer& output, const std::function<void(void*)>& fill) {
  queue_->get_transfer().write(output, queue_->get(), fill);
}

void StageRunner::drain(DrainReason reason) {
  stage_->drain(queue_->get(), host_, reason);
  for (Readback& readback : stage_->readbacks_) readback.drain(host_);
  queue_->get().synchronize();
}

void StageRunner::reset() {
  for (Readback& readback : stage_->readbacks_) readback.discard();
  stage_->reset();
}

void StageRunner::release_stage() {
  if (!stage_) return;
  drain(DrainReason::reconfiguration);
  saved_state_ = stage_->save_state();
  stage_.reset();
}

}  // namespace sono
