#include "core/io/readers/verasonics_buffer.hpp"

#include <algorithm>
#include <cstring>
#include <span>

#include "core/base/parallel.hpp"
#include "core/io/arrays/pair_decoder.hpp"
#include "core/io/readers/verasonics_sequence.hpp"

namespace sono::verasonics {
namespace {

class BufferRecording final : public Recording {
 public:
  BufferRecording(ReceiveBuffer buffer, Sequence sequence, const RecordingOverrides& overrides)
      : array_(std::move(buffer.array)),
        records_(sequence.records),
        row_count_(sequence.row_count),
        cycle_length_(sequence.buffer_frames_per_cycle) {
    info.format = "Verasonics";
    info.warnings = sequence.warnings;
    info.sequences = sequence.summaries;
    info.unused_fields = sequence.unused_fields;
    const PartialAcquisition& acquisition = sequence.acquisition;
    const Transmit& transmit =
        (acquisition.transmits.empty() ? acquisition.receive_settings : acquisition.transmits)[0];
    column_count_ = std::ssize(transmit.channel_map.empty() ? acquisition.channel_map : transmit.channel_map);
    validate_rows();
    const int64_t cycle_count = find_stored_cycles(buffer.newest_frame);

    // The acquisition file may replace the list of transmits, which determines the size of a stream frame.
    transmit_count_ = std::ssize(overrides.resolve_channel_acquisition(acquisition).transmits);
    if (transmit_count_ == 0 || std::ssize(records_) % transmit_count_ != 0)
      fail(Fault::settings, "a frame has ", records_.size(), " acquisitions, which is not a multiple of ",
           transmit_count_, " transmits; correct \"transmits\" in the acquisition file");
    frames_per_cycle_ = std::ssize(records_) / transmit_count_;
    info.frame_count = cycle_count * frames_per_cycle_;
    if (constexpr int64_t kMaxFrameCount = 1 << 24; info.frame_count > kMaxFrameCount)
      fail(Fault::format, array_.name, " has ", info.frame_count, " frames; the limit is ", kMaxFrameCount,
           " per file");
    const FrameTiming timing(sequence.list_frame_intervals(transmit_count_, oldest_cycle_, cycle_count));
    timing.set_rates(sequence.acquisition);

    if (sequence.q_delay > 0) pair_decoder_.emplace(sequence.q_delay);
    stored_type_ = pair_decoder_ ? DataType::float32 : array_.get_narrowest_type();
    info.frame = make_channel_stream(overrides.resolve_channel_acquisition(acquisition),
                                     pair_decoder_ ? DataType::complex64 : stored_type_, 1,
                                     pair_decoder_ ? row_count_ / 2 : row_count_);
    info.frame.axes[2].size = column_count_;
    validate(info.frame);
    info.ensemble_size = frames_per_cycle_ > 1 ? frames_per_cycle_ : 0;
    timing.set_bursts(info);
  }

  void read(int64_t first_frame, int64_t frame_count, void* output) override {
    const size_t acquisition_bytes = info.frame.bytes() / transmit_count_;
    for (int64_t records_read = 0; records_read < frame_count * transmit_count_;) {
      const int64_t position = first_frame * transmit_count_ + records_read;
      const int64_t cycle = (position / std::ssize(records_) + oldest_cycle_) % ring_cycle_count_;
      std::span records = std::span(records_).subspan(position % records_.size());
      records = records.first(std::min(std::ssize(records), frame_count * transmit_count_ - records_read));
      const int64_t buffer_frame = records[0].buffer_frame;
      const auto is_in_frame = [&](RecordLocation record) { return record.buffer_frame == buffer_frame; };
      records = {records.begin(), std::ranges::find_if_not(records, is_in_frame)};
      read_records(cycle * cycle_length_ + buffer_frame, records,
                   static_cast<char*>(output) + records_read * acquisition_bytes);
      records_read += std::ssize(records);
    }
  }

  void prefetch() override { array_.prefetch(); }

 private:
  void validate_rows() const {
    const int64_t end_row = std::ranges::max(records_, {}, &RecordLocation::first_row).first_row + row_count_;
    if (end_row > array_.get_shape().back())
      fail(Fault::format, "Receive ends at row ", end_row, ", but ", array_.name, " has ",
           array_.get_shape().back(), " rows; save both from the same run");
  }

  // Sets ring_cycle_count_ and oldest_cycle_, and returns the number of complete cycles in the ring buffer.
  int64_t find_stored_cycles(double newest_frame) {
    const int64_t frame_count = array_.get_shape().size() == 3 ? array_.get_shape()[0] : 1;
    ring_cycle_count_ = frame_count / cycle_length_;
    if (frame_count == 0 || frame_count % cycle_length_ != 0)
      fail(Fault::format, "the transmits repeat every ", cycle_length_, " buffer frames, but ", array_.name,
           " has ", frame_count, " frames; save the whole buffer");
    if (!(newest_frame >= 1 && newest_frame < static_cast<double>(frame_count))) return ring_cycle_count_;
    const auto written_count = static_cast<int64_t>(newest_frame);
    const bool has_wrapped = !is_all_zero(written_count);
    if (has_wrapped) oldest_cycle_ = ceil_div(written_count, cycle_length_) % ring_cycle_count_;
    const bool has_partial_cycle = written_count % cycle_length_ != 0;
    const int64_t cycle_count =
        has_wrapped ? ring_cycle_count_ - has_partial_cycle : written_count / cycle_length_;
    if (cycle_count == 0)
      fail(Fault::format, "lastFrame is ", written_count,
           ", so no cycle is complete; stop the sequence after a multiple of ", cycle_length_, " frames");
    if (has_partial_cycle)
      info.warnings.push_back(concat("lastFrame is ", written_count, ", within a cycle of ", cycle_length_,
                                     " buffer frames that form one image; that cycle is skipped"));
    return cycle_count;
  }

  Box make_box(int64_t buffer_frame, Range columns, Range rows) const {
    return array_.get_shape().size() == 3 ? Box{{buffer_frame, 1}, columns, rows} : Box{columns, rows};
  }

  bool is_all_zero(int64_t buffer_frame) const {
    std::vector<float> record(row_count_);
    for (int64_t column = 0; column < column_count_; ++column) {
      array_.read(make_box(buffer_frame, {column, 1}, {records_[0].first_row, row_count_}), DataType::float32,
                  record.data());
      if (std::ranges::any_of(record, [](float value) { return value != 0; })) return false;
    }
    return true;
  }

  // Reads `records` of `buffer_frame` in batches of columns. `output` is [record][column][sample].
  void read_records(int64_t buffer_frame, std::span<const RecordLocation> records, char* output) const {
    constexpr int64_t kBatchValueCount = 1 << 16;
    constexpr int64_t kTimeTagSampleCount = 2;
    const auto [min_record, max_record] = std::ranges::minmax(records, {}, &RecordLocation::first_row);
    const Range rows{min_record.first_row, max_record.first_row - min_record.first_row + row_count_};
    const Shape& chunk_shape = array_.real->chunk_shape;
    const int64_t chunk_column_count = chunk_shape.empty() ? 1 : chunk_shape[chunk_shape.size() - 2];
    const int64_t batch_size = round_up(ceil_div(kBatchValueCount, rows.count), chunk_column_count);
    const size_t value_bytes = get_element_size(stored_type_);
    const size_t record_bytes = info.frame.size("sample") * get_element_size(info.frame.type);
    const int64_t batch_count = ceil_div(column_count_, batch_size);
    parallel_for(batch_count, array_.real->is_thread_safe ? 4 : batch_count, [&](int64_t begin, int64_t end) {
      const size_t batch_bytes = std::min(batch_size, column_count_) * rows.count * value_bytes;
      const auto batch = std::make_unique_for_overwrite<char[]>(batch_bytes);
      std::vector<float> scratch;
      const int64_t end_column = std::min(column_count_, end * batch_size);
      for (int64_t column = begin * batch_size; column < end_column; ++column) {
        const Range columns{column, std::min(batch_size, column_count_ - column)};
        if (column % batch_size == 0)
          array_.read(make_box(buffer_frame, columns, rows), stored_type_, batch.get());
        for (int64_t index = 0; index < std::ssize(records); ++index) {
          const int64_t offset = column % batch_size * rows.count + records[index].first_row - rows.first;
          char* const source = batch.get() + offset * value_bytes;
          char* const destination = output + (index * column_count_ + column) * record_bytes;
          // Time tags overwrite these samples, and the workspace does not record whether they were enabled.
          if (column == 0) std::memset(source, 0, kTimeTagSampleCount * value_bytes);
          if (pair_decoder_) {
            pair_decoder_->decode(reinterpret_cast<const float*>(source), row_count_ / 2,
                                  reinterpret_cast<Complex*>(destination), scratch);
          } else {
            std::memcpy(destination, source, record_bytes);
          }
        }
      }
    });
  }

  StoredArray array_;
  std::vector<RecordLocation> records_;
  int64_t row_count_;
  int64_t cycle_length_;  // in buffer frames
  int64_t column_count_ = 0;
  int64_t ring_cycle_count_ = 0;
  int64_t oldest_cycle_ = 0;
  int64_t transmit_count_ = 0;
  int64_t frames_per_cycle_ = 0;
  std::optional<PairDecoder> pair_decoder_;
  DataType stored_type_ = DataType::int16;
};

}  // namespace

std::unique_ptr<Recording> open_buffer(ReceiveBuffer buffer, MatFile& settings, const MatStruct& receives,
                                       const RecordingOverrides& overrides) {
  const Shape& shape = buffer.array.get_shape();
  Sequence sequence = read_sequence(settings, receives, buffer.index + 1, shape[shape.size() - 2], overrides);
  return std::make_unique<BufferRecording>(std::move(buffer), std::move(sequence), overrides);
}

}  // namespace sono::verasonics
