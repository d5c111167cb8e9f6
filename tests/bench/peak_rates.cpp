#include "tests/bench/peak_rates.hpp"

#include <utility>

#include "tests/bench/timing.hpp"
#include "tests/bench/workload.hpp"

#ifdef SONO_HAS_CUDA
#include <cublas_v2.h>

#include "core/base/error.hpp"
#endif

namespace sono::bench {
namespace {

#ifdef SONO_HAS_CUDA
// Times a large cuBLAS GEMM. The operands are random, because zeros draw less power and run faster.
double measure_gpu_flops(Device& device, ArithmeticType arithmetic, const Memory& memory) {
  const int n = arithmetic == ArithmeticType::fp16 ? 8192 : 4096;
  const cudaDataType type = std::array{CUDA_R_16F, CUDA_R_32F, CUDA_R_64F}.at(std::to_underlying(arithmetic));
  const bool is_fp64 = arithmetic == ArithmeticType::fp64;
  const double alpha_beta_fp64[] = {1, 0};
  const float alpha_beta_fp32[] = {1, 0};
  const auto get_scalar = [&](int i) {
    return is_fp64 ? static_cast<const void*>(alpha_beta_fp64 + i) : alpha_beta_fp32 + i;
  };
  cublasHandle_t handle = nullptr;
  cublasCreate(&handle);
  const double elapsed_ms = measure_queue_ms(device, [&](Queue& queue) {
    cublasSetStream(handle, static_cast<cudaStream_t>(queue.get_native_handle()));
    if (cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, n, n, n, get_scalar(0), memory.data(), type, n,
                     memory.data(), type, n, get_scalar(1), memory.data<char>() + memory.bytes() / 2, type, n,
                     is_fp64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                     CUBLAS_GEMM_DEFAULT) != CUBLAS_STATUS_SUCCESS)
      fail(Fault::device, "cublasGemmEx failed while measuring the peak rate");
  });
  cublasDestroy(handle);
  return 2e3 * n * n * n / elapsed_ms;
}
#endif

}  // namespace

double PeakRates::compute_min_ms(double bytes, double operation_count, ArithmeticType arithmetic) const {
  return 1e3 * std::max(bytes / copy_bandwidth, operation_count / flops.at(std::to_underlying(arithmetic)));
}

PeakRates measure_peak_rates(Device& device) {
  constexpr size_t kBufferBytes = 512 << 20;
  const Memory host_memory = device.allocate(kBufferBytes, MemoryLocation::host),
               device_memory = device.allocate(2 * kBufferBytes);
  // These bit patterns are normal numbers of either sign in fp16, fp32 and fp64.
  for (uint32_t i = 0, state = 1; i < kBufferBytes / 2; ++i)
    host_memory.data<uint16_t>()[i] = ((state = state * 1664525 + 1013904223) >> 16 & 0x83ff) | 0x3c00;
  const auto measure_bandwidth = [&](double bytes, const std::function<void(Queue&)>& work) {
    return 1e3 * bytes / measure_queue_ms(device, work);
  };

  PeakRates peak_rates;
  const double upload_bandwidth = measure_bandwidth(kBufferBytes, [&](Queue& queue) {
    queue.upload(device_memory.data(), host_memory.data(), kBufferBytes);
  });
  peak_rates.copy_bandwidth = measure_bandwidth(2 * kBufferBytes, [&](Queue& queue) {
    queue.copy(device_memory.data<char>() + kBufferBytes, device_memory.data(), kBufferBytes);
  });
  if (!device.is_gpu()) {
    const double fp32_flops = measure_cpu_fp32_flops();
    peak_rates.flops = {fp32_flops, fp32_flops, fp32_flops / 2};
    return peak_rates;
  }
  peak_rates.upload_bandwidth = upload_bandwidth;
#ifdef SONO_HAS_CUDA
  peak_rates.flops = {measure_gpu_flops(device, ArithmeticType::fp16, device_memory),
                      measure_gpu_flops(device, ArithmeticType::fp32, device_memory),
                      measure_gpu_flops(device, ArithmeticType::fp64, device_memory)};
#endif
  return peak_rates;
}

}  // namespace sono::bench
