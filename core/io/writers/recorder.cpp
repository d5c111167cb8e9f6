#include "core/io/writers/recorder.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/base/error.hpp"
#include "core/io/readers/recording.hpp"
#include "core/model/continuity.hpp"

namespace sono {

struct Recorder::Format {
  std::string_view extension;
  const char* sidecar_extension;
  void (*check_stream)(const Stream&);
  std::unique_ptr<Writer> (*open)(const Destination&, const Stream&);
};

namespace {

constexpr Recorder::Format kFormats[] = {{".sono", nullptr, check_sono_stream, make_sono_writer},
                                         {".nii", ".json", check_nifti_stream, make_nifti_writer},
                                         {".nii.gz", ".json", check_nifti_stream, make_nifti_gzip_writer},
                                         {".npy", ".npy.json", check_npy_stream, make_npy_writer},
                                         {".uff", ".uff.json", check_uff_stream, make_uff_writer}};
constexpr size_t kMaxPartCount = 50;  // each holds up to 6 file descriptors
constexpr const char* kStagingSuffix = ".incomplete";

const Recorder::Format& find_format(const std::string& location) {
  if (location.empty()) fail(Fault::settings, "location is not set; set it, as in location=scan.sono");
  std::string lower_path = location;
  std::ranges::transform(location, lower_path.begin(), [](unsigned char byte) { return std::tolower(byte); });
  std::string extensions;
  for (const auto& format : kFormats) {
    if (lower_path.ends_with(format.extension)) return format;
    extensions += concat(extensions.empty() ? "" : ", ", format.extension);
  }
  fail(Fault::settings, "location=", location, " has no supported extension; use one of ", extensions);
}

}  // namespace

Recorder::Recorder(const Settings& settings, Reporter& reporter)
    : settings_(settings),
      reporter_(reporter),
      format_(find_format(settings.location)),
      directory_(OutputDirectory::open_parent(settings.location)) {
  const std::string name = settings.location.substr(directory_.prefix.size());
  stem_ = name.substr(0, name.size() - format_.extension.size());
  extension_ = name.substr(stem_.size());
}

// Only lock files are created before the first tensor.
void Recorder::protect_input_files(const std::vector<std::string>& files) {
  for (const std::string& location : files)
    for (const std::string& path : list_files(location))
      if (struct stat status{}; stat(path.c_str(), &status) == 0) inputs_.push_back(status);
  parts_.push_back(lock_part(1));
  check_existing_files(parts_.back());
}

std::string Recorder::get_stem(int part_number) const {
  return part_number == 1 ? stem_ : concat(stem_, "_part", part_number);
}

bool Recorder::part_exists(int part_number) const {
  const std::string stem = get_stem(part_number);
  return directory_.contains(stem + extension_) ||
         (format_.sidecar_extension && directory_.contains(stem + format_.sidecar_extension));
}

Recorder::Part Recorder::lock_part(int part_number) const {
  const auto lock = [&](const std::string& extension) {
    return std::make_unique<OutputPath>(directory_, get_stem(part_number) + extension, inputs_);
  };
  return {part_number,
          {lock(extension_), format_.sidecar_extension ? lock(format_.sidecar_extension) : nullptr}};
}

// Returns whether `part` replaces an existing file. Throws if replacing it is not allowed.
bool Recorder::check_existing_files(const Part& part) const {
  const auto& [data, sidecar] = part.destination;
  const bool has_data = data->check_existing_file(settings_.overwrite);
  const bool has_sidecar = sidecar && sidecar->check_existing_file(settings_.overwrite);
  return has_data || has_sidecar;
}

void Recorder::check_stream(const Stream& stream) const { format_.check_stream(stream); }

void Recorder::set_stream(const Stream& stream) {
  stream_ = stream;
  is_compatible_ = get_writer() && get_writer()->update_stream(stream);
}

void Recorder::start_segment() {
  if (get_writer()) get_writer()->start_segment();
}

void Recorder::open_writer() {
  Part& part = parts_.back();
  if (check_existing_files(part) || parts_.front().destination.data->is_staged()) {
    const std::string stem = get_stem(part.number) + kStagingSuffix;
    part.destination.data->stage(stem + extension_);
    if (part.destination.sidecar) part.destination.sidecar->stage(stem + format_.sidecar_extension);
  }
  part.writer = format_.open(part.destination, stream_);
  frame_count_ = 0;
  is_compatible_ = true;
}

void Recorder::add_part(const BufferTiming& timing) {
  const std::string cause = concat(get_last_path(), " cannot represent the ",
                                   is_compatible_ ? "backward timestamp" : "caps change");
  if (parts_.size() == kMaxPartCount)
    fail(Fault::format, cause, ", and the recording has reached the limit of ", kMaxPartCount,
         " parts; record it as .sono, which needs no parts");
  flush_report_rows(timing.sequence);
  int part_number = parts_.back().number + 1;
  while (!settings_.overwrite && part_exists(part_number)) ++part_number;
  Part part = lock_part(part_number);
  get_writer()->release_buffers();
  reporter_.warn(concat(cause, ", so the recording continues in ", part.destination.data->get_final_path()));
  parts_.push_back(std::move(part));
}

bool Recorder::consume(const void* data, const BufferTiming& timing) {
  if (get_writer() && (!is_compatible_ || !get_writer()->can_append(timing))) add_part(timing);
  if (!get_writer()) {
    open_writer();
    if (format_.sidecar_extension && timing.time < 0 && stream_.rate == 0)
      reporter_.warn(
          concat(get_last_path(),
                 " will have no timing: the stream has no timestamps or rate; set frame-rate on the source"));
  }
  flush_report_rows(INT64_MAX);
  get_writer()->check_file();
  try {
    get_writer()->write(data, timing);
  } catch (const Error& error) {
    fail(error.get_fault(), error.what(), ". The ", frame_count_, " frames already written are preserved");
  }
  frame_count_ += get_frame_count(stream_);
  return true;
}

void Recorder::handle_report(const std::string& name, const Report& fields) {
  if (auto row = make_report_row(name, fields)) report_rows_.push_back(std::move(*row));
  const int64_t time = get_integer_field(fields, "time");
  if (name == "sono-outlier" && get_writer() && time >= 0)
    get_writer()->flag_outliers(time, std::max<int64_t>(get_integer_field(fields, "duration"), 1));
}

void Recorder::flush_report_rows(int64_t before_sequence) {
  const auto is_due = [&](const ReportRow& row) { return row.sequence < before_sequence; };
  for (const ReportRow& row : report_rows_)
    if (is_due(row)) get_writer()->add_report_row(row);
  std::erase_if(report_rows_, is_due);
}

// Parts are finished in reverse order, so a complete first part implies that all parts are complete.
void Recorder::finish(StreamEnd end) {
  if (get_writer()) flush_report_rows(INT64_MAX);
  for (const Part& part : parts_ | std::views::reverse) {
    if (!part.writer) continue;
    if (end == StreamEnd::complete) part.writer->check_file();
    part.writer->finish(end);
  }
  if (end == StreamEnd::aborted) {
    const OutputPath& path = *parts_.front().destination.data;
    if (path.is_staged() && (frame_count_ > 0 || parts_.size() > 1))
      reporter_.warn(concat("the stream did not end normally, so ", path.get_final_path(),
                            " was not replaced; the incomplete recording is ", path.get_path()));
    return;
  }
  for (const Part& part : parts_ | std::views::reverse)
    if (part.destination.data->is_staged())
      OutputPath::promote(*part.destination.data, part.destination.sidecar.get());
  const std::string next_name = get_stem(parts_.back().number + 1) + extension_;
  if (directory_.contains(next_name))
    reporter_.warn(concat(directory_.prefix, next_name,
                          " remains from an earlier recording and is not part of this one"));
}

}  // namespace sono
