#include "plugins/api/boundary.hpp"

#include <dlfcn.h>

#include "plugins/api/dlpack_versioned.hpp"
#include "plugins/api/gstsono-run.h"

// Weak symbols, defined only in a process that has loaded Python.
extern "C" __attribute__((weak)) int PyCapsule_IsValid(void* capsule, const char* name);
extern "C" __attribute__((weak)) void* PyCapsule_GetPointer(void* capsule, const char* name);

namespace sono {
namespace {

struct CudaDriver {
  int (*get_context)(void**) = nullptr;
  int (*set_context)(void*) = nullptr;
};

// Loading the library does not initialise CUDA.
const CudaDriver& get_driver() {
  static const CudaDriver driver = []() -> CudaDriver {
    void* library = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!library) return {};
    return {reinterpret_cast<int (*)(void**)>(dlsym(library, "cuCtxGetCurrent")),
            reinterpret_cast<int (*)(void*)>(dlsym(library, "cuCtxSetCurrent"))};
  }();
  return driver;
}

void* get_capsule_pointer(void* capsule, const char* name) {
  return PyCapsule_IsValid(capsule, name) ? PyCapsule_GetPointer(capsule, name) : nullptr;
}

}  // namespace

CudaContextGuard::CudaContextGuard() {
  if (get_driver().get_context) get_driver().get_context(&context_);
}

CudaContextGuard::~CudaContextGuard() {
  if (context_) get_driver().set_context(context_);
}

}  // namespace sono

void gst_sono_release_capsule(void* capsule) {
  const sono::CudaContextGuard guard;
  if (auto* tensor = static_cast<DLManagedTensor*>(sono::get_capsule_pointer(capsule, "dltensor")))
    tensor->deleter(tensor);
  if (auto* tensor =
          static_cast<DLManagedTensorVersioned*>(sono::get_capsule_pointer(capsule, "dltensor_versioned")))
    tensor->deleter(tensor);
  if (auto* sample = static_cast<GstSample*>(sono::get_capsule_pointer(capsule, "GstSample")))
    gst_sample_unref(sample);
}
