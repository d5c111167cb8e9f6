#include <atomic>
#include <condition_variable>
#include <thread>

#include "core/base/error.hpp"
#include "core/io/sono/record.hpp"
#include "core/io/writers/output_file.hpp"
#include "core/io/writers/writer.hpp"

namespace sono {
namespace {

std::string encode_description(const Stream& stream) {
  std::string text = to_json(stream);
  if (text.size() > SONO_MAX_DESCRIPTION_BYTES)
    fail(Fault::format, "the stream description has ", format_bytes(text.size()),
         ", over the .sono limit of 64 MiB; use a regular grid, or fewer points");
  return text;
}

// Syncs a file to disk on its own thread, so that a slow disk does not block the writer.
class PeriodicSync {
 public:
  PeriodicSync(const OutputFile& file, const OutputPath& path)
      : file_(file), path_(path), thread_([this](const std::stop_token& stop) { run_loop(stop); }) {}

  void stop_thread() { thread_ = {}; }
  void mark_dirty() { is_dirty_ = true; }
  // Linux reports a writeback error only to one fdatasync() call, so the thread's error is rethrown here.
  void check_error() const {
    if (has_error_) std::rethrow_exception(error_);
  }

 private:
  void run_loop(const std::stop_token& stop) {
    constexpr std::chrono::milliseconds kInterval{500};
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any timer;
    try {
      path_.sync_directory();
      while (!stop.stop_requested()) {
        const auto deadline = std::chrono::steady_clock::now() + kInterval;
        if (is_dirty_.exchange(false)) file_.sync();
        timer.wait_until(lock, stop, deadline, [] { return false; });
      }
    } catch (const std::exception&) {
      error_ = std::current_exception();
      has_error_ = true;
    }
  }

  const OutputFile& file_;
  const OutputPath& path_;
  std::atomic<bool> is_dirty_ = false, has_error_ = false;
  std::exception_ptr error_;
  std::jthread thread_;
};

class SonoWriter final : public Writer {
 public:
  SonoWriter(const OutputPath& path, const Stream& stream)
      : description_(encode_description(stream)), buffer_bytes_(stream.bytes()), path_(path), file_(path) {}

  bool update_stream(const Stream& stream) override {
    description_ = encode_description(stream);
    buffer_bytes_ = stream.bytes();
    return true;
  }

  void write(const void* data, const BufferTiming& timing) override {
    const SonoRecord record = make_buffer_record(timing, buffer_bytes_);
    if (const char* error = sono_record_validate(&record))
      fail(Fault::format, "a buffer's record ", error, "; fix the upstream element that produced it");
    if (periodic_sync_) periodic_sync_->check_error();
    if (!description_.empty())
      append(sono_record_make(SONO_RECORD_DESCRIPTION, description_.size()), description_.data());
    description_.clear();
    append(record, data);
    file_.publish();
    committed_size_ = file_.get_size();
    if (!periodic_sync_) periodic_sync_.emplace(file_, path_);
    periodic_sync_->mark_dirty();
  }

  // The end record follows a sync, so that it cannot reach the disk before the data.
  void finish(StreamEnd end) override {
    if (periodic_sync_) {
      periodic_sync_->stop_thread();
      periodic_sync_->check_error();
      periodic_sync_.reset();
    }
    file_.resize(committed_size_);
    file_.sync();
    if (end == StreamEnd::aborted) return;
    append(sono_record_make(SONO_RECORD_END, 0), nullptr);
    file_.sync();
    committed_size_ = file_.get_size();
  }

  void check_file() const override { file_.check_linked(); }

 private:
  void append(SonoRecord record, const void* payload) {
    sono_record_set_checksums(&record, compute_checksum(payload, record.bytes));
    file_.append(view_bytes(&record, sizeof record));
    file_.append(view_bytes(payload, record.bytes));
  }

  std::string description_;  // pending stream description; empty once written
  size_t buffer_bytes_;
  const OutputPath& path_;
  OutputFile file_;
  int64_t committed_size_ = 0;  // end offset of the last complete buffer or end record
  std::optional<PeriodicSync> periodic_sync_;
};

}  // namespace

void check_sono_stream(const Stream& stream) { encode_description(stream); }

std::unique_ptr<Writer> make_sono_writer(const Destination& destination, const Stream& stream) {
  return std::make_unique<SonoWriter>(*destination.data, stream);
}

}  // namespace sono
