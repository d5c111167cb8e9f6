// Regroups frames on the GPU. Threads index the destination as a flat array of the widest word type to which
// all spans are aligned, so short rows are as efficient as long ones.
#include "core/stages/ensemble/job.hpp"
#include "cuda/runtime/runtime.cuh"

namespace sono::cuda {
namespace {

constexpr int kThreadCount = 256;
constexpr int kLoadCount = 8;  // loads in flight per thread

template <class Word>
__global__ void __launch_bounds__(kThreadCount)
    splice_rows(RingSpan<const Word> head, RingSpan<const Word> tail, RingSpan<Word> destination,
                int64_t row_count, int row_step, int word_step) {
  const int64_t first_word = int64_t{blockIdx.x} * kThreadCount * kLoadCount + threadIdx.x;
  int64_t row = first_word / destination.count, index = first_word - row * destination.count;
  Word words[kLoadCount];
  Word* addresses[kLoadCount];
#pragma unroll
  for (int i = 0; i < kLoadCount; ++i) {
    const Word* source = index < head.count ? head.at(row, index) : tail.at(row, index - head.count);
    addresses[i] = row < row_count ? destination.at(row, index) : nullptr;
    words[i] = row < row_count ? __ldg(source) : Word{};
    row += row_step;
    index += word_step;
    if (index >= destination.count) {
      ++row;
      index -= destination.count;
    }
  }
#pragma unroll
  for (int i = 0; i < kLoadCount; ++i)
    if (addresses[i]) *addresses[i] = words[i];
}

template <class Word, class Byte>
RingSpan<Word> to_word_span(const RingSpan<Byte>& span) {
  constexpr int64_t kWordBytes = sizeof(Word);
  return {reinterpret_cast<Word*>(span.rows), span.pitch / kWordBytes, span.first / kWordBytes,
          span.count / kWordBytes};
}

template <class Byte>
uintptr_t get_alignment_bits(const RingSpan<Byte>& span) {
  return span.count > 0 ? reinterpret_cast<uintptr_t>(span.rows) | span.pitch | span.first | span.count : 0;
}

class SplicePlan final : public Plan<SpliceJob> {
 public:
  SplicePlan(Device& /*device*/, const SpliceJob& job) : job_(job) {}

  void run(Queue& queue, const SpliceJob::Args& args) override {
    const uintptr_t alignment_bits =
        get_alignment_bits(args.head) | get_alignment_bits(args.tail) | get_alignment_bits(args.destination);
    if (alignment_bits % sizeof(uint4) == 0) return launch_splice<uint4>(queue, args);
    if (alignment_bits % sizeof(uint2) == 0) return launch_splice<uint2>(queue, args);
    if (alignment_bits % sizeof(uint32_t) == 0) return launch_splice<uint32_t>(queue, args);
    launch_splice<uint16_t>(queue, args);  // the smallest sample type
  }

 private:
  template <class Word>
  void launch_splice(Queue& queue, const SpliceJob::Args& args) const {
    const RingSpan<Word> destination = to_word_span<Word>(args.destination);
    launch(queue, splice_rows<Word>,
           {blocks_for(job_.row_count * destination.count, kThreadCount * kLoadCount), kThreadCount},
           to_word_span<const Word>(args.head), to_word_span<const Word>(args.tail), destination,
           job_.row_count, static_cast<int>(kThreadCount / destination.count),
           static_cast<int>(kThreadCount % destination.count));
  }

  SpliceJob job_;
};

const bool is_registered = get_gpu_registry().add<SpliceJob, SplicePlan>();

}  // namespace
}  // namespace sono::cuda
