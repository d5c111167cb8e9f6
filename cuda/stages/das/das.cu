// Chooses the DAS kernel.
#include "cuda/stages/das/windows.cuh"

namespace sono::cuda {
namespace {

// Returns the Tiling::mean_window_count above which the gather kernels are faster than `kernel`.
double get_break_even_window_count(const ReorderedLayout& layout, DasKernel kernel) {
  const double block_fraction = std::min(layout.frame_count, layout.frames_per_block) / 128.0;
  const double window_cost = layout.storage == Storage::fp16_pair ? 2 : 1;
  return (kernel == DasKernel::wgmma ? 16 : 6) * std::max(block_fraction, 0.25) * 2 / window_cost;
}

PlanPtr<DasJob> plan_das(Device& device, const DasJob& job) {
  Gpu& gpu = select_gpu(device);
  const ReorderedLayout& layout = job.layout;
  if (int64_t{layout.channel_count} * layout.get_padded_length() > 1 << 28)
    fail(Fault::memory, "channels x samples exceeds 2^28 per transmit; use shorter records");
  const bool is_automatic = job.kernel == DasKernel::automatic;
  const bool is_tensor_layout = layout.storage != Storage::fp32 && layout.sample_count < Window::kPadding;
  const auto plan_gather = [&] {
    return layout.frame_count <= 5 ? plan_direct(gpu, job) : plan_frame_inner(gpu, job);
  };
  if (job.kernel == DasKernel::direct) return plan_direct(gpu, job);
  if (job.kernel == DasKernel::frame_inner) return plan_frame_inner(gpu, job);
  if (is_automatic && !(is_tensor_layout && gpu.has_tensor_cores())) return plan_gather();

  const DasKernel kernel = !is_automatic ? job.kernel : has_wgmma(gpu) ? DasKernel::wgmma : DasKernel::mma;
  const bool is_wgmma = kernel == DasKernel::wgmma;
  const char* kernel_name = is_wgmma ? "wgmma" : "mma";
  if (!(is_wgmma ? has_wgmma(gpu) : gpu.has_tensor_cores()))
    fail(Fault::settings, "kernel=", kernel_name, " is not supported on ", gpu.get_model(),
         " in this build; use kernel=auto");
  if (!is_tensor_layout)
    fail(Fault::settings, "kernel=", kernel_name,
         " requires fewer than 65535 samples per record and a tensor-core layout; insert sonoreorder "
         "precision=fp16 before sonodas, or use kernel=auto");
  const Tiling tiling = choose_tiling(job, is_wgmma ? kWgmmaTileSize : kMmaTileSize);
  if (is_automatic && (tiling.mean_window_count > get_break_even_window_count(layout, kernel) ||
                       !WindowPlan::fits_in_memory(job, tiling)))
    return plan_gather();
  return is_wgmma ? plan_wgmma(gpu, job, tiling) : plan_mma(gpu, job, tiling);
}

const bool is_registered = get_gpu_registry().add<DasJob>(plan_das);

}  // namespace
}  // namespace sono::cuda
