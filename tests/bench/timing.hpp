// Times a chain of elements in the steady state, fed from appsrc as an application would feed it.
#pragma once

#include "core/device/device.hpp"
#include "plugins/base/glib.hpp"
#include "tests/support/tensor.hpp"

namespace sono::bench {

// A buffer in host or device memory, with its caps.
struct Sample {
  GstPtr<GstBuffer> buffer;
  GstPtr<GstCaps> caps;

  size_t get_size() const { return gst_buffer_get_size(buffer.get()); }
  // Reads `value_count` values at each of `offsets`, without downloading the rest of the buffer.
  std::vector<test::ComplexDouble> read(const std::vector<int64_t>& offsets, int64_t value_count) const;
};

enum class MemoryKind { device, pinned, pageable };
Sample make_sample(const test::Tensor& tensor, Device& device, MemoryKind memory_kind);

extern double run_ms;  // the approximate duration of each timed run

struct Timing {
  double ms = 0;                // per buffer: the median of three runs, or one run if a buffer takes seconds
  double first_ms = 0;          // for the first buffer, with planning and allocation
  int64_t allocated_bytes = 0;  // held by the elements on the input's device after the first buffer
  Sample output;
};

Timing measure_chain(const std::string& description, const Sample& input, bool measures_steady_state = true);
inline Sample run_once(const std::string& description, const Sample& input) {
  return measure_chain(description, input, false).output;
}

struct PropertyChange {
  const char* property;  // of the chain's last element
  std::string old_value, new_value;
};

// `ms` is the maximum over five alternating changes, from setting the property to the next complete output.
Timing measure_change(const std::string& description, const Sample& input, const PropertyChange& change);

// Returns the median time per call of `work`.
double measure_queue_ms(Device& device, const std::function<void(Queue&)>& work);

}  // namespace sono::bench
