// The source base class. It handles caps, pools, timestamps, pacing, seeking, flushing and errors,
// so that an element defines only a name, a property table and a Producer:
//
//   return register_source<Playback>(plugin, {"sonofilesrc", title, description, {}, {Kind::channel}},
//                                    {text("location", &Playback::Settings::location, ...)});
#pragma once

#include "core/io/producer.hpp"
#include "plugins/base/element.hpp"

namespace sono {

struct SourceType {
  ElementInfo info;
  PropertyTable table;  // read when the element starts
  std::function<std::unique_ptr<Producer>(const std::any& settings)> open;
  bool reads_ahead = false;  // produce the next buffer on a worker thread during each push
};

bool register_source(GstPlugin* plugin, SourceType type);

template <class ProducerType>
bool register_source(GstPlugin* plugin, ElementInfo info, std::vector<Property> properties) {
  using Settings = typename ProducerType::Settings;
  const auto open = [](const std::any& settings) {
    return std::make_unique<ProducerType>(std::any_cast<const Settings&>(settings));
  };
  return register_source(plugin, {std::move(info), {Settings{}, std::move(properties)}, open});
}

}  // namespace sono
