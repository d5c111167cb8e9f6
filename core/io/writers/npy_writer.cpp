#include <format>

#include "core/base/error.hpp"
#include "core/io/writers/frame_splitter.hpp"
#include "core/io/writers/series_writer.hpp"

namespace sono {
namespace {

constexpr size_t kHeaderBytes = 256;  // fits any shape, so the header can be rewritten in place

std::vector<std::string> get_axis_order(const Stream& stream) {
  if (stream.has_axis("sample")) return {"transmit", "channel", "sample"};
  return get_frame_axes(stream);
}

class NpyArrayWriter final : public ArrayWriter {
 public:
  NpyArrayWriter(OutputFile& file, const Stream& stream)
      : splitter_(get_axis_order(stream)), type_(stream.type), file_(file) {
    for (const int64_t axis_size : splitter_.get_shape(stream)) shape_ += std::format(", {}", axis_size);
    file.resize(kHeaderBytes);
  }

  void append(const Stream& stream, const void* data) override {
    const bool needs_widening = type_ == DataType::complex_int16;  // NumPy has no complex integers
    const int64_t value_count = get_frame_value_count(stream);
    const size_t frame_bytes = value_count * get_element_size(needs_widening ? DataType::complex64 : type_);
    splitter_.split(stream, data, [&](const void* frame) {
      const auto* integers = static_cast<const int16_t*>(frame);
      if (needs_widening) float_buffer_.assign(integers, integers + 2 * value_count);
      file_.append(view_bytes(needs_widening ? float_buffer_.data() : frame, frame_bytes));
    });
  }

  void prepare_update(const FrameTimes& times, AtomicUpdate& update) override {
    const char* type = type_ == DataType::int16 ? "<i2" : type_ == DataType::float32 ? "<f4" : "<c8";
    std::string header("\x93NUMPY\1\0\xf6\0", 10);  // version 1.0, then the remaining header length (246)
    header += std::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}", type,
                          times.get_frame_count(), shape_);
    header.resize(kHeaderBytes, ' ');
    header.back() = '\n';
    update.add(file_, 0, std::move(header));
  }

 private:
  FrameSplitter splitter_;
  std::string shape_;  // the frame's dimensions, each preceded by ", "
  DataType type_;
  OutputFile& file_;
  std::vector<float> float_buffer_;
};

}  // namespace

void check_npy_stream(const Stream& stream) {
  if (stream.has_axis("raw"))
    fail(Fault::format, ".npy cannot store channel data in a raw vendor layout; record it as .sono");
}

std::unique_ptr<Writer> make_npy_writer(const Destination& destination, const Stream& stream) {
  std::vector<std::string> axes = get_axis_order(stream);
  axes.insert(axes.begin(), "frame");
  return make_series_writer(destination, stream, SidecarStyle::plain, std::move(axes),
                            [&](OutputFile& file) { return std::make_unique<NpyArrayWriter>(file, stream); });
}

}  // namespace sono
