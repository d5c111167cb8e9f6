// libFuzzer target for the structs of a Verasonics workspace. Any input may be rejected with a sono::Error.
//
// The first byte selects the sequence. Each line then sets one field: "STRUCT ENTRY FIELD VALUE...", where a
// STRUCT such as Trans.HVMux is nested, and a VALUE that is not a number is text.
#include <algorithm>
#include <charconv>
#include <iostream>
#include <map>
#include <ranges>

#include "core/io/readers/burst_table.hpp"
#include "core/io/readers/verasonics_buffer.hpp"

namespace sono {
namespace {

constexpr int64_t kMaxEntryCount = 64;
const Shape kBufferShape{4, 4, 512};

void check_invariant(bool condition, const char* invariant) {
  if (condition) return;
  std::cerr << "violated invariant: " << invariant << '\n';
  std::abort();
}

struct MemoryValue final : MatValue {
  int64_t get_count() const override { return entry_count > 0 ? entry_count : std::ssize(values); }
  int64_t get_row_count() const override { return std::min<int64_t>(row_count, get_count()); }
  std::vector<double> get_numbers() const override { return values; }
  std::vector<std::string> get_field_names() const override {
    return {std::from_range, std::views::keys(fields)};
  }
  std::shared_ptr<const MatValue> get_field(const std::string& name, int64_t entry) const override {
    const auto& entries = fields.at(name);
    return entries.contains(entry) ? entries.at(entry) : nullptr;
  }

  std::shared_ptr<MemoryValue> add_field(const std::string& name, int64_t entry) {
    entry_count = std::max(entry_count, entry + 1);
    std::shared_ptr<MemoryValue>& value = fields[name][entry];
    if (!value) value = std::make_shared<MemoryValue>();
    return value;
  }

  std::vector<double> values;
  int64_t row_count = 1;
  int64_t entry_count = 0;
  std::map<std::string, std::map<int64_t, std::shared_ptr<MemoryValue>>> fields;
};

class MemoryWorkspace final : public MatFile {
 public:
  explicit MemoryWorkspace(std::string_view text) {
    for (const auto line : std::views::split(text, '\n'))
      add_line(std::views::split(line, ' ') | std::ranges::to<std::vector<std::string>>());
    for (const std::string& name : root_.get_field_names())
      variables_.push_back({name, MatVariable::structure});
  }

  StoredArray open_variable(const MatVariable& /*variable*/, int64_t /*cell*/) override { return {}; }

 private:
  std::shared_ptr<const MatValue> read(const MatVariable& variable) override {
    return root_.get_field(variable.name, 0);
  }

  void add_line(const std::vector<std::string>& tokens) {
    if (tokens.size() < 3 || tokens[0].empty()) return;
    MemoryValue* parent = &root_;
    for (const auto name : std::views::split(tokens[0], '.') | std::views::take(3))
      parent = parent->add_field({name.begin(), name.end()}, 0).get();
    uint32_t entry = 0;
    std::from_chars(tokens[1].data(), tokens[1].data() + tokens[1].size(), entry);
    MemoryValue& value = *parent->add_field(tokens[2], (entry - 1) % kMaxEntryCount);
    value = {};
    if (tokens[2] == "ElementPos") value.row_count = kBufferShape[1];
    for (const std::string& token : std::views::drop(tokens, 3)) {
      double number = 0;
      if (std::from_chars(token.data(), token.data() + token.size(), number).ec == std::errc{}) {
        value.values.push_back(number);
      } else {
        value.values.append_range(token);
      }
    }
  }

  MemoryValue root_;
};

class ConstantByteSource final : public ByteSource {
 public:
  int64_t size() const override { return kBufferShape[0] * kBufferShape[1] * kBufferShape[2] * 2; }
  void read(int64_t offset, int64_t byte_count, void* output) override {
    check_invariant(offset >= 0 && offset + byte_count <= size(), "reads lie within the buffer");
    std::fill_n(static_cast<char*>(output), byte_count, 1);
  }
};

void read_workspace(int option_bits, std::string_view text) {
  MemoryWorkspace workspace(text);
  const auto receive_struct = workspace.find_struct("Receive");
  if (!receive_struct) return;
  const auto store = make_flat_store(std::make_shared<ConstantByteSource>(),
                                     {.scalar = Scalar::int16, .shape = kBufferShape});
  const auto recording = verasonics::open_buffer(
      {.array{"RcvData", Scalar::int16, store}, .newest_frame = 1.0 * (option_bits >> 2 & 3)}, workspace,
      *receive_struct, RecordingOverrides({.sequence = option_bits & 3}));
  const Recording::RecordingInfo& info = recording->info;
  std::vector<char> frame(info.frame.bytes());
  recording->read(0, 1, frame.data());
  recording->read(info.frame_count - 1, 1, frame.data());
  const BurstTable bursts(info, 0, "");
  if (!bursts.has_times()) return;
  for (int64_t index = 0; index < info.frame_count; ++index)
    check_invariant(bursts.get_frame_time(index + 1) >= bursts.get_frame_time(index),
                    "frame times do not decrease");
}

}  // namespace
}  // namespace sono

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  if (size > 0) sono::read_workspace(data[0], {reinterpret_cast<const char*>(data) + 1, size - 1});
  return 0;
} catch (const sono::Error&) {
  return 0;
}
