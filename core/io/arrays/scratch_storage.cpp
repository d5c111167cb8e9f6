#include "core/io/arrays/scratch_storage.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "core/base/error.hpp"
#include "core/base/unique_fd.hpp"

namespace sono {
namespace {

class ScratchMemory final : public ScratchStorage {
 public:
  explicit ScratchMemory(int64_t byte_count) : byte_count_(std::max<int64_t>(byte_count, 1)) {
    void* mapping = mmap(nullptr, byte_count_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
      fail(Fault::memory, "decompression needs ", format_bytes(byte_count_), ", more memory than is free");
    // Page faults on 4 KiB pages would take a third of the decompression time.
    madvise(mapping, byte_count_, MADV_HUGEPAGE);
    data_ = static_cast<char*>(mapping);
  }
  ~ScratchMemory() override { munmap(data_, byte_count_); }
  ScratchMemory(const ScratchMemory&) = delete;
  ScratchMemory& operator=(const ScratchMemory&) = delete;

  char* get_data() override { return data_; }
  void write(int64_t offset, int64_t byte_count, const char* input) override {
    std::memcpy(data_ + offset, input, byte_count);
  }
  void read(int64_t offset, int64_t byte_count, char* output) const override {
    std::memcpy(output, data_ + offset, byte_count);
  }

 private:
  size_t byte_count_;
  char* data_ = nullptr;
};

class ScratchFile final : public ScratchStorage {
 public:
  explicit ScratchFile(int64_t byte_count) {
    // The default is not /tmp, which is often a tmpfs and so uses memory.
    const char* tmpdir = std::getenv("TMPDIR");
    directory_ = tmpdir && *tmpdir ? tmpdir : "/var/tmp";
    std::error_code error;
    const auto space = std::filesystem::space(directory_, error);
    if (!error && space.available >= static_cast<uintmax_t>(byte_count))
      fd_ = UniqueFd(open(directory_.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR));
    if (!fd_) fd_ = UniqueFd(memfd_create("sono-scratch", MFD_CLOEXEC));
    if (!fd_) throw_error(errno);
  }

  void write(int64_t offset, int64_t byte_count, const char* data) override {
    transfer_all(pwrite, offset, byte_count, data);
  }
  void read(int64_t offset, int64_t byte_count, char* data) const override {
    transfer_all(pread, offset, byte_count, data);
  }

 private:
  void transfer_all(auto system_call, int64_t offset, int64_t byte_count, auto* data) const {
    for (int64_t position = 0; position < byte_count;) {
      const ssize_t result =
          system_call(fd_.get(), data + position, byte_count - position, offset + position);
      if (result < 0 && errno == EINTR) continue;
      if (result <= 0) throw_error(result < 0 ? errno : EIO);
      position += result;
    }
  }

  [[noreturn]] void throw_error(int error_number) const {
    fail(Fault::read, "the temporary file for decompressed data in ", directory_, " failed (",
         std::generic_category().message(error_number), "); set TMPDIR to a directory with free space");
  }

  std::string directory_;
  UniqueFd fd_;
};

}  // namespace

std::unique_ptr<ScratchStorage> allocate_scratch_memory(int64_t byte_count) {
  return std::make_unique<ScratchMemory>(byte_count);
}

std::unique_ptr<ScratchStorage> create_scratch_file(int64_t byte_count) {
  return std::make_unique<ScratchFile>(byte_count);
}

}  // namespace sono
