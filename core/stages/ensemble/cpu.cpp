// Regroups frames on the CPU.
#include <algorithm>
#include <cstring>

#include "core/base/parallel.hpp"
#include "core/stages/ensemble/job.hpp"

namespace sono {
namespace {

constexpr int64_t kChunkBytes = 1 << 18;  // per work item

void splice_row(const SpliceJob::Args& args, int64_t row, int64_t begin, int64_t end) {
  while (begin < end) {
    const bool is_in_head = begin < args.head.count;
    const RingSpan<const char>& source = is_in_head ? args.head : args.tail;
    const int64_t index = is_in_head ? begin : begin - args.head.count;
    const int64_t copy_bytes =
        std::min({end - begin, source.count - index, source.pitch - source.get_column(index),
                  args.destination.pitch - args.destination.get_column(begin)});
    std::memcpy(args.destination.at(row, begin), source.at(row, index), copy_bytes);
    begin += copy_bytes;
  }
}

class SplicePlan final : public Plan<SpliceJob> {
 public:
  SplicePlan(Device& /*device*/, const SpliceJob& job) : job_(job) {}

  void run(Queue& /*queue*/, const SpliceJob::Args& args) override {
    const int64_t bytes = args.destination.count, chunk_count = ceil_div(bytes, kChunkBytes);
    parallel_for(job_.row_count * chunk_count, ceil_div(kChunkBytes, bytes), [&](int64_t begin, int64_t end) {
      for (int64_t chunk = begin; chunk < end; ++chunk) {
        const int64_t first_byte = chunk % chunk_count * kChunkBytes;
        splice_row(args, chunk / chunk_count, first_byte, std::min(bytes, first_byte + kChunkBytes));
      }
    });
  }

 private:
  SpliceJob job_;
};

const bool is_registered = get_cpu_registry().add<SpliceJob, SplicePlan>();

}  // namespace
}  // namespace sono
