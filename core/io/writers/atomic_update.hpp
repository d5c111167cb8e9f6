// Overwrites byte ranges in several files so that a killed process leaves all of them changed, or none.
#pragma once

#include "core/io/writers/output_file.hpp"

namespace sono {

class AtomicUpdate {
 public:
  struct Patch {
    OutputFile* file;
    int64_t offset;
    std::string bytes;
  };

  // The range at `offset` must lie within the current size of `file`. Later patches override earlier ones.
  void add(OutputFile& file, int64_t offset, std::string bytes);
  // On a file system without shared writable mappings, this writes the patches in order and is not atomic.
  void apply();

 private:
  std::vector<Patch> patches_;
};

}  // namespace sono
