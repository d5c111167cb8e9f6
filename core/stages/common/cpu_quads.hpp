// A transposing load, for kernels that Highway compiles once per instruction set. Include it after highway.h.
#if defined(SONO_CPU_QUADS) == defined(HWY_TARGET_TOGGLE)
#ifdef SONO_CPU_QUADS
#undef SONO_CPU_QUADS
#else
#define SONO_CPU_QUADS
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sono::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

#if HWY_TARGET == HWY_SCALAR

template <class D, class GetQuad>
HWY_INLINE void load_quads(D d, const GetQuad& get_quad, hn::Vec<D>* parts) {
  for (int k = 0; k < 4; ++k) parts[k] = hn::LoadU(d, get_quad(0) + k);
}

#else

// Concatenates the quads (groups of 4 values) of lanes `first_lane`, `first_lane` + 4 and so on.
template <class D, class GetQuad>
HWY_INLINE hn::Vec<D> join_quads(D d, size_t first_lane, const GetQuad& get_quad) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, get_quad(first_lane));
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, join_quads(half, first_lane + hn::MaxLanes(half), get_quad),
                       join_quads(half, first_lane, get_quad));
  }
}

// Sets lane i of parts[k] to get_quad(i)[k] without a gather. Requires at least four 32-bit lanes.
template <class D, class GetQuad>
HWY_INLINE void load_quads(D d, const GetQuad& get_quad, hn::Vec<D>* parts) {
  const auto q0 = join_quads(d, 0, get_quad), q1 = join_quads(d, 1, get_quad);
  const auto q2 = join_quads(d, 2, get_quad), q3 = join_quads(d, 3, get_quad);
  const auto low02 = hn::InterleaveLower(d, q0, q2), high02 = hn::InterleaveUpper(d, q0, q2);
  const auto low13 = hn::InterleaveLower(d, q1, q3), high13 = hn::InterleaveUpper(d, q1, q3);
  parts[0] = hn::InterleaveLower(d, low02, low13);
  parts[1] = hn::InterleaveUpper(d, low02, low13);
  parts[2] = hn::InterleaveLower(d, high02, high13);
  parts[3] = hn::InterleaveUpper(d, high02, high13);
}

#endif

}  // namespace sono::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
