// The link's shared authentication key. These functions never include a key in an error message.
#pragma once

#include <string>
#include <string_view>

namespace sono::link {

// Returns the key from `key_file` or, if `key_file` is empty, from SONO_LINK_KEY. Returns "" if neither is
// set. Throws if the key is empty or malformed.
std::string load_key(const std::string& key_file);

// Constant-time with respect to `required_key`. Ignores a byte order mark and white space around
// `received_key`.
bool matches_key(std::string_view received_key, std::string_view required_key);

}  // namespace sono::link
