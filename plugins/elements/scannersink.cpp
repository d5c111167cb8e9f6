#include "core/link/sender.hpp"
#include "plugins/base/sink.hpp"
#include "plugins/elements/plugin.hpp"

namespace sono {
namespace {

const bool is_registered = add_element([](GstPlugin* plugin) {
  using S = link::Sender::Settings;
  return register_sink<link::Sender>(
      plugin,
      {"sonoscannersink",
       "Scanner link sender",
       "Sends a stream to a sonoscannersrc in another process or on another machine",
       get_public_kinds(),
       {}},
      {text("uri", &S::uri, "The receiver's address: shm://NAME or tcp://HOST:PORT"),
       choice("overflow", &S::overflow, "Overflow", {"block", "drop", "error"},
              "Action when the receiver's ring is full; drop also tolerates a disconnected receiver"),
       number("timeout", &S::timeout, 0, 1e6, "Timeout for connecting to a receiver, in seconds"),
       text("key-file", &S::key_file,
            "A file with the shared key to send; unset: the key in SONO_LINK_KEY, if any")});
});

}  // namespace
}  // namespace sono
