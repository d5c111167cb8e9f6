#include "core/link/key.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/base/error.hpp"
#include "core/base/text.hpp"
#include "core/link/wire.h"

namespace sono::link {
namespace {

std::string_view trim_key(std::string_view key) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  constexpr std::string_view kWhiteSpace = " \t\r\n";
  if (key.starts_with(kByteOrderMark)) key.remove_prefix(kByteOrderMark.size());
  key.remove_prefix(std::min(key.find_first_not_of(kWhiteSpace), key.size()));
  return key.substr(0, key.find_last_not_of(kWhiteSpace) + 1);
}

std::array<char, SONO_MAX_TEXT_BYTES> pad_key(std::string_view key) {
  std::array<char, SONO_MAX_TEXT_BYTES> padded_key{};
  key.copy(padded_key.data(), padded_key.size());
  return padded_key;
}

}  // namespace

std::string load_key(const std::string& key_file) {
  const char* variable = std::getenv(SONO_KEY_VARIABLE);
  if (key_file.empty() && !variable) return {};
  const std::string text = key_file.empty() ? variable : read_text_file(key_file, "key-file");
  const std::string origin = key_file.empty() ? SONO_KEY_VARIABLE : "key-file=" + key_file;
  const std::string_view key = trim_key(text);
  if (key.empty()) fail(Fault::settings, origin, " is empty; put a key in it, or unset it");
  const auto is_printable = [](char character) { return character >= ' ' && character <= '~'; };
  if (key.size() > SONO_MAX_TEXT_BYTES || !std::ranges::all_of(key, is_printable))
    fail(Fault::settings, origin, " must contain one line of at most ", int{SONO_MAX_TEXT_BYTES},
         " printable ASCII characters; save a file as UTF-8, not UTF-16");
  return std::string(key);
}

bool matches_key(std::string_view received_key, std::string_view required_key) {
  received_key = trim_key(received_key);
  const auto padded_received = pad_key(received_key);
  const auto padded_required = pad_key(required_key);
  volatile size_t difference = received_key.size() ^ required_key.size();  // volatile prevents an early exit
  for (size_t index = 0; index < padded_required.size(); ++index)
    difference = difference | static_cast<unsigned char>(padded_received[index] ^ padded_required[index]);
  return difference == 0;
}

}  // namespace sono::link
