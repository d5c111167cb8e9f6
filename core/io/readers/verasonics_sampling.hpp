// The sampling rate and the rows of Verasonics Receive entries, including those that VSX has not completed.
#pragma once

#include <map>

#include "core/io/arrays/mat_file.hpp"

namespace sono::verasonics {

struct Sampling {
  std::string mode;                   // Receive.sampleMode
  double row_rate = 0;                // mean rows per second
  double demodulation_frequency = 0;  // 0 where the mode does not define it
  double q_delay = 0;                 // IQ samples from an I to its Q; 0 for RF
  bool operator==(const Sampling&) const = default;
};

// Whether VSX has not yet added startSample, endSample and the realised rates.
bool is_before_vsx(const MatStruct& receive);

// `probe_frequency` is in Hz.
Sampling read_sampling(const MatStruct& receive, double probe_frequency);

// Finds the rows of Receive entries within their frames.
class RowLocator {
 public:
  RowLocator(MatStruct receives, double probe_frequency)
      : receives_(std::move(receives)), probe_frequency_(probe_frequency) {}

  // `index` into Receive is 1-based; the returned rows are 0-based.
  Range find_rows(int64_t index);

 private:
  void compute_frame_rows(int64_t index);

  MatStruct receives_;
  double probe_frequency_;
  std::map<int64_t, Range> computed_rows_;
};

}  // namespace sono::verasonics
