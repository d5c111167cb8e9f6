#include "core/io/readers/echoframe_file.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace sono::echoframe {
namespace {

class UnpaddedByteSource final : public ByteSource {
 public:
  UnpaddedByteSource(std::shared_ptr<ByteSource> file, const Header& header, int64_t buffer_bytes)
      : file_(std::move(file)), header_(header), buffer_bytes_(buffer_bytes) {
    const int64_t stored_buffer_count =
        (file_->size() - header.header_bytes + header.padding_bytes) / (buffer_bytes + header.padding_bytes);
    if (stored_buffer_count < header.buffer_count)
      fail(Fault::read, "the file is truncated: it has ", stored_buffer_count, " of its ",
           header.buffer_count, " buffers; copy it again");
  }

  int64_t size() const override { return header_.buffer_count * buffer_bytes_; }

  void read(int64_t offset, int64_t byte_count, void* output) override {
    for (int64_t position = offset, chunk_size = 0; position < offset + byte_count; position += chunk_size) {
      chunk_size = std::min(offset + byte_count - position, buffer_bytes_ - position % buffer_bytes_);
      const int64_t skipped_bytes = header_.header_bytes + position / buffer_bytes_ * header_.padding_bytes;
      file_->read(position + skipped_bytes, chunk_size, static_cast<char*>(output) + (position - offset));
    }
  }

 private:
  std::shared_ptr<ByteSource> file_;
  Header header_;
  int64_t buffer_bytes_;
};

MatStruct require_struct(MatFile& file, const char* name) {
  if (auto spec = file.find_struct(name)) return std::move(*spec);
  fail(Fault::format, name, " is missing from ScanParameters.mat; use the file saved with the recording");
}

}  // namespace

std::optional<Header> parse_header(std::string_view head) {
  constexpr uint64_t kMaxSectorBytes = 1 << 20, kMaxCount = uint64_t{1} << 40, kMaxTypeCode = 7;
  std::array<uint64_t, 6> fields{};
  if (head.size() < kHeaderFieldBytes) return std::nullopt;
  head.copy(reinterpret_cast<char*>(fields.data()), kHeaderFieldBytes);
  const auto [version, header_bytes, buffer_count, values_per_buffer, padding_bytes, type_code] = fields;
  const bool has_type = version == 1 && header_bytes >= kHeaderFieldBytes;
  const bool is_header_size_valid = header_bytes >= kHeaderFieldBytes - sizeof type_code &&
                                    header_bytes <= kMaxSectorBytes && header_bytes % sizeof(uint64_t) == 0;
  if (version > 1 || !is_header_size_valid || (has_type && type_code > kMaxTypeCode)) return std::nullopt;
  if (values_per_buffer == 0 || std::max(buffer_count, values_per_buffer) > kMaxCount) return std::nullopt;
  if (padding_bytes > kMaxSectorBytes) return std::nullopt;
  return Header{static_cast<int64_t>(header_bytes), static_cast<int64_t>(buffer_count),
                static_cast<int64_t>(values_per_buffer), static_cast<int64_t>(padding_bytes),
                has_type ? static_cast<TypeCode>(type_code) : TypeCode::unknown};
}

FlatLayout get_value_layout(TypeCode type) {
  switch (type) {
    case TypeCode::int16: return {Scalar::int16};
    case TypeCode::float32: return {Scalar::float32};
    case TypeCode::complex64: return {Scalar::float32, 2};
    case TypeCode::complex128: return {Scalar::float64, 2};
    default:
      fail(Fault::format, "this EchoFrame file has data type ", std::to_underlying(type),
           ", which is time tags or bfloat16; set location to bf_acq.dat, pdi_acq.dat or rf_acq.dat");
  }
}

std::shared_ptr<ByteSource> open_buffers(const std::string& location, const Header& header,
                                         int64_t buffer_bytes) {
  return std::make_shared<UnpaddedByteSource>(open_byte_source(location), header, buffer_bytes);
}

int64_t read_count(const MatStruct& spec, const char* field) {
  constexpr double kMaxCount = 1 << 22;
  const double count = spec.get_number(field);
  if (!(count >= 1 && count <= kMaxCount && count == std::floor(count)))
    spec.throw_invalid(field, "is ", count, "; expected an integer from 1 to ", kMaxCount);
  return static_cast<int64_t>(count);
}

Parameters read_parameters(MatFile& file) {
  Parameters parameters{require_struct(file, "ProbeSpec"), require_struct(file, "TransmitSpec"),
                        require_struct(file, "ReceiveSpec"), require_struct(file, "ReconSpec"),
                        file.find_struct("PDISpec")};
  const MatStruct& receive = parameters.receive;
  parameters.frames_per_block = read_count(receive, "nRepeats");
  parameters.transmit_count = std::ssize(parameters.transmit.get_numbers("steerX"));  // in older recordings
  if (parameters.transmit_count == 0) parameters.transmit_count = read_count(receive, "nTransmissions");
  if (const double interval_us = receive.get_number("transmitReceiveTimeMus", 0); interval_us > 0)
    parameters.frame_rate = 1e6 / (interval_us * static_cast<double>(parameters.transmit_count));
  return parameters;
}

}  // namespace sono::echoframe
