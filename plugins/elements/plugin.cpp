#include "plugins/elements/plugin.hpp"

#include <algorithm>
#include <vector>

namespace sono {
namespace {

std::vector<bool (*)(GstPlugin*)>& get_registrations() {
  static std::vector<bool (*)(GstPlugin*)> registrations;
  return registrations;
}

// Does not initialise a GPU, so that the registry scan is fast and works on any machine.
gboolean init_plugin(GstPlugin* plugin) {
  return std::ranges::all_of(get_registrations(), [&](auto registration) { return registration(plugin); });
}

}  // namespace

bool add_element(bool (*registration)(GstPlugin*)) noexcept {
  get_registrations().push_back(registration);
  return true;
}

}  // namespace sono

GST_PLUGIN_DEFINE(GST_VERSION_MAJOR, GST_VERSION_MINOR, sono, "Ultrafast and 4D ultrasound",
                  sono::init_plugin, PACKAGE_VERSION, "MIT/X11", PACKAGE, PACKAGE)
