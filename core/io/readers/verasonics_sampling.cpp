#include "core/io/readers/verasonics_sampling.hpp"

#include <algorithm>

namespace sono::verasonics {
namespace {

constexpr double kMaxRow = 1e12;

// A Vantage divides its 250 MHz clock by 4 to 25 for the ADC, and then decimates by 1 to 8.
double get_realizable_rate(double requested_rate) {
  constexpr double kClockFrequency = 250e6;
  double best_rate = 0;
  for (int divisor = 200; divisor >= 4; --divisor) {
    int decimation = 8;
    while (decimation > 1 && (divisor % decimation != 0 || divisor / decimation < 4)) --decimation;
    const double rate = kClockFrequency / divisor;
    const bool is_closer =
        best_rate == 0 || std::abs(rate - requested_rate) <= std::abs(best_rate - requested_rate);
    if (divisor / decimation <= 25 && is_closer) best_rate = rate;
  }
  return best_rate;
}

// Older scripts select the mode by samplesPerWave.
std::string read_mode(const MatStruct& receive) {
  if (receive.find("sampleMode")) return receive.get_text("sampleMode");
  const double samples_per_wave = receive.get_number("samplesPerWave", 4);
  if (samples_per_wave == 2) return "BS100BW";
  if (samples_per_wave == 1) return "BS50BW";
  if (std::abs(samples_per_wave - 4.0 / 3) < 1e-6) return "BS67BW";
  return samples_per_wave == 4 && is_before_vsx(receive) ? "NS200BW" : "custom";
}

// Returns the sampling rate in Hz before the subsampling that `mode` applies.
double read_full_rate(const MatStruct& receive, const std::string& mode, double probe_frequency) {
  double rate = receive.get_number("decimSampleRate", 0) * 1e6;
  const double samples_per_period = mode == "BS67BW" ? 4.0 / 3 : 4;
  if (rate == 0 && mode == "custom") {
    const double adc_samples_per_wave = receive.get_number("ADCRate", 0) * 1e6 / probe_frequency;
    rate = receive.get_number("samplesPerWave", adc_samples_per_wave) * probe_frequency;
  } else if (rate == 0) {
    rate = samples_per_period * receive.get_number("demodFrequency", probe_frequency / 1e6) * 1e6;
  }
  return is_before_vsx(receive) && rate > 0 ? get_realizable_rate(rate) : rate;
}

}  // namespace

bool is_before_vsx(const MatStruct& receive) { return !receive.find("endSample"); }

Sampling read_sampling(const MatStruct& receive, double probe_frequency) {
  Sampling sampling{.mode = read_mode(receive)};
  const double full_rate = read_full_rate(receive, sampling.mode, probe_frequency);
  double carrier = full_rate * (sampling.mode == "BS67BW" ? 0.75 : 0.25);
  if (!is_before_vsx(receive)) carrier = receive.get_number("demodFrequency", carrier / 1e6) * 1e6;
  sampling.demodulation_frequency = carrier;
  if (sampling.mode == "BS100BW") {
    sampling.row_rate = 2 * carrier;
    sampling.q_delay = 0.25;
  } else if (sampling.mode == "BS50BW") {
    sampling.row_rate = carrier;
    sampling.q_delay = 0.125;
  } else if (sampling.mode == "BS67BW") {
    sampling.row_rate = carrier * 4 / 3;
  } else {
    sampling.row_rate = full_rate / receive.get_number("quadDecim", 1);
    if (sampling.mode != "NS200BW") sampling.demodulation_frequency = 0;
  }
  return sampling;
}

Range RowLocator::find_rows(int64_t index) {
  const MatStruct receive = receives_.get_entry(index);
  if (is_before_vsx(receive)) {
    if (!computed_rows_.contains(index)) compute_frame_rows(index);
    return computed_rows_.at(index);
  }
  const double start_sample = receive.get_number("startSample");
  const double end_sample = receive.get_number("endSample");
  if (!(start_sample >= 1 && end_sample >= start_sample + 1 && end_sample < kMaxRow))
    receive.throw_invalid("startSample", "and endSample are ", start_sample, " and ", end_sample,
                          "; save the workspace after VSX has run");
  return {static_cast<int64_t>(start_sample) - 1, static_cast<int64_t>(end_sample - start_sample) + 1};
}

// The Receives of a frame are consecutive. Each new acqNum is allocated the next rows, in blocks of 128.
void RowLocator::compute_frame_rows(int64_t index) {
  constexpr double kRowsPerBlock = 128;
  constexpr double kBlockTolerance = 0.01;
  const auto get_frame = [&](int64_t entry) {
    const MatStruct receive = receives_.get_entry(entry);
    return std::pair{receive.get_number("bufnum", 1), receive.get_number("framenum", 1)};
  };
  const auto frame = get_frame(index);
  while (index > 1 && get_frame(index - 1) == frame) --index;
  std::vector<int64_t> first_rows;  // by acqNum
  for (int64_t next_row = 0; index <= receives_.get_entry_count() && get_frame(index) == frame; ++index) {
    const MatStruct receive = receives_.get_entry(index);
    const double depth = receive.get_number("endDepth") - receive.get_number("startDepth", 0);
    const double block_count =
        2 * depth / probe_frequency_ * read_sampling(receive, probe_frequency_).row_rate / kRowsPerBlock;
    if (!(block_count >= 0 && block_count < 1e6))
      receive.throw_invalid("endDepth", "minus startDepth is ", depth,
                            " wavelengths; save the workspace after VSX has run");
    const auto row_count =
        static_cast<int64_t>(kRowsPerBlock * std::max(1.0, std::ceil(block_count - kBlockTolerance)));
    const auto next_number = static_cast<double>(first_rows.size() + 1);
    const double acq_number = receive.get_number("acqNum", next_number);
    if (!(acq_number >= 1 && acq_number <= next_number))
      receive.throw_invalid("acqNum", "is ", acq_number, ", but the next in its frame is ", next_number,
                            "; save the workspace after VSX has run");
    if (acq_number == next_number) {
      first_rows.push_back(next_row);
      next_row += row_count;
    }
    computed_rows_[index] = {first_rows[static_cast<size_t>(acq_number) - 1], row_count};
  }
}

}  // namespace sono::verasonics
