// Reads channel data of any type on the device.
#pragma once

#include "core/stages/common/channel_view.hpp"
#include "cuda/runtime/runtime.cuh"

namespace sono::cuda {

// The device-side form of ChannelView, which kernels take by value.
struct SampleView {
  const int64_t* records;
  int64_t frame_stride, sample_stride;
  int frame_count, record_count, sample_count;
  const int* blanked_counts;  // null for a dense tensor

  __device__ int get_first_sample(int record) const { return blanked_counts ? blanked_counts[record] : 0; }
  __device__ int64_t get_offset(int frame, int record, int sample) const {
    return records[record] + frame * frame_stride + sample * sample_stride;
  }
};

class SampleTable {
 public:
  SampleTable(Device& device, const ChannelView& view)
      : records_(device.upload_table(view.record_offsets)),
        blanked_counts_(device.upload_table(view.blanked_counts)),
        view_{records_.data<int64_t>(),
              view.frame_stride,
              view.sample_stride,
              view.frame_count,
              static_cast<int>(view.record_offsets.size()),
              view.sample_count,
              blanked_counts_.data<int>()} {}
  const SampleView& get_view() const { return view_; }

 private:
  Memory records_, blanked_counts_;
  SampleView view_;
};

}  // namespace sono::cuda
