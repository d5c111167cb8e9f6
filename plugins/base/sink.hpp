// The base of all sinks. It handles caps, downloads, frame counts, flushing and errors, so that an element
// defines only a name, a property table and a Consumer:
//
//   return register_sink<Recorder>(plugin, {"sonofilesink", title, description, get_public_kinds(), {}},
//                                  {text("location", &Recorder::Settings::location, ...)});
#pragma once

#include "core/io/consumer.hpp"
#include "plugins/base/element.hpp"

namespace sono {

struct SinkType {
  ElementInfo info;
  PropertyTable table;  // read at READY to PAUSED; no property is mutable while playing
  std::function<std::unique_ptr<Consumer>(const std::any& settings, Reporter&)> open;
};

bool register_sink(GstPlugin* plugin, SinkType type);

// A source pushes this out-of-band event when the application sends it EOS. The EOS itself cannot pass a
// blocked streaming thread, so a sink that then stays blocked drops its remaining input.
constexpr const char* kEosRequestEvent = "sono-eos-request";

template <class ConsumerType>
bool register_sink(GstPlugin* plugin, ElementInfo info, std::vector<Property> properties) {
  using Settings = typename ConsumerType::Settings;
  const auto open = [](const std::any& settings, Reporter& reporter) {
    return std::make_unique<ConsumerType>(std::any_cast<const Settings&>(settings), reporter);
  };
  return register_sink(plugin, {std::move(info), {Settings{}, std::move(properties)}, open});
}

}  // namespace sono
