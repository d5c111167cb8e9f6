// Reads a series of files that each hold one block of frames. Only the last may be shorter than the first.
#include <tbb/task_arena.h>

#include <algorithm>
#include <filesystem>
#include <future>
#include <map>
#include <span>

#include "core/device/device.hpp"
#include "core/io/readers/file_pattern.hpp"
#include "core/io/readers/readers.hpp"

namespace sono {
namespace {

// The frame indices of missing files are skipped, so the times of the other frames do not change.
// A compressed stream can only be decoded serially, so the files after the current one are opened and
// decompressed on separate threads.
class Series final : public Recording {
 public:
  Series(SeriesListing listing, RecordingOpener open)
      : files_(std::move(listing.files)), open_(std::move(open)) {
    current_file_ = open_file(0);
    info = current_file_->info;
    frame_ = info.frame;
    frames_per_block_ = info.frame_count;
    if (frame_.has_axis("frame")) {
      if (info.ensemble_size == 0 && frames_per_block_ > 1) info.ensemble_size = frames_per_block_;
      if (info.frames_per_block == 0 && files_.size() > 1) info.frames_per_block = frames_per_block_;
    }
    if (files_.size() > 1 && info.burst_starts.empty() && info.bursts.size() > 1)
      info.timing_assumption = "the time between its files is not recorded";
    burst_starts_ = info.burst_starts;
    info.format += concat(", in ", files_.size(), " files");
    const int64_t last_block = files_.back().block_index;
    if (static_cast<double>(last_block) * static_cast<double>(frames_per_block_) > 1e12)
      fail(Fault::format, "the file numbers range from ", get_file_name(0), " to ",
           get_file_name(files_.size() - 1), "; number the files consecutively");
    if (files_.size() > 1) last_file_ = open_file(files_.size() - 1);
    info.frame_count =
        last_block * frames_per_block_ + (last_file_ ? last_file_->info.frame_count : frames_per_block_);

    for (const SeriesFile& file : files_) {
      const int64_t begin = file.block_index * frames_per_block_;
      if (runs_.empty() || begin > runs_.back().end) runs_.push_back({begin, begin});
      runs_.back().end = std::min(info.frame_count, begin + frames_per_block_);
    }
    if (!listing.missing_names.empty())
      info.warnings.push_back("the series lacks " + format_list(listing.missing_names) +
                              "; the times of the other files are unchanged");
    prefetch_count_ = choose_prefetch_count();
  }

  Run find_run(int64_t frame) const override {
    const auto run = std::ranges::upper_bound(runs_, frame, {}, &Run::end);
    return run == runs_.end() ? runs_.back() : *run;
  }

  void read(int64_t first_frame, int64_t frame_count, void* output) override {
    const auto read_block = [&](int64_t block_index, Range frames, void* block_output) {
      const size_t index =
          std::ranges::lower_bound(files_, block_index, {}, &SeriesFile::block_index) - files_.begin();
      select_file(index);
      run_with_error_prefix(get_file_name(index),
                            [&] { current_file_->read(frames.first, frames.count, block_output); });
    };
    read_across_blocks(frame_, frames_per_block_, {first_frame, frame_count}, output, read_block);
  }

 private:
  // One file per core, limited to a quarter of the free memory. float64 data takes twice the stream's bytes.
  size_t choose_prefetch_count() const {
    constexpr double kMaxFileCount = 32;
    const double file_bytes =
        2 * static_cast<double>(frame_.bytes()) * static_cast<double>(frames_per_block_);
    const double max_file_count = static_cast<double>(get_cpu_device().get_free_bytes()) / 4 / file_bytes;
    const double core_count = tbb::this_task_arena::max_concurrency();
    return static_cast<size_t>(std::min({max_file_count, core_count, kMaxFileCount}));
  }

  std::string get_file_name(size_t index) const {
    return std::filesystem::path(files_.at(index).path).filename();
  }

  RecordingPtr open_file(size_t index) const {
    return run_with_error_prefix(get_file_name(index), [&] {
      RecordingPtr recording = open_(files_[index].path);
      if (frames_per_block_ == 0) return recording;
      const int64_t frame_count = recording->info.frame_count;
      if (frame_count > frames_per_block_ || (frame_count < frames_per_block_ && index + 1 != files_.size()))
        fail(Fault::format, "it has ", frame_count, " frames, but the first file has ", frames_per_block_,
             "; read it separately");
      const std::vector<int64_t>& burst_starts = recording->info.burst_starts;
      const auto end = std::ranges::lower_bound(burst_starts_, frame_count);
      if (!std::ranges::equal(burst_starts, std::span(burst_starts_.begin(), end)))
        fail(Fault::format, "its bursts differ in length from the first file's; read it separately");
      if (recording->info.frame != frame_)
        fail(Fault::format, "its type, size or settings differ from the first file's; read it separately");
      return recording;
    });
  }

  // select_file() rethrows a prefetch error, so all earlier files are read first.
  void start_prefetch(size_t index) {
    if (prefetches_.contains(index)) return;
    RecordingPtr last_file = index + 1 == files_.size() ? std::move(last_file_) : nullptr;
    auto load_file = [this, index, recording = std::move(last_file)] mutable {
      if (!recording) recording = open_file(index);
      run_with_error_prefix(get_file_name(index), [&] { recording->prefetch(); });
      return std::move(recording);
    };
    prefetches_[index] = std::async(std::launch::async, std::move(load_file));
  }

  void select_file(size_t index) {
    const size_t end = std::min(files_.size(), index + 1 + prefetch_count_);
    if (index != current_index_) current_file_.reset();
    current_index_ = index;
    std::erase_if(prefetches_, [&](const auto& entry) { return entry.first < index || entry.first >= end; });
    for (size_t next = current_file_ ? index + 1 : index; next < end; ++next) start_prefetch(next);
    if (!current_file_) current_file_ = prefetches_.extract(index).mapped().get();
  }

  std::vector<SeriesFile> files_;
  RecordingOpener open_;
  Stream frame_;
  int64_t frames_per_block_ = 0;
  std::vector<int64_t> burst_starts_;
  std::vector<Run> runs_;
  size_t prefetch_count_ = 0;
  size_t current_index_ = 0;
  RecordingPtr current_file_;
  RecordingPtr last_file_;  // opened in the constructor for its frame count
  // Declared last, so that its destructor joins the threads while the other members exist.
  std::map<size_t, std::future<RecordingPtr>> prefetches_;
};

}  // namespace

bool is_series(const std::string& location) {
  std::error_code error;
  return is_file_pattern(location) && !std::filesystem::exists(location, error);
}

std::vector<std::string> list_files(const std::string& location) {
  std::vector<std::string> paths{location};
  if (is_series(location))
    for (const SeriesFile& file : list_series_files(location).files) paths.push_back(file.path);
  return paths;
}

RecordingPtr open_series(const RecordingRequest& request, RecordingOpener open) {
  SeriesListing listing = list_series_files(request.location, request.acquisition);
  if (listing.files.empty())
    fail(Fault::not_found, "no file matches the pattern; check location (%03d is 3 digits, * is any text)");
  return std::make_unique<Series>(std::move(listing), std::move(open));
}

}  // namespace sono
