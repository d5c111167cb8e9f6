// Restores the times, gaps and outlier flags of an export, whose array omits lost frames.
#include <algorithm>

#include "core/io/readers/readers.hpp"

namespace sono {
namespace {

// Skips the indices of lost frames, so the times of the other frames do not change.
class GappedRecording final : public Recording {
 public:
  struct Segment {
    Run run;
    int64_t lost_count;  // the total number of frames lost before `run`
  };

  GappedRecording(RecordingPtr source, std::vector<Segment> segments)
      : source_(std::move(source)), segments_(std::move(segments)) {
    info = source_->info;
    info.frame_count = segments_.back().run.end;
  }

  Run find_run(int64_t frame) const override { return find_segment(frame).run; }
  void read(int64_t first_frame, int64_t frame_count, void* output) override {
    source_->read(first_frame - find_segment(first_frame).lost_count, frame_count, output);
  }

 private:
  const Segment& find_segment(int64_t frame) const {
    const auto it = std::ranges::upper_bound(segments_, frame, {}, [](auto& s) { return s.run.end; });
    return it == segments_.end() ? segments_.back() : *it;
  }

  RecordingPtr source_;
  std::vector<Segment> segments_;
};

// Maps the positions of stored frames to frame indices, which also count lost frames.
class FrameIndexer {
 public:
  FrameIndexer(int64_t frame_count, const RecordedTimes& times)
      : segments{{{0, frame_count}, 0}}, frame_count_(frame_count), times_(times) {}

  int64_t get_timed_frame_count() const {
    return times_.frame_rate > 0 ? std::min(frame_count_, std::ssize(times_.onsets)) : 0;
  }
  int64_t get_index(int64_t frame) const { return frame + segments.back().lost_count; }
  // Returns the time from frame 0 to `frame` as a rounded number of periods.
  int64_t count_periods(int64_t frame, double period, int64_t frames_per_period) const {
    constexpr double kMaxLostCount = 1e12;
    const double period_count = std::round((times_.onsets[frame] - times_.onsets[0]) / period);
    if (!(period_count >= 0 && period_count * static_cast<double>(frames_per_period) < kMaxLostCount))
      fail(Fault::format, "frame_times[", frame, "] in its sidecar is ", times_.onsets[frame],
           " s; correct it");
    return static_cast<int64_t>(period_count);
  }
  void skip_to(int64_t frame, int64_t index) {
    if (index <= get_index(frame)) return;
    segments.back().run.end = get_index(frame);
    segments.push_back({{index, frame_count_ + index - frame}, index - frame});
  }

  std::vector<GappedRecording::Segment> segments;

 private:
  int64_t frame_count_;
  const RecordedTimes& times_;
};

// Detects gaps in a continuous recording. Returns the number of lost frames.
int64_t index_frames(const RecordedTimes& times, int64_t ensemble_size, FrameIndexer& indexer) {
  const double max_interval = (1 + static_cast<double>(ensemble_size) / 2) / times.frame_rate;
  for (int64_t i = 1; i < indexer.get_timed_frame_count(); ++i)
    if (times.onsets[i] - times.onsets[i - 1] > max_interval * (1 + 1e-6))
      indexer.skip_to(i, indexer.count_periods(i, 1 / times.frame_rate, 1));
  return indexer.segments.back().lost_count;
}

// Starts each burst at a multiple of the maximum burst size. Returns the number of lost frames.
int64_t index_bursts(const RecordedTimes& times, Recording::RecordingInfo& info, FrameIndexer& indexer) {
  const int64_t max_burst_size = info.ensemble_size;
  auto change = times.burst_sizes.begin();
  int64_t lost_count = 0;
  std::vector<Recording::Burst> bursts;
  for (int64_t i = 0, burst_size = max_burst_size; i < indexer.get_timed_frame_count(); i += burst_size) {
    if (change != times.burst_sizes.end() && change->first <= i)
      burst_size = std::min(max_burst_size, change++->second);
    const int64_t period_count = indexer.count_periods(i, times.ensemble_period, max_burst_size);
    Recording::Burst burst{0, times.onsets[i] - times.onsets[0]};
    if (!bursts.empty()) {
      const bool follows_gap = burst.onset - bursts.back().onset > 1.5 * times.ensemble_period;
      burst.index = std::max(bursts.back().index + 1, follows_gap ? period_count : 0);
      burst.onset = std::max(burst.onset, bursts.back().onset);
      lost_count += (burst.index - bursts.back().index - 1) * max_burst_size;
    }
    indexer.skip_to(i, burst.index * max_burst_size);
    bursts.push_back(burst);
  }
  // The recorded onsets apply only if neither rate is overridden.
  const Acquisition& acquisition = info.frame.acquisition;
  if (acquisition.frame_rate == times.frame_rate && acquisition.ensemble_period == times.ensemble_period)
    info.bursts = bursts.empty() ? std::vector{Recording::Burst{}} : std::move(bursts);
  return lost_count;
}

// Dropped maps are not stored, so each stored map has a separate onset.
void apply_map_times(const SidecarFields& sidecar, const RecordingRequest& request,
                     Recording::RecordingInfo& info) {
  const RecordedTimes& times = sidecar.times;
  const Acquisition& acquisition = info.frame.acquisition;
  // An overridden ensemble period or frame rate replaces the recorded times.
  if (acquisition.ensemble_period != times.ensemble_period) {
    info.frame.provenance.upstream.erase(kAssumedTiming);
    return;
  }
  if (request.frame_rate > 0) {
    info.frame.rate = request.frame_rate;
    return;
  }
  if (!(times.map_rate >= 0 && times.map_rate <= 1e9))
    fail(Fault::format, "the rate in its sidecar is ", times.map_rate, " Hz; correct it");
  if (sidecar.kind || times.first_time) info.frame.rate = times.map_rate;
  info.map_duration = times.map_duration;
  if (times.first_time) info.bursts = {{0, *times.first_time}};
  if (!times.onsets.empty() && std::ssize(times.onsets) != info.frame_count && sidecar.is_complete)
    fail(Fault::format, "its sidecar lists ", times.onsets.size(), " times, but it has ", info.frame_count,
         " maps; correct the sidecar");
  for (int64_t i = 1; i < std::min(info.frame_count, std::ssize(times.onsets)); ++i) {
    if (times.onsets[i] < times.onsets[i - 1])
      fail(Fault::format, "time ", i, " in its sidecar is before the previous one; correct the sidecar");
    info.bursts.push_back({i, times.onsets[i]});
  }
}

}  // namespace

RecordingPtr apply_sidecar_times(RecordingPtr source, const RecordingOverrides& overrides) {
  if (!overrides.sidecar) return source;
  const SidecarFields& sidecar = *overrides.sidecar;
  Recording::RecordingInfo& info = source->info;
  const RecordedTimes& times = sidecar.times;
  if (!info.frame.has_axis("frame")) {
    apply_map_times(sidecar, overrides.get_request(), info);
    info.outliers = sidecar.outliers;
    info.rank_changes = sidecar.rank_changes;
    return source;
  }
  FrameIndexer indexer(info.frame_count, times);
  const int64_t lost_count = times.ensemble_period > 0 && info.ensemble_size > 0
                                 ? index_bursts(times, info, indexer)
                                 : index_frames(times, info.ensemble_size, indexer);
  if (lost_count > 0)
    info.warnings.push_back(
        concat(lost_count, " frames were lost or skipped during recording; other frame times are unchanged"));
  if (times.first_time) {
    if (info.bursts.size() < 2) info.bursts = {Recording::Burst{}};
    for (Recording::Burst& burst : info.bursts) burst.onset += *times.first_time;
  }
  const auto remap_indices = [&](const std::vector<int64_t>& stored_indices) {
    std::vector<int64_t> frames;
    for (auto segment = indexer.segments.begin(); const int64_t frame : stored_indices) {
      while (segment != indexer.segments.end() && frame + segment->lost_count >= segment->run.end) ++segment;
      if (segment != indexer.segments.end()) frames.push_back(frame + segment->lost_count);
    }
    return frames;
  };
  info.outliers = remap_indices(sidecar.outliers);
  info.rank_changes = remap_indices(sidecar.rank_changes);
  if (indexer.segments.size() == 1) return source;
  return std::make_unique<GappedRecording>(std::move(source), std::move(indexer.segments));
}

}  // namespace sono
