#include "core/stages/common/channel_view.hpp"

#include "core/model/raw_records.hpp"

namespace sono {
namespace {

ChannelView make_raw_view(const Stream& stream, const RawLayout& layout) {
  ChannelView view{.type = stream.type,
                   .frame_count = static_cast<int>(layout.frame_count),
                   .transmit_count = static_cast<int>(stream.acquisition.transmits.size()),
                   .channel_count = static_cast<int>(stream.acquisition.get_channel_count()),
                   .sample_count = static_cast<int>(layout.sample_count),
                   .frame_stride = layout.frame_stride,
                   .sample_stride = layout.sample_stride};
  for (const RawRecord& record : compute_raw_records(stream)) {
    view.record_offsets.push_back(record.offset);
    view.blanked_counts.push_back(static_cast<int>(record.blanked_count));
  }
  return view;
}

}  // namespace

ChannelView make_channel_view(const Stream& stream) {
  if (stream.acquisition.layout) return make_raw_view(stream, *stream.acquisition.layout);
  ChannelView view{.type = stream.type,
                   .frame_count = static_cast<int>(stream.size("frame")),
                   .transmit_count = static_cast<int>(stream.size("transmit")),
                   .channel_count = static_cast<int>(stream.size("channel")),
                   .sample_count = static_cast<int>(stream.size("sample")),
                   .frame_stride = stream.get_stride("frame"),
                   .sample_stride = stream.get_stride("sample")};
  const int64_t transmit_stride = stream.get_stride("transmit");
  const int64_t channel_stride = stream.get_stride("channel");
  for (int transmit = 0; transmit < view.transmit_count; ++transmit)
    for (int channel = 0; channel < view.channel_count; ++channel)
      view.record_offsets.push_back(transmit * transmit_stride + channel * channel_stride);
  return view;
}

}  // namespace sono
