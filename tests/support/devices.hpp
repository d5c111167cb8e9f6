// Runs one test body on the CPU and on the GPU:
//
//   using Power = OnEachDevice;  SONO_ON_EACH_DEVICE(Power);
//   TEST_P(Power, MatchesReference) { run_chain(with_device("sonopowerdoppler"), ...); }
#pragma once

#include <gtest/gtest.h>

#include <filesystem>

#include "core/device/device.hpp"

namespace sono::test {

bool has_gpu();

// Resolves `relative_path` against SONO_SAMPLE_DATA. Returns an empty path if the file does not exist.
std::filesystem::path find_sample_file(const std::string& relative_path);

// Creates an empty directory that is removed at process exit.
std::filesystem::path make_temp_directory();

class OnEachDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() != "cpu" && !has_gpu()) GTEST_SKIP() << "no GPU";
  }
  static Device& get_device() { return sono::get_device(GetParam()); }
  // Adds the device property to an element's description.
  static std::string with_device(const std::string& element) { return element + " device=" + GetParam(); }
};

#define SONO_ON_EACH_DEVICE(Suite)                                               \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values<std::string>("cpu", "cuda"), \
                           [](const auto& info) { return info.param; })

}  // namespace sono::test
