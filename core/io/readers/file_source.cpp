#include "core/io/readers/file_source.hpp"

#include "core/io/readers/replay.hpp"

namespace sono {

std::unique_ptr<Producer> open_file(const Playback::Settings& settings) {
  if (settings.location.empty()) fail(Fault::not_found, "location is empty; set location to a recording");
  return run_with_error_prefix(settings.location, [&] -> std::unique_ptr<Producer> {
    const std::string head = is_series(settings.location) ? "" : read_head(settings.location);
    if (!Replay::has_signature(head)) return std::make_unique<Playback>(settings);
    if (!settings.timestamps.empty() || settings.sequence > 1)
      fail(Fault::settings,
           "a .sono file has one sequence and recorded times; unset sequence and timestamps");
    return std::make_unique<Replay>(settings);
  });
}

}  // namespace sono
