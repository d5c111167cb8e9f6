#include "tests/support/devices.hpp"

#include <glib.h>

namespace sono::test {

bool has_gpu() {
  std::string warning;
  return get_default_device(warning).is_gpu();
}

std::filesystem::path find_sample_file(const std::string& relative_path) {
  const char* directory = g_getenv("SONO_SAMPLE_DATA");
  const auto path = std::filesystem::path(directory ? directory : "") / relative_path;
  return directory && exists(path) ? path : std::filesystem::path();
}

std::filesystem::path make_temp_directory() {
  static struct TempRoot {
    std::string path = (std::filesystem::temp_directory_path() / "sono-test-XXXXXX").string();
    int directory_count = 0;
    TempRoot() { g_mkdtemp(path.data()); }
    ~TempRoot() { std::filesystem::remove_all(path); }
  } root;
  auto directory = std::filesystem::path(root.path) / std::to_string(root.directory_count++);
  create_directory(directory);
  return directory;
}

}  // namespace sono::test
