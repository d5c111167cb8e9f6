// The CPU and the CUDA module register plans for the same jobs. The test needs no GPU.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <cstdlib>

#include "core/device/device.hpp"

namespace sono::test {
namespace {

TEST(PlanRegistry, EveryJobHasACudaPlan) {
  const char* path = std::getenv("SONO_CUDA_MODULE");
  if (!path) GTEST_SKIP() << "SONO_CUDA_MODULE is unset: the build has no CUDA module";
  void* module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  ASSERT_NE(module, nullptr) << dlerror();
  void* symbol = dlsym(module, "_ZN4sono4cuda16get_gpu_registryEv");  // sono::cuda::get_gpu_registry()
  ASSERT_NE(symbol, nullptr) << dlerror();
  const PlanRegistry& gpu_registry = reinterpret_cast<PlanRegistry& (*)()>(symbol)();

  const std::vector<std::string> job_names = get_cpu_registry().get_job_names();
  ASSERT_THAT(job_names, testing::Contains(testing::HasSubstr("DasJob")));
  EXPECT_THAT(gpu_registry.get_job_names(), testing::UnorderedElementsAreArray(job_names));
}

}  // namespace
}  // namespace sono::test
