// The instruction sets that CPU kernels are compiled for. Include this before any Highway header.
#pragma once

// SSE is barely faster than the portable fallback, and SVE's sizeless vectors cannot be stored in arrays.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
