#include "core/io/arrays/inflate_stream.hpp"

#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "core/base/error.hpp"
#include "core/io/arrays/scratch_storage.hpp"

namespace sono {
namespace {

constexpr int64_t kBlockBytes = 1 << 18;
constexpr int64_t kMaxMemoryBytes = 128 << 20;  // larger streams are decoded into a temporary file
constexpr int64_t kMaxDeflateRatio = 1032;

[[noreturn]] void throw_damaged(const CompressedStream& stream) {
  fail(Fault::read, "the file is damaged or truncated (the compressed stream at byte ", stream.range.first,
       " is invalid or fails its checksum); copy or save it again");
}

class Inflater {
 public:
  Inflater(const CompressedStream& stream, int64_t input_block_bytes)
      : stream_(stream), input_(std::min(input_block_bytes, stream.range.count)) {
    isal_inflate_init(state_.get());
    state_->crc_flag = is_gzip() ? ISAL_GZIP : ISAL_ZLIB;
  }

  // Returns fewer than `byte_count` bytes only at the end of the stream, once its checksum is verified.
  int64_t read(char* output, int64_t byte_count) {
    int64_t bytes_read = read_member(output, byte_count);
    while (bytes_read < byte_count && start_next_member())
      bytes_read += read_member(output + bytes_read, byte_count - bytes_read);
    return bytes_read;
  }

  // Like read(), but stops at the end of the current gzip member.
  int64_t read_member(char* output, int64_t byte_count) {
    int64_t bytes_read = 0;
    while (bytes_read < byte_count && state_->block_state != ISAL_BLOCK_FINISH) {
      if (state_->avail_in == 0) refill_input();
      const uint32_t input_bytes = state_->avail_in;
      const auto capacity = static_cast<uint32_t>(std::min(byte_count - bytes_read, kBlockBytes));
      state_->next_out = reinterpret_cast<uint8_t*>(output + bytes_read);
      state_->avail_out = capacity;
      if (isal_inflate(state_.get()) != ISAL_DECOMP_OK) throw_damaged(stream_);
      const bool has_progressed = state_->avail_in < input_bytes || state_->avail_out < capacity;
      if (!has_progressed && state_->block_state != ISAL_BLOCK_FINISH) throw_damaged(stream_);
      bytes_read += capacity - state_->avail_out;
    }
    return bytes_read;
  }

 private:
  bool is_gzip() const { return stream_.format == CompressedStream::Format::gzip; }

  // Continues from the first byte that the decoder has not consumed.
  void refill_input() {
    input_offset_ -= state_->avail_in;
    const int64_t refill_bytes = std::min(std::ssize(input_), stream_.range.count - input_offset_);
    stream_.file->read(stream_.range.first + input_offset_, refill_bytes, input_.data());
    input_offset_ += refill_bytes;
    state_->next_in = input_.data();
    state_->avail_in = static_cast<uint32_t>(refill_bytes);
  }

  bool start_next_member() {
    constexpr uint32_t kHeaderBytes = 1024;  // ISA-L needs a member's header in one input block
    constexpr uint8_t kGzipMagic = 0x1f;
    if (!is_gzip()) return false;
    if (state_->avail_in < kHeaderBytes) refill_input();
    if (state_->avail_in == 0 || *state_->next_in != kGzipMagic) return false;
    isal_inflate_reset(state_.get());
    state_->crc_flag = ISAL_GZIP;
    return true;
  }

  const CompressedStream& stream_;
  std::unique_ptr<inflate_state> state_ = std::make_unique<inflate_state>();
  std::vector<uint8_t> input_;
  int64_t input_offset_ = 0;
};

class InflateStream final : public ByteSource {
 public:
  InflateStream(CompressedStream stream, int64_t byte_count)
      : stream_(std::move(stream)), byte_count_(byte_count) {
    if (byte_count_ / kMaxDeflateRatio > stream_.range.count) throw_damaged(stream_);
  }

  int64_t size() const override { return byte_count_; }

  void read(int64_t offset, int64_t byte_count, void* output) override {
    if (!is_decoded_) decode_once();
    if (offset < 0 || byte_count > decoded_bytes_ - offset) throw_damaged(stream_);
    if (byte_count > 0) storage_->read(offset, byte_count, static_cast<char*>(output));
  }

 private:
  void decode_once() {
    const std::scoped_lock guard(mutex_);
    if (is_decoded_) return;
    if (error_) std::rethrow_exception(error_);
    try {
      decode_into_storage();
    } catch (const Error&) {
      error_ = std::current_exception();
      throw;
    }
    is_decoded_ = true;
  }

  void decode_into_storage() {
    storage_ = (byte_count_ <= kMaxMemoryBytes ? allocate_scratch_memory : create_scratch_file)(byte_count_);
    Inflater inflater(stream_, kBlockBytes);
    const auto block = std::make_unique_for_overwrite<char[]>(kBlockBytes);
    decoded_bytes_ = 0;
    if (char* data = storage_->get_data()) decoded_bytes_ = inflater.read(data, byte_count_);
    while (const auto bytes_read =
               inflater.read(block.get(), std::min(kBlockBytes, byte_count_ - decoded_bytes_))) {
      storage_->write(decoded_bytes_, bytes_read, block.get());
      decoded_bytes_ += bytes_read;
    }
    // Discards any output past byte_count_, to reach and verify the checksum.
    while (inflater.read_member(block.get(), kBlockBytes) > 0) continue;
  }

  CompressedStream stream_;
  int64_t byte_count_;
  std::mutex mutex_;
  std::atomic<bool> is_decoded_ = false;
  std::exception_ptr error_;
  std::unique_ptr<ScratchStorage> storage_;
  int64_t decoded_bytes_ = 0;
};

}  // namespace

std::string inflate_prefix(const CompressedStream& stream, int64_t byte_count) {
  constexpr int64_t kInputBlockBytes = 4096;
  std::string prefix(byte_count, 0);
  prefix.resize(Inflater(stream, kInputBlockBytes).read(prefix.data(), byte_count));
  return prefix;
}

std::shared_ptr<ByteSource> open_inflate_stream(CompressedStream stream, int64_t byte_count) {
  return std::make_shared<InflateStream>(std::move(stream), byte_count);
}

}  // namespace sono
