#include "plugins/player/uri.hpp"

#include <algorithm>

#include "core/base/error.hpp"
#include "plugins/base/glib.hpp"

namespace sono {
namespace {

constexpr std::string_view kScheme = "sono://";

// Rejects escaped control characters, which are most likely the unescaped %03d of a file series.
std::string unescape(std::string_view text) {
  const GstPtr<gchar> decoded_text(g_uri_unescape_segment(text.data(), text.data() + text.size(), nullptr));
  std::string result = decoded_text ? decoded_text.get() : "";
  if (!decoded_text || std::ranges::any_of(result, [](char c) { return g_ascii_iscntrl(c); }))
    fail(Fault::settings, "\"", text, "\" in the URI has an invalid escape sequence; write % as %25");
  return result;
}

}  // namespace

Uri::Uri(std::string_view text) {
  if (g_ascii_strcasecmp(std::string(text.substr(0, kScheme.size())).c_str(), "sono://") != 0)
    fail(Fault::settings, "uri=", text, " does not start with ", kScheme,
         "; write it as in sono:///data/scan.mat?mode=power");
  text.remove_prefix(kScheme.size());
  size_t end_index = text.find('?');
  path = unescape(text.substr(0, end_index));
  if (path.empty()) fail(Fault::not_found, "the URI has no path; write it as in sono:///data/scan.mat");
  while (end_index != std::string_view::npos) {
    text.remove_prefix(end_index + 1);
    end_index = text.find('&');
    const std::string_view parameter = text.substr(0, end_index);
    if (parameter.empty()) continue;
    const size_t equals_index = parameter.find('=');
    if (equals_index == std::string_view::npos)
      fail(Fault::settings, "the URI's parameter \"", parameter,
           "\" has no value; write NAME=VALUE, or %3F for a ? in a file's name");
    parameters.push_back(
        {unescape(parameter.substr(0, equals_index)), unescape(parameter.substr(equals_index + 1))});
  }
}

std::string Uri::take_parameter(std::string_view name, std::string default_value) {
  std::string value = std::move(default_value);
  for (const Parameter& parameter : parameters)
    if (parameter.name == name) value = parameter.value;
  std::erase_if(parameters, [&](const Parameter& parameter) { return parameter.name == name; });
  return value;
}

}  // namespace sono
