#include "plugins/elements/live_source.hpp"
#include "plugins/elements/plugin.hpp"

namespace sono {
namespace {

const bool is_registered = add_element([](GstPlugin* plugin) {
  using S = link::Receiver::Settings;
  return register_live_source(
      plugin,
      {"sonoscannersrc",
       "Scanner link receiver",
       "Live data from a scanner's program, through shared memory or TCP",
       {},
       get_public_kinds()},
      {text("uri", &S::uri, "Listening address: shm://NAME, tcp://HOST:PORT, or tcp://:PORT (loopback)"),
       choice("overflow", &S::overflow, "Overflow", {"block", "drop", "error"},
              "Action when the ring is full: block the producer, drop the oldest buffer, or fail"),
       flag("keep-listening", &S::keep_listening, "Wait for another producer when one ends its stream"),
       number("slots", &S::slots, 0, 128, "Buffers in the ring; 0: as many as fit in 1 GiB, from 4 to 32"),
       number("timeout", &S::timeout, 0.01, 1e6,
              "Timeout in seconds for a peer that stalls before its description or within a record"),
       number("reconnect-timeout", &S::reconnect_timeout, 0, 1e6,
              "Seconds to wait for a producer after one disconnects without ending its stream; 0: unlimited"),
       text("key-file", &S::key_file,
            "A file with the shared key that producers must send; unset: the key in SONO_LINK_KEY, if any")});
});

}  // namespace
}  // namespace sono
