// The CUDA plan of EchoJob. One thread sums all scatterers for a tick of a record in a fixed order, so
// results are reproducible.
#include <algorithm>

#include "core/sim/echoes.hpp"
#include "cuda/runtime/runtime.cuh"

namespace sono::cuda {
namespace {

struct alignas(16) Point {
  Vec3f position;
  float amplitude;
};

// The start time of an incident wave's impulse train, in ticks of its record, and the train's length.
struct alignas(8) WaveExtent {
  float start_tick;
  int length;
};

// The kernel arguments for one batch: a range of frames, and a range of their scatterers.
struct Batch {
  EchoSizes sizes;
  Medium medium;
  const Vec3f *positions, *normals;
  const EchoTransmit* transmits;
  const Impulse* drives;
  const int* channel_elements;
  const float* pulse;

  Point* points;        // [frame][scatterer]
  WaveExtent* extents;  // [frame][transmit][scatterer]
  Complex* waves;  // [frame][transmit][scatterer][wave_tick_count], with a zero before and after the impulses
  Complex* records;  // [frame][transmit][channel][record_tick_count]
  Complex* samples;  // [frame][transmit][channel][samples]
  int scatterer_count;

  __device__ Impulse trace_path(Vec3f point, int segment, int element) const {
    return medium.trace_path(point - positions[segment * sizes.element_count + element], normals[element]);
  }
};

struct ComputeIncidentWaves {
  Batch batch;

  template <class Body>
  __device__ void for_each_arrival(int transmit, Vec3f point, Body body) const {
    if (!batch.transmits[transmit].is_firing) return body(Impulse{0, 1, 0});
    for (int element = 0; element < batch.sizes.element_count; ++element) {
      const Impulse drive = batch.drives[int64_t{transmit} * batch.sizes.element_count + element];
      if (drive.re == 0 && drive.im == 0) continue;
      for (int segment = 0; segment < batch.sizes.segment_count; ++segment)
        body(convolve(batch.trace_path(point, segment, element), drive));
    }
  }

  __device__ void operator()(int64_t index) const {
    const int64_t transmit_event = index / batch.scatterer_count;
    const int transmit = static_cast<int>(transmit_event % batch.sizes.transmit_count);
    const Point point = batch.points[transmit_event / batch.sizes.transmit_count * batch.scatterer_count +
                                     index % batch.scatterer_count];
    // As on the CPU, the wave's time origin is the earliest arrival from any element, active or not.
    const Impulse record_transform = batch.transmits[transmit].record_transform;
    float first_tick = batch.transmits[transmit].is_firing ? INFINITY : 0;
    for (int i = 0;
         i < batch.sizes.segment_count * batch.sizes.element_count && batch.transmits[transmit].is_firing;
         ++i) {
      const int element = i % batch.sizes.element_count;
      first_tick = fast_min(first_tick,
                            batch.trace_path(point.position, i / batch.sizes.element_count, element).ticks +
                                batch.drives[int64_t{transmit} * batch.sizes.element_count + element].ticks);
    }
    const Impulse wave_transform{1 - first_tick, point.amplitude * record_transform.re,
                                 point.amplitude * record_transform.im};
    Complex* wave = batch.waves + index * batch.sizes.wave_tick_count;
    float last_tick = 1;
    for_each_arrival(transmit, point.position, [&](Impulse arrival) {
      arrival = convolve(arrival, wave_transform);
      arrival.ticks = clamp(arrival.ticks, 1, static_cast<float>(batch.sizes.wave_tick_count - 3));
      last_tick = fast_max(last_tick, arrival.ticks);
      add_impulse(wave, arrival);
    });
    batch.extents[index] = {first_tick - 1 + record_transform.ticks, static_cast<int>(last_tick) + 2};
  }
};

struct AccumulateEchoes {
  Batch batch;

  __device__ void operator()(int64_t index) const {
    const EchoSizes& sizes = batch.sizes;
    const int64_t record = index / sizes.record_tick_count, transmit_event = record / sizes.channel_count;
    const int element = batch.channel_elements[record % sizes.get_record_count()];
    if (element < 0) return;
    const auto tick = static_cast<float>(index % sizes.record_tick_count);
    const Point* points = batch.points + transmit_event / sizes.transmit_count * batch.scatterer_count;
    const WaveExtent* extents = batch.extents + transmit_event * batch.scatterer_count;
    const Vec3f normal = batch.normals[element];
    Complex sum = batch.records[index];
    for (int segment = 0; segment < sizes.segment_count; ++segment) {
      const Vec3f position = batch.positions[segment * sizes.element_count + element];
      for (int i = 0; i < batch.scatterer_count; ++i) {
        const Point point = points[i];
        const WaveExtent extent = extents[i];
        const Vec3f d = point.position - position;
        const float wave_tick = tick - extent.start_tick - fast_max(fast_sqrt(dot(d, d)), 1);
        if (!(wave_tick > 0 && wave_tick < static_cast<float>(extent.length))) continue;
        const int left_index = static_cast<int>(wave_tick);
        const float fraction = wave_tick - static_cast<float>(left_index);
        const Complex* taps =
            batch.waves + (transmit_event * batch.scatterer_count + i) * sizes.wave_tick_count + left_index;
        const Complex left = taps[0], right = taps[1];
        const Impulse echo = convolve(
            batch.medium.trace_path(d, normal),
            Impulse{0, left.re + (right.re - left.re) * fraction, left.im + (right.im - left.im) * fraction});
        sum.re += echo.re;
        sum.im += echo.im;
      }
    }
    batch.records[index] = sum;
  }
};

struct ApplyPulse {
  Batch batch;

  __device__ void operator()(int64_t index) const {
    const EchoSizes& sizes = batch.sizes;
    const Complex* train = batch.records + index / sizes.sample_count * sizes.record_tick_count +
                           index % sizes.sample_count * sizes.ticks_per_sample;
    Complex sum{};
    for (int tap = 0; tap <= 2 * sizes.half_pulse_tick_count; ++tap) {
      sum.re += train[tap].re * batch.pulse[tap];
      sum.im += train[tap].im * batch.pulse[tap];
    }
    batch.samples[index] = sum;
  }
};

class EchoPlan final : public Plan<EchoJob> {
 public:
  EchoPlan(Device& device, const EchoJob& job)
      : ticks_per_metre_(job.ticks_per_metre), batch_{job.sizes, job.medium} {
    constexpr int64_t kMaxValueCount = 1 << 24;  // limits the size of Batch::waves and Batch::records
    const EchoSizes& sizes = job.sizes;
    frames_per_batch_ =
        std::clamp<int64_t>(kMaxValueCount / (sizes.get_record_count() * sizes.record_tick_count), 1, 16);
    scatterers_per_batch_ = std::clamp<int64_t>(
        kMaxValueCount / (frames_per_batch_ * sizes.transmit_count * sizes.wave_tick_count), 1, 4096);
    const auto retain_memory = [&]<class T>(T*& pointer, Memory memory) {
      pointer = memory_.emplace_back(std::move(memory)).data<T>();
    };
    const auto allocate_buffer = [&]<class T>(T*& pointer, int64_t count_per_frame) {
      retain_memory(pointer, device.allocate(frames_per_batch_ * count_per_frame * sizeof(T)));
    };
    retain_memory(batch_.positions, device.upload_table(job.positions));
    retain_memory(batch_.normals, device.upload_table(job.normals));
    retain_memory(batch_.transmits, device.upload_table(job.transmits));
    retain_memory(batch_.drives, device.upload_table(job.drives));
    retain_memory(batch_.channel_elements, device.upload_table(job.channel_elements));
    retain_memory(batch_.pulse, device.upload_table(job.pulse));
    allocate_buffer(batch_.points, scatterers_per_batch_);
    allocate_buffer(batch_.extents, sizes.transmit_count * scatterers_per_batch_);
    allocate_buffer(batch_.waves, sizes.transmit_count * scatterers_per_batch_ * sizes.wave_tick_count);
    allocate_buffer(batch_.records, sizes.get_record_count() * sizes.record_tick_count);
    allocate_buffer(batch_.samples, sizes.get_frame_size());
  }

  void run(Queue& queue, const EchoJob::Args& args) override {
    const EchoSizes& sizes = batch_.sizes;
    for (int64_t first_frame = 0; first_frame < std::ssize(args.frames); first_frame += frames_per_batch_) {
      const int64_t frame_count = std::min(frames_per_batch_, std::ssize(args.frames) - first_frame);
      queue.fill_zero(batch_.records,
                      frame_count * sizes.get_record_count() * sizes.record_tick_count * sizeof(Complex));
      for (int64_t first_scatterer = 0; first_scatterer < std::ssize(args.frames[0]);
           first_scatterer += scatterers_per_batch_)
        add_scatterers(queue, args.frames.subspan(first_frame, frame_count), first_scatterer);
      for_each(queue, frame_count * sizes.get_frame_size(), ApplyPulse{batch_});
      queue.download(args.output + first_frame * sizes.get_frame_size(), batch_.samples,
                     frame_count * sizes.get_frame_size() * sizeof(Complex));
    }
    queue.synchronize();
  }

 private:
  void add_scatterers(Queue& queue, std::span<const std::vector<Scatterer>> frames, int64_t first_scatterer) {
    const EchoSizes& sizes = batch_.sizes;
    batch_.scatterer_count =
        static_cast<int>(std::min(scatterers_per_batch_, std::ssize(frames[0]) - first_scatterer));
    points_.clear();
    for (const std::vector<Scatterer>& frame : frames)
      for (const Scatterer& scatterer : std::span(frame).subspan(first_scatterer, batch_.scatterer_count))
        points_.push_back(
            {to_float(scatterer.position * ticks_per_metre_), static_cast<float>(scatterer.amplitude)});
    queue.upload(batch_.points, points_.data(), points_.size() * sizeof(Point));
    const int64_t wave_count = std::ssize(points_) * sizes.transmit_count;
    queue.fill_zero(batch_.waves, wave_count * sizes.wave_tick_count * sizeof(Complex));
    for_each(queue, wave_count, ComputeIncidentWaves{batch_});
    for_each(queue, std::ssize(frames) * sizes.get_record_count() * sizes.record_tick_count,
             AccumulateEchoes{batch_});
  }

  double ticks_per_metre_;
  Batch batch_;
  int64_t frames_per_batch_, scatterers_per_batch_;
  std::vector<Memory> memory_;
  std::vector<Point> points_;
};

const bool is_registered = get_gpu_registry().add<EchoJob, EchoPlan>();

}  // namespace
}  // namespace sono::cuda
