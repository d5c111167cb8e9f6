// A thread-safe queue of received items that the pipeline has not yet consumed, with loss statistics.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>

#include "core/io/consumer.hpp"
#include "core/link/ring.hpp"

namespace sono::link {

// The policy for a full ring: block the producer, drop a buffer, or fail the stream.
enum class Overflow { block, drop, error };

// A buffer (`ring` and `data` set), a new stream description (only `ring` set), or the end (neither set).
struct ReceivedItem {
  std::shared_ptr<Ring> ring;
  std::shared_ptr<void> data;
  BufferTiming timing;       // as sent by the producer
  int64_t arrival_time = 0;  // on sono_get_time()'s clock
  int64_t producer_id = 0;   // increments per producer; each has an independent clock
  bool was_blocked = false;  // the ring was full, so `arrival_time` is unreliable for clock mapping
  std::string failure;       // end item only: the producer's abort reason; empty for a complete stream
};

// The last producer stopped without an end record, and none has connected since.
struct Interruption {
  std::string reason;
  int64_t time;  // on sono_get_time()'s clock
};

class ReceiveQueue {
 public:
  // The producers sent received_count + waiting_count + dropped_count + lost_count buffers.
  struct Counts {
    int64_t received_count = 0, waiting_count = 0, dropped_count = 0, lost_count = 0;
    int64_t producer_count = 0, refusal_count = 0;
  };

  explicit ReceiveQueue(Reporter& reporter) : reporter_(reporter) {}

  void push(ReceivedItem item);
  std::optional<ReceivedItem> pop(std::chrono::milliseconds timeout);
  bool has_buffers();

  void drop_oldest();
  // Counts and reports `buffer_count` lost buffers, and marks the next pushed buffer as discontinuous.
  void record_loss(int64_t first_sequence, int64_t buffer_count, const char* cause);
  void mark_discontinuity();
  int64_t register_producer();
  void record_refusal(const std::string& reason);
  Counts get_counts();
  void set_interruption(std::optional<Interruption> interruption);
  std::optional<Interruption> get_interruption();

 private:
  void report_loss(int64_t first_sequence, int64_t buffer_count, const char* cause);

  Reporter& reporter_;
  std::mutex mutex_;
  std::condition_variable condition_;
  std::deque<ReceivedItem> queue_;
  Counts counts_;
  std::optional<Interruption> interruption_;
  bool has_back_gap_ = true, has_front_gap_ = false;
  std::atomic<bool> has_warned_ = false;
};

}  // namespace sono::link
