#include "core/stages/reorder/reorder.hpp"

#include <algorithm>
#include <bit>

namespace sono {
namespace {

// Returns the smallest of `widths` that needs no more blocks for `frame_count` than the largest does.
template <size_t N>
int choose_block_width(int frame_count, const int (&widths)[N]) {
  return *std::ranges::lower_bound(widths, ceil_div(frame_count, ceil_div(frame_count, widths[N - 1])));
}

ReorderedLayout choose_layout(const Device& device, int frame_count, Precision precision) {
  const bool use_tensor_cores = device.has_tensor_cores() && frame_count > kMaxDirectFrameCount;
  if (precision == Precision::fp16 || (use_tensor_cores && precision == Precision::automatic))
    return {.storage = Storage::fp16,
            .frames_per_block = choose_block_width(frame_count, kTensorWidths),
            .has_remainder = precision == Precision::automatic};
  if (use_tensor_cores) return {Storage::fp16_pair, choose_block_width(2 * frame_count, kPairWidths) / 2};
  return {Storage::fp32, std::min(static_cast<int>(std::bit_ceil<unsigned>(frame_count)), 32)};
}

}  // namespace

Reorder::Reorder(Device& device, const Stream& input, const Settings& settings) {
  if (!is_complex(input.type)) {
    demod_ = std::make_unique<Demod>(device, input, Demod::Settings{});
    iq_ = device.allocate(demod_->output().bytes());
  }
  const Stream& iq = demod_ ? demod_->output() : input;
  ReorderJob job{.input = make_channel_view(iq),
                 .conjugate = iq.acquisition.iq_sign < 0,
                 .max_magnitude = demod_ ? demod_->get_max_magnitude() : 0};

  output_ = iq;
  output_.kind = Kind::reordered;
  output_.type = DataType::complex64;
  output_.axes =
      make_channel_stream(iq.acquisition, iq.type, job.input.frame_count, job.input.sample_count).axes;
  output_.acquisition.iq_sign = 1;
  output_.acquisition.layout.reset();
  output_.packing = format_packing(choose_layout(device, job.input.frame_count, settings.precision));
  job.layout = get_reordered_layout(output_);
  plan_ = device.make_plan(job);
}

void Reorder::run(Queue& queue, const void* input, void* output) {
  if (demod_) demod_->run(queue, input, iq_.data());
  plan_->run(queue, {demod_ ? iq_.data() : input, output});
}

}  // namespace sono
