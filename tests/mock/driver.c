// Replaces libcuda.so.1 beside the mock GPU. cuInit() returns the CUresult in SONO_MOCK_INIT_RESULT, or 0.
#include <stdlib.h>

int cuInit([[maybe_unused]] unsigned flags) {
  const char* result = getenv("SONO_MOCK_INIT_RESULT");
  return result ? (int)strtol(result, nullptr, 10) : 0;
}
