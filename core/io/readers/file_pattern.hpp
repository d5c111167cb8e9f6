// Lists the files of a series, which match a pattern such as IQ_%03d.mat or IQ_*.mat.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace sono {

struct SeriesFile {
  std::string path;
  int64_t block_index = 0;  // from 0; the indices of missing files are skipped
};

struct SeriesListing {
  std::vector<SeriesFile> files;
  std::vector<std::string> missing_names;  // one entry for each gap
};

// Whether `location` contains %d, %0Nd or a shell wildcard.
bool is_file_pattern(const std::string& location);

// Lists matches in natural order, except JSON sidecars and `excluded_path`.
SeriesListing list_series_files(const std::string& pattern, const std::string& excluded_path = "");

}  // namespace sono
