// Writes one file of a recording. To add a format, implement Writer or ArrayWriter and add a row to kFormats
// in recorder.cpp.
#pragma once

#include <memory>

#include "core/io/consumer.hpp"
#include "core/io/writers/output_path.hpp"

namespace sono {

// The locked paths of one part. Must outlive the Writer that uses it.
struct Destination {
  std::unique_ptr<OutputPath> data;
  std::unique_ptr<OutputPath> sidecar;  // null if the format has no sidecar
};

// The values of one stage report that a sidecar stores.
struct ReportRow {
  int64_t sequence;                 // of the buffer that the report describes; -1 if unknown
  size_t first_column;              // index of values[0] among the columns of all report tables
  std::vector<std::string> values;  // JSON text, one for each column
};

// Returns nullopt unless the report `name` has a row in kReportTables (sidecar_schema.cpp).
std::optional<ReportRow> make_report_row(const std::string& name, const Report& fields);

// Returns -1 if the field `name` is missing or is not an integer.
inline int64_t get_integer_field(const Report& fields, const char* name) {
  const auto it = fields.find(name);
  return it != fields.end() && std::holds_alternative<int64_t>(it->second) ? std::get<int64_t>(it->second)
                                                                           : -1;
}

// The file is published with its first tensor, and is marked incomplete until finish(StreamEnd::complete).
class Writer {
 public:
  virtual ~Writer() = default;

  // Applies a new stream description. Returns false if `stream` requires a new file.
  virtual bool update_stream(const Stream& stream) = 0;
  virtual void start_segment() {}
  virtual bool can_append(const BufferTiming& /*timing*/) const { return true; }
  // Writes one tensor atomically. After an error, only finish(StreamEnd::aborted) may be called.
  virtual void write(const void* data, const BufferTiming& timing) = 0;
  virtual void add_report_row(const ReportRow& /*row*/) {}
  // Flags the tensors already written whose time is in [time, time + duration), in nanoseconds.
  virtual void flag_outliers(int64_t /*time*/, int64_t /*duration*/) {}
  // Throws if the file has been deleted.
  virtual void check_file() const = 0;
  // Frees the memory that write() needs. Only finish() may follow.
  virtual void release_buffers() {}
  // Syncs the file to disk. More writes may follow.
  virtual void finish(StreamEnd end) = 0;
};

// Each throws Fault::format if the format cannot represent `stream`.
void check_sono_stream(const Stream& stream);
void check_nifti_stream(const Stream& stream);
void check_npy_stream(const Stream& stream);
void check_uff_stream(const Stream& stream);

// `stream` must have passed the format's check function.
std::unique_ptr<Writer> make_sono_writer(const Destination& destination, const Stream& stream);
std::unique_ptr<Writer> make_nifti_writer(const Destination& destination, const Stream& stream);
std::unique_ptr<Writer> make_nifti_gzip_writer(const Destination& destination, const Stream& stream);
std::unique_ptr<Writer> make_npy_writer(const Destination& destination, const Stream& stream);
std::unique_ptr<Writer> make_uff_writer(const Destination& destination, const Stream& stream);

}  // namespace sono
