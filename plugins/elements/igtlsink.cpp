#include "core/link/igtl_server.hpp"
#include "plugins/base/sink.hpp"
#include "plugins/elements/plugin.hpp"

namespace sono {
namespace {

const bool is_registered = add_element([](GstPlugin* plugin) {
  using S = link::IgtlServer::Settings;
  return register_sink<link::IgtlServer>(
      plugin,
      {"sonoigtlsink", "OpenIGTLink server", "Serves images and volumes to 3D Slicer", get_map_kinds(), {}},
      {text("host", &S::host, "The address to listen on; 0.0.0.0 accepts clients from any host"),
       number("port", &S::port, 0, 65535, "The TCP port to listen on"),
       text("device-name", &S::device_name, "The OpenIGTLink device name, which labels the image")});
});

}  // namespace
}  // namespace sono
