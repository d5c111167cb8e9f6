// Computes the maximum of an array in two passes, without copying it to the host.
#pragma once

#include "core/stages/common/passes.hpp"

namespace sono {

class PeakFinder {
 public:
  explicit PeakFinder(Device& device)
      : passes_(device), scratch_(device.allocate((FindPeaks::kChunkCount + 1) * sizeof(float))) {}

  // Returns the address that receives the peak: `destination`, or internal device memory if that is null.
  const float* find(Queue& queue, const float* values, int64_t value_count, int64_t stride = 1,
                    float* destination = nullptr) const {
    float* chunk_peaks = scratch_.data<float>();
    float* peak = destination ? destination : chunk_peaks + FindPeaks::kChunkCount;
    passes_(queue, FindPeaks{FindPeaks::kChunkCount, values, value_count, stride, chunk_peaks});
    passes_(queue, FindPeaks{1, chunk_peaks, FindPeaks::kChunkCount, 1, peak});
    return peak;
  }

 private:
  PassSet<FindPeaks> passes_;
  Memory scratch_;
};

}  // namespace sono
