#include "core/io/writers/output_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdio>

#include "core/base/error.hpp"

namespace sono {
namespace {

bool has_links(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 && status.st_nlink > 0;
}

// Returns 0, or -1 with errno set.
int rename_without_replacing(int directory, const char* old_name, const char* new_name) {
  const int result = renameat2(directory, old_name, directory, new_name, RENAME_NOREPLACE);
  if (result == 0 || (errno != EINVAL && errno != ENOSYS)) return result;
  // NFS does not support the flag.
  if (faccessat(directory, new_name, F_OK, 0) != 0) return renameat(directory, old_name, directory, new_name);
  errno = EEXIST;
  return -1;
}

}  // namespace

// `path` holds the name lock, so an existing temporary file can only be a stale one from a killed process.
OutputFile::OutputFile(const OutputPath& path)
    : path_(path), temporary_name_(concat(".", path.get_name(), ".tmp")) {
  unlinkat(path.get_directory(), temporary_name_.c_str(), 0);
  const std::optional<mode_t> mode = path.find_mode();
  const int descriptor = openat(path.get_directory(), temporary_name_.c_str(),
                                O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode.value_or(0666));
  if (descriptor < 0) throw_write_error(path.get_path(), errno);
  descriptor_ = UniqueFd(descriptor);
  if (mode) fchmod(descriptor, *mode);
  flock(descriptor, LOCK_EX | LOCK_NB);
  has_link_count_ = has_links(descriptor);
}

OutputFile::~OutputFile() {
  if (!temporary_name_.empty()) unlinkat(path_.get_directory(), temporary_name_.c_str(), 0);
  flock(get_descriptor(), LOCK_UN);  // a forked child shares the lock, and may outlive this descriptor
}

void OutputFile::publish(bool replace) {
  if (temporary_name_.empty()) return;
  const int directory = path_.get_directory();
  const char* name = path_.get_name().c_str();
  const int result = replace ? renameat(directory, temporary_name_.c_str(), directory, name)
                             : rename_without_replacing(directory, temporary_name_.c_str(), name);
  if (result != 0) throw_write_error(path_.get_path(), errno);
  temporary_name_.clear();
}

// Exceeding RLIMIT_FSIZE would raise SIGXFSZ, which kills the process.
void OutputFile::check_size_limit(int64_t file_size) const {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && static_cast<rlim_t>(file_size) > limit.rlim_cur)
    throw_write_error(path_.get_path(), EFBIG);
}

void OutputFile::write_at(int64_t offset, std::string_view bytes) {
  check_size_limit(offset + std::ssize(bytes));
  while (!bytes.empty()) {
    const ssize_t written_bytes =
        TEMP_FAILURE_RETRY(pwrite(get_descriptor(), bytes.data(), bytes.size(), offset));
    if (written_bytes <= 0) throw_write_error(path_.get_path(), written_bytes < 0 ? errno : ENOSPC);
    bytes.remove_prefix(written_bytes);
    offset += written_bytes;
    size_ = std::max(size_, offset);
  }
}

void OutputFile::read_at(int64_t offset, void* output, size_t byte_count) const {
  for (char* position = static_cast<char*>(output); byte_count > 0;) {
    const ssize_t read_bytes = TEMP_FAILURE_RETRY(pread(get_descriptor(), position, byte_count, offset));
    if (read_bytes <= 0) throw_write_error(path_.get_path(), read_bytes < 0 ? errno : EIO);
    position += read_bytes;
    offset += read_bytes;
    byte_count -= read_bytes;
  }
}

void OutputFile::resize(int64_t file_size) {
  check_size_limit(file_size);
  if (ftruncate(get_descriptor(), file_size) != 0) throw_write_error(path_.get_path(), errno);
  size_ = file_size;
}

void OutputFile::check_linked() const {
  if (has_link_count_ && !has_links(get_descriptor()))
    fail(Fault::write, path_.get_path(), " was deleted or replaced during the recording; record it again");
}

void OutputFile::sync() const {
  if (fdatasync(get_descriptor()) != 0 && errno != EINVAL) throw_write_error(path_.get_path(), errno);
}

}  // namespace sono
