#include "core/io/readers/channel_check.hpp"

#include <format>

#include "core/io/readers/readers.hpp"

namespace sono {
namespace {

template <class Value>
bool has_nonzero_sample(const Stream& frame, const void* data, int64_t first_index) {
  const int64_t part_count = is_complex(frame.type) ? 2 : 1;
  const int64_t sample_count = frame.size("sample");
  const int64_t stride = frame.get_stride("sample") * part_count;
  const Value* values = static_cast<const Value*>(data) + first_index * part_count;
  for (int64_t sample = 0; sample < sample_count; ++sample)
    for (int64_t part = 0; part < part_count; ++part)
      if (values[sample * stride + part] != 0) return true;
  return false;
}

}  // namespace

void check_channel_map(Recording& recording, int64_t frame) {
  const Stream& stream = recording.info.frame;
  const Acquisition& acquisition = stream.acquisition;
  if (stream.kind != Kind::channel || !recording.info.has_samples || acquisition.layout) return;
  if (acquisition.channel_map.empty() && acquisition.transmits.at(0).channel_map.empty()) return;
  const auto data = std::make_unique_for_overwrite<char[]>(stream.bytes());
  recording.read(frame, 1, data.get());

  const bool is_int16 = stream.type == DataType::int16 || stream.type == DataType::complex_int16;
  const auto has_signal = is_int16 ? has_nonzero_sample<int16_t> : has_nonzero_sample<float>;
  StringList zero_channels, unmapped_channels;
  bool has_any_signal = false;
  for (int64_t channel = 0; channel < stream.size("channel"); ++channel) {
    bool is_mapped = false;
    bool is_nonzero = false;
    for (int64_t transmit = 0; transmit < std::ssize(acquisition.transmits); ++transmit) {
      is_mapped |= acquisition.get_element_index(transmit, channel) >= 0;
      const int64_t offset =
          transmit * stream.get_stride("transmit") + channel * stream.get_stride("channel");
      is_nonzero = is_nonzero || has_signal(stream, data.get(), offset);
    }
    has_any_signal |= is_nonzero;
    if (is_mapped != is_nonzero) (is_mapped ? zero_channels : unmapped_channels).push_back(concat(channel));
  }
  if (!has_any_signal || zero_channels.empty()) return;
  std::string message =
      std::format("{} channels that it assigns to elements are all zero ({}; counted from 0)",
                  zero_channels.size(), format_list(zero_channels));
  if (!unmapped_channels.empty())
    message += std::format(", and {} that it omits have signal ({})", unmapped_channels.size(),
                           format_list(unmapped_channels));
  recording.info.warnings.push_back(
      "the channel map disagrees with the samples: " + message +
      "; check the settings file, or set \"channel_map\" in the acquisition file");
}

}  // namespace sono
