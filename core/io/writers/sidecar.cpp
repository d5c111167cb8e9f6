#include "core/io/writers/sidecar.hpp"

#include <chrono>
#include <format>

#include "core/base/error.hpp"

namespace sono {
namespace {

// An outlier can be reported 9 ensembles late, and sonobmode outputs one buffer per frame.
constexpr size_t kMaxUnflaggedBuffers = 8192;

constexpr SidecarKey kCompleteKey{"SonoComplete", "complete"};
constexpr SidecarKey kUtcStartKey{"SonoUtcStart", "utc_start"};
constexpr SidecarKey kEnsembleSizeKey{"SonoEnsembleSize", "ensemble_size"};
constexpr SidecarKey kFirstFrameKey{"FirstVolume", "first_frame"};
constexpr SidecarKey kSizeKey{"Size", "size"};
constexpr SidecarKey kOnsetsKey{"VolumeTiming", "frame_times"};

// The lists in file order. The report columns follow, and the onsets are last because they grow fastest.
enum ListIndex : uint8_t { kChanges, kBurstSizes, kOutliers, kRankChanges, kFirstReportColumn };
constexpr SidecarKey kListKeys[kFirstReportColumn] = {{"SonoChanges", "changes"},
                                                      {"SonoBurstSizes", "burst_sizes"},
                                                      {"SonoOutliers", "outliers"},
                                                      {"SonoRankChanges", "rank_changes"}};

std::vector<JsonListFile::Delimiters> get_list_delimiters(const SidecarSchema& schema) {
  const auto format_key = [&](SidecarKey key) { return concat(",\n  \"", schema.get_key(key), "\": "); };
  std::vector<JsonListFile::Delimiters> lists;
  for (const SidecarKey key : kListKeys) lists.push_back({format_key(key) + "[", "]"});
  for (const ReportTable& table : kReportTables) {
    std::string prefix = format_key(table.key) + "{";
    for (const auto& column : table.columns)
      lists.push_back({concat(std::exchange(prefix, ","), '"', schema.get_key(column.key), "\":["), "]"});
    lists.back().closing += '}';
  }
  lists.push_back({format_key(kOnsetsKey) + "[", "]"});
  return lists;
}

std::string format_onset(double onset) { return std::format("{}", std::round(onset * 1e9) / 1e9); }

std::string format_utc(int64_t utc_ns) {
  const std::chrono::microseconds time(utc_ns / 1000);
  return std::format("{:%FT%T}Z", std::chrono::sys_time<std::chrono::microseconds>(time));
}

// Returns the fields of `new_fields` that differ from `old_fields`, with null for each removed field.
Json find_changes(const Json& old_fields, const Json& new_fields) {
  Json changes;
  for (const auto& item : old_fields.items())
    if (!new_fields.contains(item.key())) changes[item.key()] = nullptr;
  for (const auto& item : new_fields.items())
    if (old_fields.value(item.key(), Json()) != item.value()) changes[item.key()] = item.value();
  return changes;
}

// Formats `json` with one field per line and no closing brace.
std::string format_fields(const Json& json) {
  std::string text;
  for (const auto& item : json.items())
    text += (text.empty() ? "{\n  " : ",\n  ") + Json(item.key()).dump() + ": " + item.value().dump();
  return text;
}

}  // namespace

Sidecar::Sidecar(const OutputPath& path, const SidecarSchema& schema, std::vector<std::string> axes)
    : schema_(schema), axes_(std::move(axes)), file_(path, get_list_delimiters(schema)) {}

// main_fields_ describes the first full ensemble. Each change is relative to the previous description.
void Sidecar::add_description(const Stream& stream, int64_t first_frame) {
  const Json fields = schema_.get_fields(stream);
  if (first_frame == 0) first_fields_ = last_fields_ = fields;
  if (Json change = find_changes(last_fields_, fields); !change.empty()) {
    change[schema_.get_key(kFirstFrameKey)] = first_frame;
    file_.append_item(kChanges, change.dump());
  }
  last_fields_ = fields;
  if (first_frame > 0 && (has_full_ensemble_ || stream.nominal_frame_count > 0)) return;

  has_full_ensemble_ = stream.nominal_frame_count == 0;
  main_fields_ = fields;
  schema_.add_stream(main_fields_, stream);
  if (!axes_.empty()) main_fields_["axes"] = axes_;
  written_summary_ = {};
  if (Json change = find_changes(fields, first_fields_); !change.empty()) {
    change[schema_.get_key(kFirstFrameKey)] = 0;
    file_.prepend_items(kChanges, 1, [text = change.dump()](int64_t) { return text; });
  }
}

void Sidecar::add_buffer(const Stream& stream, const BufferTiming& timing, const FrameTimes& times) {
  const int64_t frame_count = stream.size("frame");
  const int64_t first_frame = times.get_frame_count() - frame_count;
  add_buffer_size(stream, first_frame);
  add_onsets(times);
  const BufferEntry buffer{timing.time, first_frame, times.get_frame_count()};
  if (timing.rank_changed) file_.append_item(kRankChanges, std::to_string(first_frame));
  timing.is_outlier ? add_outliers(buffer) : unflagged_buffers_.push_back(buffer);
  if (unflagged_buffers_.size() > kMaxUnflaggedBuffers) unflagged_buffers_.pop_front();

  summary_ = Json::object();
  if (stream.has_axis("frame")) summary_[schema_.get_key(kEnsembleSizeKey)] = max_buffer_size_;
  if (times.is_known()) schema_.add_timing(summary_, stream, times);
  if (times.get_utc_start() >= 0) summary_[schema_.get_key(kUtcStartKey)] = format_utc(times.get_utc_start());
}

void Sidecar::add_outliers(const BufferEntry& buffer) {
  for (int64_t frame = buffer.first_frame; frame < buffer.end_frame; ++frame)
    file_.append_item(kOutliers, std::to_string(frame));
}

void Sidecar::flag_outliers(int64_t time, int64_t duration) {
  const auto is_in_range = [&](const BufferEntry& buffer) {
    return buffer.time >= time && buffer.time - time < duration;
  };
  for (const BufferEntry& buffer : unflagged_buffers_)
    if (is_in_range(buffer)) add_outliers(buffer);
  std::erase_if(unflagged_buffers_, is_in_range);
}

// The kBurstSizes list is omitted while all bursts have the same size.
void Sidecar::add_buffer_size(const Stream& stream, int64_t first_frame) {
  const auto format_item = [&](int64_t frame, int64_t burst_size) {
    return Json{{schema_.get_key(kFirstFrameKey), frame}, {schema_.get_key(kSizeKey), burst_size}}.dump();
  };
  const int64_t burst_size = stream.size("frame");
  const int64_t previous_size = std::exchange(last_buffer_size_, burst_size);
  max_buffer_size_ = std::max(max_buffer_size_, burst_size);
  if (first_frame == 0 || burst_size == previous_size || stream.acquisition.ensemble_period <= 0) return;
  if (!std::exchange(has_burst_sizes_, true))
    file_.prepend_items(kBurstSizes, 1, [text = format_item(0, previous_size)](int64_t) { return text; });
  file_.append_item(kBurstSizes, format_item(first_frame, burst_size));
}

// The list is omitted while the frames are evenly spaced. Prepended items are visible before the update, so
// they must not include this buffer's frames.
void Sidecar::add_onsets(const FrameTimes& times) {
  const size_t list_index = file_.get_list_count() - 1;
  const int64_t committed_count = std::exchange(frame_count_, times.get_frame_count());
  if (!times.is_known()) return file_.clear_list(list_index);
  if (times.is_regular()) return;
  if (!std::exchange(has_onsets_, true)) {
    const FrameTimes::Run run = times.get_leading_run();
    file_.prepend_items(list_index, committed_count,
                        [run](int64_t index) { return format_onset(run.get_onset(index)); });
    for (int64_t index = committed_count; index < run.count; ++index)
      file_.append_item(list_index, format_onset(run.get_onset(index)));
  }
  for (const double onset : times.get_irregular_onsets()) file_.append_item(list_index, format_onset(onset));
}

void Sidecar::add_report_row(const ReportRow& row) {
  size_t list_index = kFirstReportColumn + row.first_column;
  for (const std::string& value : row.values) file_.append_item(list_index++, value);
}

// main_fields_ can be large, so it is formatted only if it or the summary has changed.
void Sidecar::update_fields(bool is_complete) {
  summary_[schema_.get_key(kCompleteKey)] = is_complete;
  if (summary_ == written_summary_) return;
  Json fields = main_fields_;
  fields.update(summary_);
  file_.set_fields(format_fields(fields));
  written_summary_ = summary_;
}

void Sidecar::prepare_update(AtomicUpdate& update) {
  update_fields(false);
  file_.prepare_update(update);
}

void Sidecar::finish(StreamEnd end) {
  update_fields(end == StreamEnd::complete);
  file_.compact();
}

}  // namespace sono
