// The entry and exit code of the C API's functions. See plugins/base/error_policy.hpp.
#pragma once

#include "plugins/base/error_policy.hpp"

namespace sono {

// Restores the calling thread's current CUDA context, which any use of a GPU changes.
class CudaContextGuard {
 public:
  CudaContextGuard();
  ~CudaContextGuard();
  CudaContextGuard(const CudaContextGuard&) = delete;
  CudaContextGuard& operator=(const CudaContextGuard&) = delete;

 private:
  void* context_ = nullptr;
};

// Runs `body`. If it throws, sets `error` and returns null or false.
template <class Body>
auto run_api_call(GError** error, Body body) noexcept -> decltype(body()) {
  const CudaContextGuard guard;
  try {
    return body();
  } catch (const std::exception& exception) {
    g_set_error_literal(error, GST_LIBRARY_ERROR, GST_LIBRARY_ERROR_FAILED, exception.what());
    return {};
  }
}

}  // namespace sono
