// Each element's source file adds its registration function to the plugin:
//   const bool is_registered = add_element([](GstPlugin* plugin) { return register_filter<...>(...); });
#pragma once

#include <gst/gst.h>

namespace sono {

bool add_element(bool (*registration)(GstPlugin*)) noexcept;

}  // namespace sono
