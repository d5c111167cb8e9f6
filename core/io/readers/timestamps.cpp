#include "core/io/readers/timestamps.hpp"

#include <algorithm>
#include <charconv>
#include <format>
#include <map>
#include <ranges>
#include <span>

#include "core/base/text.hpp"
#include "core/io/arrays/npy.hpp"
#include "core/io/readers/readers.hpp"

namespace sono {
namespace {

constexpr int64_t kMaxTimeCount = 1 << 24;
constexpr double kMaxSeconds = 9e9;  // nanoseconds since 1970 must fit in int64_t

constexpr std::string_view kTimeKeywords[] = {"onset", "start", "time"};  // in order of preference
constexpr std::string_view kOtherKeywords[] = {"block", "frame", "index", "number", "trial", "duration"};

struct Row {
  size_t line_number;
  StringList cells;
};

std::string_view trim_text(std::string_view text) {
  constexpr std::string_view kPadding = " \t\r";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kPadding)));
  return text.substr(0, text.find_last_not_of(kPadding) + 1);
}

// Accepts a decimal comma, which can only occur in a cell that was quoted or not split at commas.
std::optional<double> parse_number(std::string cell) {
  std::ranges::replace(cell, ',', '.');
  const char* const end = cell.data() + cell.size();
  double value = 0;
  const auto result = std::from_chars(cell.data() + cell.starts_with('+'), end, value);
  return result.ec == std::errc{} && result.ptr == end ? std::optional(value) : std::nullopt;
}

bool is_number(const std::string& cell) { return parse_number(cell).has_value(); }

StringList split_line(std::string_view line, char delimiter) {
  StringList cells(1);
  bool is_quoted = false;
  for (const char character : line) {
    if (character == '"') {
      is_quoted = !is_quoted;
    } else if (character != delimiter || is_quoted) {
      cells.back() += character;
    } else if (delimiter != ' ' || !cells.back().empty()) {
      cells.emplace_back();
    }
  }
  for (std::string& cell : cells) cell = std::string(trim_text(cell));
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

// Skips comments and empty rows. The delimiter is detected in the last line, since headings may contain any.
std::vector<Row> split_rows(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  if (text.contains('\0')) fail(Fault::format, "not UTF-8 text or an .npy file; save it as UTF-8 CSV");
  std::vector<std::pair<size_t, std::string_view>> lines;
  const char line_separator = text.contains('\n') ? '\n' : '\r';
  for (const auto& [index, range] : text | std::views::split(line_separator) | std::views::enumerate) {
    const std::string_view line(range);
    const std::string_view content = trim_text(line);
    if (!content.empty() && content[0] != '#' && content[0] != '%') lines.emplace_back(index + 1, line);
  }
  if (lines.empty()) return {};
  const auto find_delimiter = [&] {
    for (const char candidate : {';', '\t', ','})
      if (trim_text(lines.back().second).contains(candidate)) return candidate;
    return split_line(lines.back().second, ' ').size() > 1 ? ' ' : '\n';
  };
  const char delimiter = find_delimiter();
  std::vector<Row> rows;
  for (const auto& [line_number, line] : lines)
    if (StringList cells = split_line(line, delimiter); !cells.empty())
      rows.push_back({line_number, std::move(cells)});
  return rows;
}

// Splits "Onset (ms)" or "onsetMs" into "onset" and "ms".
StringList split_heading(std::string heading) {
  const auto get_code = [&](size_t i) { return static_cast<unsigned char>(heading[i]); };
  for (size_t i = 3; i < heading.size(); ++i)
    if (std::islower(get_code(i - 1)) && std::isupper(get_code(i))) heading.insert(i, " ");
  for (char& character : heading) {
    const auto code = static_cast<unsigned char>(character);
    character = code >= 0x80 ? character : static_cast<char>(std::isalpha(code) ? std::tolower(code) : ' ');
  }
  return split_line(heading, ' ');
}

double get_unit_seconds(const std::string& heading) {
  static const std::map<std::string, double> kUnits{
      {"ms", 1e-3},          {"msec", 1e-3}, {"milliseconds", 1e-3}, {"us", 1e-6},
      {"µs", 1e-6},          {"usec", 1e-6}, {"microseconds", 1e-6}, {"ns", 1e-9},
      {"nanoseconds", 1e-9}, {"min", 60},    {"minutes", 60}};
  for (const std::string& word : split_heading(heading))
    if (const auto unit = kUnits.find(word); unit != kUnits.end()) return unit->second;
  return 1;
}

bool has_keyword(const std::string& heading, std::span<const std::string_view> keywords) {
  return std::ranges::any_of(split_heading(heading), [&](const std::string& word) {
    return std::ranges::any_of(keywords, [&](std::string_view keyword) { return word.contains(keyword); });
  });
}

// Returns the last of `rows`, which precede the data. If it has only units, it is merged with the row above.
Row find_header(std::span<const Row> rows) {
  if (rows.empty()) return {0, {""}};
  const auto has_time_heading = [](const Row& row) {
    return std::ranges::any_of(row.cells, [](const auto& cell) { return has_keyword(cell, kTimeKeywords); });
  };
  if (rows.size() == 1 || has_time_heading(rows.back())) return rows.back();
  Row header = rows[rows.size() - 2];
  if (!has_time_heading(header) || header.cells.size() < rows.back().cells.size()) return rows.back();
  for (size_t column = 0; const std::string& unit : rows.back().cells) header.cells[column++] += " " + unit;
  return header;
}

size_t find_time_column(const Row& header) {
  if (header.cells.size() == 1 && !has_keyword(header.cells[0], kOtherKeywords)) return 0;
  for (const std::string_view& keyword : kTimeKeywords) {
    std::vector<size_t> matches;
    for (size_t column = 0; column < header.cells.size(); ++column)
      if (has_keyword(header.cells[column], {&keyword, 1})) matches.push_back(column);
    if (matches.size() == 1) return matches[0];
    if (matches.size() > 1) break;
  }
  fail(Fault::format, "line ", header.line_number, " does not identify one column of times among ",
       format_list(header.cells), "; name that column \"onset\"");
}

std::vector<double> read_text_timestamps(const std::string& location) {
  std::vector<Row> rows = split_rows(read_text_file(location, "timestamps"));
  const auto first_data_row =
      std::ranges::find_if(rows, [](const Row& row) { return std::ranges::any_of(row.cells, is_number); });
  // A malformed first value must not be accepted as a heading.
  for (const Row& row : std::ranges::subrange(rows.begin(), first_data_row))
    if (row.cells.size() == 1 && row.cells[0].find_first_of("0123456789") <= 1 &&
        std::ranges::count_if(row.cells[0], [](unsigned char code) { return std::isalpha(code); }) <= 2)
      fail(Fault::format, "line ", row.line_number, " has \"", row.cells[0],
           "\"; expected a number of seconds");
  if (first_data_row == rows.end()) return {};
  const Row header = find_header({rows.begin(), first_data_row});
  rows.erase(rows.begin(), first_data_row);
  if (header.line_number == 0 && rows.size() == 1) {
    const Row row = rows[0];
    rows.clear();
    for (const std::string& cell : row.cells) rows.push_back({row.line_number, {cell}});
  }
  const size_t column = find_time_column(header);
  const double unit_seconds = get_unit_seconds(header.cells[column]);
  std::vector<double> times;
  for (const Row& row : rows) {
    if (row.cells.size() > header.cells.size())
      fail(Fault::format, "line ", row.line_number, " has ", row.cells.size(),
           " columns; use a decimal point, and one column or a header with an \"onset\" column");
    const std::string cell = column < row.cells.size() ? row.cells[column] : "";
    const auto value = parse_number(cell);
    if (!value)
      fail(Fault::format, "line ", row.line_number, " has \"", cell, "\"; expected a number of seconds");
    times.push_back(*value * unit_seconds);
  }
  return times;
}

template <class Value>
std::vector<double> read_values(const StoredArray& array, int64_t value_count) {
  std::vector<Value> values(value_count);
  array.real->read(make_full_box(array.get_shape()), values.data());
  return {values.begin(), values.end()};
}

// StoredArray::read converts to float32, which cannot hold Unix times.
std::vector<double> read_npy_timestamps(const std::string& location) {
  const StoredArray array = open_npy_array(location);
  const int64_t value_count = array.get_shape().empty() ? 0 : std::ranges::max(array.get_shape());
  const auto axis_count = std::ranges::count_if(array.get_shape(), [](int64_t size) { return size != 1; });
  if (array.is_complex() || axis_count > 1 || value_count > kMaxTimeCount)
    fail(Fault::format, "its array is ", format_shape(array.get_shape()), "; save a real vector of at most ",
         kMaxTimeCount, " times");
  if (value_count == 0 || std::ranges::contains(array.get_shape(), 0)) return {};
  constexpr std::array kReaders{read_values<int8_t>,   read_values<uint8_t>,  read_values<int16_t>,
                                read_values<uint16_t>, read_values<int32_t>,  read_values<uint32_t>,
                                read_values<int64_t>,  read_values<uint64_t>, read_values<float>,
                                read_values<double>};  // in the order of Scalar
  return kReaders.at(static_cast<size_t>(array.real->scalar))(array, value_count);
}

}  // namespace

std::vector<double> read_timestamps(const std::string& location) try {
  const bool is_npy = read_head(location).starts_with("\x93NUMPY");
  std::vector<double> times = is_npy ? read_npy_timestamps(location) : read_text_timestamps(location);
  if (times.empty()) fail(Fault::format, "it has no numbers; provide the onset of each block in seconds");
  for (size_t i = 0; i < times.size(); ++i) {
    if (!(times[i] >= 0 && times[i] < kMaxSeconds))
      fail(Fault::format, "time ", i + 1, " is ", times[i], "; expected seconds from 0 to ", kMaxSeconds);
    if (i > 0 && times[i] <= times[i - 1])
      fail(Fault::format, std::format("time {} is {:.15g}, but time {} is {:.15g}; times must increase",
                                      i + 1, times[i], i, times[i - 1]));
  }
  return times;
} catch (const Error& error) {
  fail(error.get_fault(), "timestamps=", location, ": ", error.what());
}

}  // namespace sono
