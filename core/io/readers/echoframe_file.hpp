// The framing of EchoFrame's .dat files, and the structs of its ScanParameters.mat.
#pragma once

#include "core/io/arrays/mat_file.hpp"

namespace sono::echoframe {

constexpr size_t kHeaderFieldBytes = 6 * sizeof(uint64_t);

enum class TypeCode : uint64_t { unknown, int16, float32, complex64, float64, complex128 };

struct Header {
  int64_t header_bytes = 0;
  int64_t buffer_count = 0;
  int64_t values_per_buffer = 0;
  int64_t padding_bytes = 0;               // after each buffer
  TypeCode data_type = TypeCode::unknown;  // absent from version 0 headers
};

// The format has no signature, so this returns nullopt unless every field is plausible.
std::optional<Header> parse_header(std::string_view head);

// Returns a layout with `scalar` and `part_count` set. Throws if `type` is not a sample type.
FlatLayout get_value_layout(TypeCode type);

// Returns the concatenation of all buffers, without their padding.
std::shared_ptr<ByteSource> open_buffers(const std::string& location, const Header& header,
                                         int64_t buffer_bytes);

struct Parameters {
  MatStruct probe, transmit, receive, recon;
  std::optional<MatStruct> pdi;
  int64_t frames_per_block = 0;
  int64_t transmit_count = 0;
  double frame_rate = 0;  // 0 if it was not recorded
};

Parameters read_parameters(MatFile& file);
int64_t read_count(const MatStruct& spec, const char* field);

}  // namespace sono::echoframe
