#include <thread>

#include "core/base/parallel.hpp"
#include "core/device/cpu_targets.hpp"
#include "tests/bench/peak_rates.hpp"
#include "tests/bench/timing.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tests/bench/cpu_rate.cpp"
#include <hwy/foreach_target.h>  // before highway.h
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sono::bench::HWY_NAMESPACE {  // NOLINT(google-readability-namespace-comments)

// Returns the operation count. Ten independent dependency chains hide the latency of a multiply-add.
double run_multiply_adds(float seed, float& sink) {
  namespace hn = hwy::HWY_NAMESPACE;
  constexpr int kChainCount = 10, kIterationCount = 1 << 18;
  const hn::ScalableTag<float> tag;
  const auto factor = hn::Set(tag, seed);
  decltype(hn::Zero(tag)) chains[kChainCount];
  for (int i = 0; i < kChainCount; ++i) chains[i] = hn::Set(tag, static_cast<float>(i));
  for (int iteration = 0; iteration < kIterationCount; ++iteration)
#pragma GCC unroll 10
    for (auto& chain : chains) chain = hn::MulAdd(chain, factor, factor);
#pragma GCC unroll 10
  for (const auto& chain : chains) sink += hn::GetLane(chain);
  return 2.0 * kChainCount * kIterationCount * static_cast<double>(hn::Lanes(tag));
}

}  // namespace sono::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sono::bench {

HWY_EXPORT(run_multiply_adds);

double measure_cpu_fp32_flops() {
  const int64_t chunk_count = int64_t{8} * std::thread::hardware_concurrency();
  std::vector<float> sinks(chunk_count);
  const double operations_per_chunk = HWY_DYNAMIC_DISPATCH(run_multiply_adds)(0.5F, sinks[0]);
  const double elapsed_ms = measure_queue_ms(get_cpu_device(), [&](Queue&) {
    parallel_for(chunk_count, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) HWY_DYNAMIC_DISPATCH(run_multiply_adds)(0.5F, sinks[i]);
    });
  });
  return 1e3 * operations_per_chunk * static_cast<double>(chunk_count) / elapsed_ms;
}

}  // namespace sono::bench
#endif
