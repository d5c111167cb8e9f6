#include "core/stages/bmode/bmode.hpp"

#include "core/model/continuity.hpp"

namespace sono {

Bmode::Bmode(Device& device, const Stream& input, const Settings& settings)
    : passes_(device),
      is_per_frame_(settings.per == ImageUnit::frame),
      nominal_frame_count_(get_nominal_frame_count(input)),
      frame_count_(input.size("frame")) {
  output_ = make_map_stream(input, Kind::envelope);
  if (!is_per_frame_) return;
  const Acquisition& acquisition = input.acquisition;
  output_.rate = acquisition.frame_rate > 0 && acquisition.ensemble_period == 0
                     ? acquisition.frame_rate
                     : input.rate * static_cast<double>(nominal_frame_count_);
  output_.nominal_frame_count = 0;
}

// With per=frame, a partial ensemble changes only frame_count_, so the stage need not be rebuilt.
bool Bmode::reconfigure(const Stream& input, const Settings& settings) {
  if (settings.per != ImageUnit::frame) return false;
  Stream candidate = make_map_stream(input, Kind::envelope);
  candidate.rate = output_.rate;
  candidate.nominal_frame_count = 0;
  if (!is_per_frame_ || candidate != output_ || get_nominal_frame_count(input) != nominal_frame_count_)
    return false;
  frame_count_ = input.size("frame");
  return true;
}

void Bmode::process(Queue& queue, StageInputs inputs, StageContext& context) {
  const auto& [input, timing] = inputs[0];
  const double frame_period = get_frame_period(output_.acquisition, timing, frame_count_);
  for (int64_t image = 0; image < (is_per_frame_ ? frame_count_ : 1); ++image) {
    BufferTiming image_timing = timing;
    if (is_per_frame_) {
      image_timing = slice_timing(timing, frame_period, image, 1);
      image_timing.sequence = timing.sequence < 0 ? -1 : timing.sequence * nominal_frame_count_ + image;
      image_timing.is_discontinuous = timing.is_discontinuous && image == 0;
    }
    context.emit(image_timing, [&](void* output) {
      passes_(queue, Envelope{output_.values(), static_cast<const Complex*>(input) + image, frame_count_,
                              is_per_frame_ ? 1 : frame_count_, static_cast<float*>(output)});
    });
  }
}

}  // namespace sono
