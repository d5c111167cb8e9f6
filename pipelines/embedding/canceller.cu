// A complete out-of-tree stage: the single echo canceller, a clutter filter that subtracts each frame from
// the next. nvcc builds it for the GPU and the CPU; g++ for the CPU only. See docs/guides/embedding.md.
#include "core/base/error.hpp"
#include "core/base/parallel.hpp"
#include "core/stages/labels.hpp"
#include "plugins/base/filter.hpp"
#ifdef __CUDACC__
#include "cuda/runtime/runtime.cuh"
#endif

using namespace sono;

// The frame axis is fastest. Frame 0 has no predecessor, so it repeats the result of frame 1.
SONO_HD Complex subtract_previous_frame(const Complex* iq, int64_t index, int64_t frame_count, float weight) {
  const Complex* current = iq + index + (index % frame_count == 0 ? 1 : 0);
  return {current[0].re - weight * current[-1].re, current[0].im - weight * current[-1].im};
}

#ifdef __CUDACC__
__global__ void cancel_echoes(const Complex* iq, Complex* out, int64_t count, int64_t frame_count,
                              float weight) {
  if (const int64_t i = cuda::thread_index(); i < count)
    out[i] = subtract_previous_frame(iq, i, frame_count, weight);
}
#endif

class Canceller final : public Transform {
 public:
  struct Settings {
    float weight = 1;
  };

  // Called when `input` or `settings` changes. Validates them, allocates resources and sets output_.
  Canceller(Device& device, const Stream& input, const Settings& settings)
      : is_gpu_(device.is_gpu()), weight_(settings.weight) {
    if (input.size("frame") < 2) fail(Fault::format, "the canceller needs two frames; raise ensemble-size");
#ifndef __CUDACC__
    if (is_gpu_) fail(Fault::device, "the canceller was built without CUDA; set device=cpu");
#endif
    output_ = clutter_filtered(input, "single echo canceller");
  }

  // `input` and `output` are pool memory on the stage's device, valid for work enqueued on `queue`.
  void run([[maybe_unused]] Queue& queue, const void* input, void* output) override {
    const auto* iq = static_cast<const Complex*>(input);
    auto* out = static_cast<Complex*>(output);
    const int64_t count = output_.values();
    const int64_t frame_count = output_.size("frame");
#ifdef __CUDACC__
    if (is_gpu_)
      return cuda::launch(queue, cancel_echoes, {cuda::blocks_for(count, 256), 256}, iq, out, count,
                          frame_count, weight_);
#endif
    parallel_for(count, 4096, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) out[i] = subtract_previous_frame(iq, i, frame_count, weight_);
    });
  }

 private:
  bool is_gpu_;
  float weight_;
};

static gboolean init_plugin(GstPlugin* plugin) {
  return register_filter<Canceller>(
      plugin,
      {"sonocanceller",
       "Echo canceller",
       "Subtracts each frame from the next",
       {Kind::beamformed},
       {Kind::beamformed}},
      {number("weight", &Canceller::Settings::weight, 0, 1, "Weight of the previous frame")});
}

#define PACKAGE "canceller"
GST_PLUGIN_DEFINE(1, 22, canceller, "An example stage", init_plugin, "1.0", "MIT/X11", PACKAGE, PACKAGE)
