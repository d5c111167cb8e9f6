// Writes a stream in the format selected by the extension of `location`. Starts a new part (file) after a
// change that the current file cannot represent.
#pragma once

#include <deque>

#include "core/io/consumer.hpp"
#include "core/io/writers/writer.hpp"

namespace sono {

class Recorder final : public Consumer {
 public:
  struct Settings {
    std::string location;
    bool overwrite = false;
  };
  struct Format;

  Recorder(const Settings& settings, Reporter& reporter);

  void protect_input_files(const std::vector<std::string>& files) override;
  void check_stream(const Stream& stream) const override;
  void set_stream(const Stream& stream) override;
  void start_segment() override;
  bool consume(const void* data, const BufferTiming& timing) override;
  void handle_report(const std::string& name, const Report& fields) override;
  void finish(StreamEnd end) override;

 private:
  // All parts stay open until finish(), which marks each as complete or incomplete.
  struct Part {
    int number;
    Destination destination;
    std::unique_ptr<Writer> writer;  // null before the first tensor
  };

  std::string get_stem(int part_number) const;
  bool part_exists(int part_number) const;
  Part lock_part(int part_number) const;
  bool check_existing_files(const Part& part) const;
  void open_writer();
  void add_part(const BufferTiming& timing);
  void flush_report_rows(int64_t before_sequence);
  std::string get_last_path() const { return parts_.back().destination.data->get_final_path(); }
  Writer* get_writer() const { return parts_.back().writer.get(); }

  Settings settings_;
  Reporter& reporter_;
  const Format& format_;
  OutputDirectory directory_;
  std::string stem_, extension_;  // of the file name in `location`
  std::vector<struct stat> inputs_;
  Stream stream_;
  std::deque<Part> parts_;
  bool is_compatible_ = false;          // the last part's writer accepts stream_
  int64_t frame_count_ = 0;             // in the last part
  std::vector<ReportRow> report_rows_;  // not yet passed to a writer
};

}  // namespace sono
