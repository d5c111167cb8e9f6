#include <algorithm>

#include "cuda/stages/das/gather.cuh"

namespace sono::cuda {

GatherPlan::GatherPlan(Gpu& gpu, const DasJob& job, GatherKernel kernel, int tile_size, unsigned thread_count,
                       int frames_per_pass)
    : geometry_(gpu, job, choose_tiling(job, tile_size)),
      kernel_(kernel),
      shape_{
          blocks_for(geometry_.get_view().tile_count * ceil_div(job.layout.frame_count, frames_per_pass), 1),
          thread_count, 0, true} {
  const int channel_count = job.layout.channel_count;
  std::vector<RxChannel> channels;
  std::vector<int2> lists;
  for (auto map = job.elements.begin(); map != job.elements.end(); map += channel_count) {
    if (!lists.empty() && std::equal(map, map + channel_count, map - channel_count)) {
      lists.push_back(lists.back());
      continue;
    }
    const int list_offset = blocks_for(std::ssize(channels), 1);
    for (int channel = 0; channel < channel_count; ++channel) {
      if (map[channel] < 0) continue;
      const Receiver& receiver = job.receivers[map[channel]];
      channels.push_back(
          {receiver.position, channel * job.layout.get_padded_length(), receiver.normal, receiver.line});
    }
    channels.resize(round_up<size_t>(channels.size(), RxTable::kAlignment),
                    {{0, 0, 1e12F}, 0, {0, 0, 1}, {}});
    lists.push_back({list_offset, static_cast<int>(channels.size() - list_offset)});
  }
  channels_ = gpu.upload_table(channels);
  lists_ = gpu.upload_table(lists);
}

void GatherPlan::run(Queue& queue, const TransformArgs& args) {
  const ReorderedLayout& layout = geometry_.get_view().layout;
  for (int plane = 0; plane < layout.get_plane_count(); ++plane)
    launch(queue, kernel_, shape_, geometry_.get_view(),
           RxTable{channels_.data<RxChannel>(), lists_.data<int2>()},
           static_cast<const char*>(args.input) + layout.get_plane_offset(plane),
           static_cast<float2*>(args.output), plane > 0);
}

}  // namespace sono::cuda
