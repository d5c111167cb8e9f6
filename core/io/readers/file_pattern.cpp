#include "core/io/readers/file_pattern.hpp"

#include <glob.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <optional>

namespace sono {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDigits = "0123456789";

// A path pattern with one integer field, zero-padded to `width` digits.
struct NumberedPattern {
  std::string prefix, suffix;
  size_t width = 0;
  bool has_varying_suffix = false;  // such as a time of day after the counter

  std::string format_path(int64_t number) const {
    const std::string digits = std::to_string(number);
    return prefix + std::string(width - std::min(width, digits.size()), '0') + digits +
           (has_varying_suffix ? "*" : suffix);
  }

  std::optional<int64_t> parse_number(const std::string& path) const {
    if (!path.starts_with(prefix)) return std::nullopt;
    uint32_t number = 0;
    std::from_chars(path.data() + prefix.size(), path.data() + path.size(), number);
    std::string expected_path = format_path(number);
    if (has_varying_suffix) expected_path.pop_back();  // the "*"
    const bool is_match = has_varying_suffix ? path.starts_with(expected_path) : path == expected_path;
    return is_match ? std::optional(number) : std::nullopt;
  }
};

std::optional<NumberedPattern> parse_printf_pattern(const std::string& location) {
  const size_t name_start = location.rfind('/') + 1;
  for (size_t position = location.find('%', name_start); position != std::string::npos;
       position = location.find('%', position + 1)) {
    const size_t end = location.find_first_not_of(kDigits, position + 1);
    if (end == std::string::npos || location[end] != 'd' || end - position > 3) continue;
    NumberedPattern pattern{location.substr(0, position), location.substr(end + 1)};
    std::from_chars(&location[position + 1], &location[end], pattern.width);
    return pattern;
  }
  return std::nullopt;
}

std::string escape_wildcards(const std::string& text) {
  std::string escaped_text;
  for (const char character : text) {
    if (std::string_view("*?[\\").contains(character)) escaped_text += '\\';
    escaped_text += character;
  }
  return escaped_text;
}

// Returns a sort key with zero-padded numbers, so that IQ_2 precedes IQ_10.
std::string make_natural_key(const std::string& path) {
  constexpr size_t kPaddedDigits = 32;
  std::string key;
  for (size_t position = 0; position < path.size();) {
    const size_t digit_count = std::min(path.size(), path.find_first_not_of(kDigits, position)) - position;
    if (digit_count > 0) key.append(kPaddedDigits - std::min(kPaddedDigits, digit_count), '0');
    key.append(path, position, std::max<size_t>(digit_count, 1));
    position += std::max<size_t>(digit_count, 1);
  }
  return key;
}

std::vector<std::string> expand_wildcards(const std::string& pattern) {
  glob_t matches{};
  std::vector<std::string> paths;
  if (glob(pattern.c_str(), 0, nullptr, &matches) == 0)
    paths.assign(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  globfree(&matches);
  std::ranges::stable_sort(paths, {}, make_natural_key);
  return paths;
}

// Detects `paths` that differ only in a counter, whose gaps then indicate missing files. Numbers that start
// above kMaxFirstNumber, or mostly advance by more than 1, are clock times or frame indices.
std::optional<NumberedPattern> infer_counter(const std::vector<std::string>& paths) {
  constexpr int64_t kMaxFirstNumber = 9999;
  if (paths.size() < 2) return std::nullopt;
  const std::string& first_path = paths.front();
  const size_t mismatch_index = std::ranges::mismatch(first_path, paths.back()).in1 - first_path.begin();
  const size_t begin = mismatch_index == 0 ? 0 : first_path.find_last_not_of(kDigits, mismatch_index - 1) + 1;
  const size_t end = std::min(first_path.size(), first_path.find_first_not_of(kDigits, begin));
  NumberedPattern pattern{first_path.substr(0, begin), first_path.substr(end), end - begin};
  pattern.has_varying_suffix = !paths.back().ends_with(pattern.suffix);
  int64_t unit_step_count = 0;
  for (std::optional<int64_t> previous_number; const std::string& path : paths) {
    const auto number = pattern.parse_number(path);
    if (!number || (!previous_number && *number > kMaxFirstNumber)) return std::nullopt;
    if (previous_number && *number <= *previous_number) return std::nullopt;
    unit_step_count += previous_number && *number == *previous_number + 1;
    previous_number = number;
  }
  if (2 * unit_step_count < std::ssize(paths) - 1) return std::nullopt;
  return pattern;
}

}  // namespace

bool is_file_pattern(const std::string& location) {
  return parse_printf_pattern(location) || location.find_first_of("*?[") != std::string::npos;
}

SeriesListing list_series_files(const std::string& pattern, const std::string& excluded_path) {
  std::error_code error;
  std::vector<std::string> paths;
  std::optional<NumberedPattern> counter = parse_printf_pattern(pattern);
  if (counter) {
    const std::string prefix = escape_wildcards(counter->prefix), suffix = escape_wildcards(counter->suffix);
    paths = expand_wildcards(prefix + "[0-9]*" + suffix);
    std::erase_if(paths, [&](const std::string& path) { return !counter->parse_number(path); });
  } else {
    // Wildcard characters in the path of an existing directory are literal.
    const std::string directory = pattern.substr(0, pattern.rfind('/') + 1);
    const std::string prefix = fs::is_directory(directory, error) ? escape_wildcards(directory) : directory;
    paths = expand_wildcards(prefix + pattern.substr(directory.size()));
    std::erase_if(paths, [&](const std::string& path) {
      return path.ends_with(".json") || fs::is_directory(path, error) ||
             fs::equivalent(path, excluded_path, error);
    });
    counter = infer_counter(paths);
  }

  SeriesListing listing;
  const int64_t first_number = counter && !paths.empty() ? *counter->parse_number(paths[0]) : 0;
  const auto format_name = [&](int64_t index) {
    return fs::path(counter->format_path(first_number + index)).filename().string();
  };
  for (int64_t expected_index = 0; std::string& path : paths) {
    const int64_t index = counter ? *counter->parse_number(path) - first_number : expected_index;
    if (index > expected_index)
      listing.missing_names.push_back(format_name(expected_index) +
                                      (index > expected_index + 1 ? " to " + format_name(index - 1) : ""));
    listing.files.push_back({std::move(path), index});
    expected_index = index + 1;
  }
  return listing;
}

}  // namespace sono
