#include "core/stages/das/das.hpp"

#include <ranges>

#include "core/base/error.hpp"
#include "core/base/text.hpp"
#include "core/model/firing.hpp"
#include "core/stages/das/geometry.hpp"
#include "core/stages/das/grid.hpp"

namespace sono {
namespace {

// Runs GeneralDas, for the `interpolation` and `coherence_factor` settings that the tuned kernels lack.
class GeneralPlan final : public Plan<DasJob> {
 public:
  GeneralPlan(Device& device, const DasJob& job, const DasSettings& settings) : passes_(device) {
    const auto upload_table = [&]<class T>(const std::vector<T>& table) {
      return tables_.emplace_back(device.upload_table(table)).template data<const T>();
    };
    pass_ = {.count = job.grid.get_voxel_count() * ceil_div(job.layout.frame_count, GeneralDas::kFrameCount),
             .layout = job.layout,
             .grid = job.grid,
             .points = upload_table(job.grid.points),
             .samples_per_metre = job.samples_per_metre,
             .carrier = job.carrier,
             .aperture = job.aperture,
             .receivers = upload_table(job.receivers),
             .elements = upload_table(job.elements),
             .transmits = upload_table(job.transmits),
             .tables = {upload_table(job.firings), upload_table(job.paths), job.grid.get_voxel_count()},
             .interpolation = settings.interpolation,
             .coherence_factor = settings.coherence_factor};
  }

  void run(Queue& queue, const TransformArgs& args) override {
    pass_.input = static_cast<const char*>(args.input);
    pass_.output = static_cast<Complex*>(args.output);
    passes_(queue, pass_);
  }

 private:
  DasPasses passes_;
  std::vector<Memory> tables_;
  GeneralDas pass_{};
};

PlanPtr<DasJob> make_das_plan(Device& device, const DasJob& job, const DasSettings& settings) {
  if (settings.interpolation == SampleInterpolation::linear && !settings.coherence_factor)
    return device.make_plan(job);
  if (settings.kernel != DasKernel::automatic)
    fail(Fault::settings, "coherence-factor and any interpolation but linear require kernel=auto");
  return std::make_unique<GeneralPlan>(device, job, settings);
}

ReorderedLayout make_subset_layout(ReorderedLayout layout, size_t transmit_count) {
  layout.transmit_count = static_cast<int>(transmit_count);
  return layout;
}

}  // namespace

Das::Das(Device& device, const Stream& input, const Settings& settings)
    : gain_(settings.gain), passes_(device) {
  if (input.kind == Kind::channel) {
    reorder_ = std::make_unique<Reorder>(device, input, Reorder::Settings{});
    reordered_input_ = device.allocate(reorder_->output().bytes());
  }
  const Stream& reordered_stream = reorder_ ? reorder_->output() : input;
  Acquisition acquisition = reordered_stream.acquisition;
  if (acquisition.get_carrier_frequency() == 0)
    fail(Fault::format, "the IQ carrier frequency is 0; set center-frequency on the source");
  if (settings.sound_speed != 0 && settings.sound_speed < 100)
    fail(Fault::settings, "sound-speed=", settings.sound_speed, " is below 100; specify it in m/s");
  if (settings.sound_speed != 0) set_sound_speed(acquisition, settings.sound_speed);

  layout_ = get_reordered_layout(reordered_stream);
  const auto all_transmits = std::views::iota(0, layout_.transmit_count) | std::ranges::to<std::vector>();
  std::vector<int> indices = all_transmits;
  if (!settings.transmits.empty())
    indices = parse_indices(settings.transmits, "transmits", layout_.transmit_count);
  Acquisition subset = acquisition;
  subset.transmits.clear();
  for (const int transmit : indices) subset.transmits.push_back(acquisition.transmits[transmit]);

  const Grid grid = choose_grid(subset, layout_.sample_count, settings);
  output_ = make_beamformed_stream(std::move(subset), grid, layout_.frame_count);
  if (!settings.compound) output_.axes.insert(output_.axes.begin(), {"transmit", std::ssize(indices)});
  output_.rate = input.rate;
  output_.nominal_frame_count = input.nominal_frame_count;
  output_.provenance.added[kBeamformingMethod] = "delay-and-sum";
  device.check_free_memory(output_.bytes());

  const TransmitArrays arrays(settings, grid, layout_.transmit_count);
  const int64_t group_size = settings.compound ? std::ssize(indices) : 1;
  for (auto group = indices.begin(); group != indices.end(); group += group_size) {
    const std::vector<int> transmits(group, group + group_size);
    const DasJob job = make_das_job(acquisition, layout_, grid, settings, transmits, arrays);
    images_.push_back({transmits, make_das_plan(device, job, settings)});
  }
  if (images_[0].transmits != all_transmits)
    selected_records_ = device.allocate(make_subset_layout(layout_, group_size).bytes());
}

// Copies the records of `transmits` into selected_records_, so that the kernels need no transmit indirection.
// Returns `reordered` itself if all transmits are selected in their recorded order.
const void* Das::select_transmits(Queue& queue, const void* reordered, const std::vector<int>& transmits) {
  if (!selected_records_.data()) return reordered;
  const ReorderedLayout subset = make_subset_layout(layout_, transmits.size());
  const auto* source = static_cast<const char*>(reordered);
  auto* destination = selected_records_.data<char>();
  const char* source_plane = source + layout_.get_plane_offset(subset.get_plane_count() - 1);
  char* destination_plane = destination + subset.get_plane_offset(subset.get_plane_count() - 1);
  queue.copy(destination, source, ReorderedLayout::kHeaderBytes);
  if (subset.has_remainder) queue.copy(destination_plane, source_plane, ReorderedLayout::kHeaderBytes);
  for (int run_begin = 0, run_end = 1; run_begin < subset.transmit_count; run_begin = run_end++) {
    while (run_end < subset.transmit_count && transmits[run_end] == transmits[run_end - 1] + 1) ++run_end;
    for (int block = 0; block < subset.get_block_count(); ++block) {
      const int64_t source_offset = layout_.get_record_offset(block, transmits[run_begin], 0);
      const int64_t destination_offset = subset.get_record_offset(block, run_begin, 0);
      const int64_t byte_count = subset.get_record_offset(block, run_end, 0) - destination_offset;
      queue.copy(destination + destination_offset, source + source_offset, byte_count);
      if (!subset.has_remainder) continue;
      using Chunk = CopyRemainder::Chunk;
      const int64_t chunk_count = byte_count / int64_t{sizeof(Chunk)};
      passes_(queue,
              CopyRemainder{ceil_div<int64_t>(chunk_count, CopyRemainder::kChunksPerIndex),
                            reinterpret_cast<const float*>(source_plane),
                            reinterpret_cast<const Chunk*>(source_plane + source_offset),
                            reinterpret_cast<Chunk*>(destination_plane + destination_offset), chunk_count});
    }
  }
  return selected_records_.data();
}

void Das::run(Queue& queue, const void* input, void* output) {
  if (reorder_) reorder_->run(queue, input, reordered_input_.data());
  const void* reordered = reorder_ ? reordered_input_.data() : input;
  auto* image_output = static_cast<char*>(output);
  for (const Image& image : images_) {
    image.plan->run(queue, {select_transmits(queue, reordered, image.transmits), image_output});
    image_output += output_.bytes() / images_.size();
  }
  if (gain_ != 1) passes_(queue, Amplify{2 * output_.values(), static_cast<float*>(output), gain_});
}

}  // namespace sono
