#include "core/io/writers/series_writer.hpp"

#include "core/io/writers/frame_splitter.hpp"
#include "core/io/writers/sidecar.hpp"

namespace sono {
namespace {

// Returns a map's integration time in seconds if it is shorter than the nominal one, otherwise 0. With
// overlapping windows, timing.duration covers only the stride, so the overlap is added.
double find_short_integration(const Stream& stream, const BufferTiming& timing) {
  const auto nominal_time = stream.provenance.get<double>(kPowerIntegrationDuration);
  const auto stride = stream.provenance.get<double>(kPowerIntegrationStride);
  const double overlap = stride > 0 ? std::max(nominal_time - stride, 0.0) : 0;
  const double actual_time = static_cast<double>(timing.duration) / 1e9 + overlap;
  const double frame_rate = stream.acquisition.frame_rate;
  return timing.duration > 0 && frame_rate > 0 && actual_time < nominal_time - 0.5 / frame_rate ? actual_time
                                                                                                : 0;
}

// Each write() ends with one atomic update of the array header and the sidecar, which keeps them consistent.
class SeriesWriter final : public Writer {
 public:
  SeriesWriter(const Destination& destination, Stream stream, const SidecarSchema& schema,
               std::vector<std::string> axes, const ArrayFactory& create_array)
      : stream_(std::move(stream)),
        path_(*destination.data),
        file_(path_),
        array_(create_array(file_)),
        sidecar_(*destination.sidecar, schema, std::move(axes)) {}

  bool update_stream(const Stream& stream) override {
    if (!is_same_frame_format(stream_, stream)) return false;
    stream_ = stream;
    has_new_description_ = true;
    return true;
  }

  void start_segment() override { times_.reset_scanner_clock(); }
  bool can_append(const BufferTiming& timing) const override { return times_.can_append(timing); }

  void write(const void* data, const BufferTiming& timing) override {
    has_failed_ = true;
    array_->append(stream_, data);
    update_description(timing);
    times_.append(stream_, timing);
    sidecar_.add_buffer(stream_, timing, times_);

    AtomicUpdate update;
    array_->prepare_update(times_, update);
    sidecar_.prepare_update(update);
    update.apply();
    file_.publish();
    committed_size_ = file_.get_size();
    has_failed_ = false;
  }

  void add_report_row(const ReportRow& row) override { sidecar_.add_report_row(row); }
  void flag_outliers(int64_t time, int64_t duration) override { sidecar_.flag_outliers(time, duration); }
  void check_file() const override { file_.check_linked(); }

  void release_buffers() override { array_.reset(); }

  // If has_failed_, the in-memory state is invalid and the files keep the content of the last update.
  void finish(StreamEnd end) override {
    if (has_failed_) array_.reset();
    file_.resize(committed_size_);
    if (has_failed_) return;
    has_failed_ = true;
    file_.sync();
    sidecar_.finish(end);
    path_.sync_directory();
    has_failed_ = false;
  }

 private:
  void update_description(const BufferTiming& timing) {
    const double integration_time = find_short_integration(stream_, timing);
    const bool is_new_integration = std::exchange(short_integration_, integration_time) != integration_time;
    if (!std::exchange(has_new_description_, false) && !is_new_integration) return;
    Stream description = stream_;
    if (integration_time > 0) description.provenance.added[kPowerIntegrationDuration] = integration_time;
    sidecar_.add_description(description, times_.get_frame_count());
  }

  Stream stream_;
  const OutputPath& path_;
  OutputFile file_;
  std::unique_ptr<ArrayWriter> array_;
  Sidecar sidecar_;
  FrameTimes times_;
  int64_t committed_size_ = 0;
  double short_integration_ = 0;  // of the last buffer
  bool has_new_description_ = true, has_failed_ = false;
};

}  // namespace

std::unique_ptr<Writer> make_series_writer(const Destination& destination, const Stream& stream,
                                           SidecarStyle style, std::vector<std::string> axes,
                                           const ArrayFactory& create_array) {
  const SidecarSchema& schema = style == SidecarStyle::bids ? kBidsSchema : kPlainSchema;
  return std::make_unique<SeriesWriter>(destination, stream, schema, std::move(axes), create_array);
}

}  // namespace sono
