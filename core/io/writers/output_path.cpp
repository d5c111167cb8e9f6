#include "core/io/writers/output_path.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <climits>
#include <cstdio>

#include "core/base/error.hpp"

namespace sono {
namespace {

std::optional<struct stat> find_status(int directory, const std::string& name) {
  struct stat status{};
  if (fstatat(directory, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) return std::nullopt;
  return status;
}

bool is_same_file(const struct stat& a, const struct stat& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

// Any other flock() error means that the file system has no locks.
void lock_file(const UniqueFd& file, int operation, const std::string& path) {
  if (flock(file.get(), operation | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    fail(Fault::write, path,
         " is in use by another writer, in this pipeline or another process; set another location");
}

// `base_prefix` is the path of the directory `base`, from which a relative `path` starts.
OutputDirectory open_parent_at(int base, const std::string& base_prefix, const std::string& path) {
  const std::string parent = path.substr(0, path.rfind('/') + 1);
  const std::string prefix = path.starts_with('/') ? "" : base_prefix;
  UniqueFd descriptor(openat(base, parent.empty() ? "." : parent.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!descriptor) throw_write_error(prefix + path, errno);
  return {std::make_shared<const UniqueFd>(std::move(descriptor)), prefix + parent};
}

}  // namespace

void throw_write_error(const std::string& path, int code) {
  const char* remedy = "set location to a writable path";
  if (code == ENOSPC || code == EDQUOT || code == EFBIG) remedy = "free disk space, or use another disk";
  if (code == ENOENT) remedy = "create its directory first";
  if (code == EEXIST) remedy = "set another location, or overwrite=true to replace it";
  if (code == EIO) remedy = "check the disk, or record to another";
  fail(Fault::write, path, " cannot be written: ", std::generic_category().message(code), "; ", remedy);
}

OutputDirectory OutputDirectory::open_parent(const std::string& location) {
  return open_parent_at(AT_FDCWD, "", location);
}

bool OutputDirectory::contains(const std::string& name) const {
  return find_status(get_descriptor(), name).has_value();
}

NameLock::NameLock(OutputDirectory directory, const std::string& name)
    : directory_(std::move(directory)), lock_name_(concat(".", name, ".lock")) {
  constexpr int kMaxAttempts = 8;
  const int parent = directory_.get_descriptor();
  const std::string path = directory_.prefix + name;
  // The previous owner can unlink the lock file between openat() and flock().
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    constexpr int kFlags = O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    int descriptor = openat(parent, lock_name_.c_str(), O_RDWR | kFlags, 0666);
    if (descriptor < 0 && errno == EACCES)  // another user's stale lock file
      descriptor = openat(parent, lock_name_.c_str(), O_RDONLY | kFlags, 0666);
    if (descriptor < 0) throw_write_error(path, errno);
    descriptor_ = UniqueFd(descriptor);
    lock_file(descriptor_, LOCK_EX, path);
    struct stat lock_status{};
    const auto path_status = find_status(parent, lock_name_);
    if (path_status && fstat(descriptor, &lock_status) == 0 && is_same_file(lock_status, *path_status))
      return;
  }
  throw_write_error(path, EBUSY);
}

NameLock::~NameLock() { unlinkat(directory_.get_descriptor(), lock_name_.c_str(), 0); }

OutputPath::OutputPath(OutputDirectory directory, std::string name, std::vector<struct stat> inputs)
    : directory_(std::move(directory)), final_name_(std::move(name)), inputs_(std::move(inputs)) {
  resolve_links();
  lock_.emplace(directory_, final_name_);
}

void OutputPath::resolve_links() {
  constexpr int kMaxLinkDepth = 40;
  for (int depth = 0; depth < kMaxLinkDepth; ++depth) {
    std::string target(PATH_MAX, '\0');
    const ssize_t length = readlinkat(get_directory(), final_name_.c_str(), target.data(), target.size());
    if (length < 0) return;
    target.resize(length);
    // dangling link; see check_file()
    if (faccessat(get_directory(), final_name_.c_str(), F_OK, 0) != 0) return;
    directory_ = open_parent_at(get_directory(), directory_.prefix, target);
    final_name_ = target.substr(target.rfind('/') + 1);
  }
}

bool OutputPath::check_file(const std::string& name, bool overwrite) const {
  const std::string path = directory_.prefix + name;
  const auto status = find_status(get_directory(), name);
  if (!status) return false;
  if (std::ranges::any_of(inputs_, [&](const struct stat& input) { return is_same_file(input, *status); }))
    fail(Fault::write, path, " would be replaced, but this pipeline reads it; set another location");
  if (!S_ISREG(status->st_mode)) fail(Fault::write, path, " is not a regular file; set another location");
  // OutputFile and HDF5 lock the file itself, which also covers a file that was renamed while open.
  if (const UniqueFd file(openat(get_directory(), name.c_str(), O_RDONLY | O_CLOEXEC)); file)
    lock_file(file, LOCK_SH, path);
  if (!overwrite) throw_write_error(path, EEXIST);
  if (faccessat(get_directory(), name.c_str(), W_OK, 0) != 0) throw_write_error(path, errno);
  return true;
}

void OutputPath::stage(std::string staging_name) {
  staging_lock_.emplace(directory_, staging_name);
  if (check_file(staging_name, true) && unlinkat(get_directory(), staging_name.c_str(), 0) != 0)
    throw_write_error(directory_.prefix + staging_name, errno);
  staging_name_ = std::move(staging_name);
}

// Two renames are not atomic, so the old sidecar is deleted first. A data file is then never paired with the
// sidecar of another recording.
void OutputPath::promote(OutputPath& data, OutputPath* sidecar) {
  // While the old file is open, the rename does not have to free its blocks, which can take seconds.
  const UniqueFd old_data(openat(data.get_directory(), data.final_name_.c_str(), O_PATH | O_CLOEXEC));
  if (sidecar && unlinkat(sidecar->get_directory(), sidecar->final_name_.c_str(), 0) != 0 && errno != ENOENT)
    throw_write_error(sidecar->get_final_path(), errno);
  data.rename_to_final_name();
  if (sidecar) sidecar->rename_to_final_name();
  data.sync_directory();
}

void OutputPath::rename_to_final_name() {
  if (renameat(get_directory(), staging_name_.c_str(), get_directory(), final_name_.c_str()) != 0)
    throw_write_error(get_final_path(), errno);
  staging_name_.clear();
}

std::optional<mode_t> OutputPath::find_mode() const {
  const auto status = find_status(get_directory(), final_name_);
  return status ? std::optional<mode_t>(status->st_mode & 0777) : std::nullopt;
}

// Errors are ignored: a directory may be unreadable, and some file systems cannot sync one.
void OutputPath::sync_directory() const {
  const UniqueFd directory(openat(get_directory(), ".", O_RDONLY | O_CLOEXEC));
  if (directory) fsync(directory.get());
}

}  // namespace sono
