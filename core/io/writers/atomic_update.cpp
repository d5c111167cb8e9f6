// A signal can end a process between two write() calls, and SIGKILL also between two pages of one. Instead,
// the ranges are mapped and faulted in, and one preadv() from a memfd scatters the new bytes into them.
// That call does not check for signals.
#include "core/io/writers/atomic_update.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>

namespace sono {
namespace {

using Patch = AtomicUpdate::Patch;

int64_t get_page_size() { return sysconf(_SC_PAGESIZE); }

struct MappingDeleter {
  size_t mapped_bytes;
  void operator()(char* address) const { munmap(address, mapped_bytes); }
};
using Mapping = std::unique_ptr<char, MappingDeleter>;

// Maps the pages of `patch`, or returns null.
Mapping map_pages(const Patch& patch) {
  const int64_t page_offset = patch.offset % get_page_size();
  const size_t mapped_bytes = page_offset + patch.bytes.size();
  void* address = mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_SHARED,
                       patch.file->get_descriptor(), patch.offset - page_offset);
  if (address == MAP_FAILED) return {};
  Mapping mapping(static_cast<char*>(address), {mapped_bytes});
  // Reports a full disk as an error, where a store would raise SIGBUS. Linux before 5.14 returns EINVAL.
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which older headers lack
  if (madvise(address, mapped_bytes, kPopulateWrite) != 0 && errno != EINVAL) return {};
  return mapping;
}

bool apply_through_mappings(std::vector<Patch>& patches) {
  std::vector<iovec> sources;
  ssize_t total_bytes = 0;
  for (Patch& patch : patches) {
    sources.push_back({patch.bytes.data(), patch.bytes.size()});
    total_bytes += std::ssize(patch.bytes);
  }
  rlimit limit{};  // RLIMIT_FSIZE also applies to a memfd
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && static_cast<rlim_t>(total_bytes) > limit.rlim_cur) return false;
  const int patch_count = static_cast<int>(patches.size());
  const UniqueFd source(memfd_create("sono-update", MFD_CLOEXEC));
  if (!source || writev(source.get(), sources.data(), patch_count) != total_bytes) return false;

  std::vector<Mapping> mappings;
  std::vector<iovec> targets;
  for (const Patch& patch : patches) {
    mappings.push_back(map_pages(patch));
    if (!mappings.back()) return false;
    targets.push_back({mappings.back().get() + patch.offset % get_page_size(), patch.bytes.size()});
  }
  return preadv(source.get(), targets.data(), patch_count, 0) == total_bytes;
}

}  // namespace

void AtomicUpdate::add(OutputFile& file, int64_t offset, std::string bytes) {
  if (!bytes.empty()) patches_.push_back({&file, offset, std::move(bytes)});
}

void AtomicUpdate::apply() {
  std::vector<Patch> patches = std::exchange(patches_, {});
  const bool is_one_page =
      patches.size() == 1 && patches[0].offset + std::ssize(patches[0].bytes) <= get_page_size();
  if (patches.empty() || (!is_one_page && apply_through_mappings(patches))) return;
  for (const Patch& patch : patches) patch.file->write_at(patch.offset, patch.bytes);
}

}  // namespace sono
