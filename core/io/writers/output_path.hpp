// The name of an output file: relative to an open directory, and locked against other writers.
#pragma once

#include <sys/stat.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/unique_fd.hpp"

namespace sono {

// Throws Fault::write with `path`, the text of the errno value `code`, and a remedy.
[[noreturn]] void throw_write_error(const std::string& path, int code);

// Stays valid if the directory is renamed or the working directory changes.
struct OutputDirectory {
  static OutputDirectory open_parent(const std::string& location);

  bool contains(const std::string& name) const;
  int get_descriptor() const { return descriptor->get(); }

  std::shared_ptr<const UniqueFd> descriptor;
  std::string prefix;  // precedes a file name in messages; empty, or ends in "/"
};

// An exclusive flock() on the file .NAME.lock, which is removed on release.
class NameLock {
 public:
  NameLock(OutputDirectory directory, const std::string& name);
  ~NameLock();
  NameLock(const NameLock&) = delete;
  NameLock& operator=(const NameLock&) = delete;

 private:
  OutputDirectory directory_;
  std::string lock_name_;
  UniqueFd descriptor_;
};

class OutputPath {
 public:
  // Resolves symbolic links in `name`. Throws if another writer holds its lock. `inputs` identifies the
  // pipeline's input files, which are never replaced.
  OutputPath(OutputDirectory directory, std::string name, std::vector<struct stat> inputs);

  // Returns whether the final name exists. Throws if that file must not be replaced.
  bool check_existing_file(bool overwrite) const { return check_file(final_name_, overwrite); }
  // Redirects the output to `staging_name` until promote(). Removes an earlier file of that name.
  void stage(std::string staging_name);
  bool is_staged() const { return !staging_name_.empty(); }
  // Renames the staged `data` and `sidecar` (or null) to their final names.
  static void promote(OutputPath& data, OutputPath* sidecar);

  int get_directory() const { return directory_.get_descriptor(); }
  const std::string& get_name() const { return is_staged() ? staging_name_ : final_name_; }
  std::string get_path() const { return directory_.prefix + get_name(); }
  std::string get_final_path() const { return directory_.prefix + final_name_; }
  // Returns the permission bits of the file that this output replaces, if any.
  std::optional<mode_t> find_mode() const;
  void sync_directory() const;

 private:
  void resolve_links();
  bool check_file(const std::string& name, bool overwrite) const;
  void rename_to_final_name();

  OutputDirectory directory_;
  std::string final_name_, staging_name_;
  std::vector<struct stat> inputs_;
  std::optional<NameLock> lock_, staging_lock_;
};

}  // namespace sono
