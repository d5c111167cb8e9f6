#include "core/link/receive_queue.hpp"

#include <algorithm>

#include "core/base/error.hpp"

namespace sono::link {

void ReceiveQueue::push(ReceivedItem item) {
  std::optional<ReceivedItem> stale_item;  // freed outside the lock
  const std::scoped_lock lock(mutex_);
  if (item.data) {
    item.timing.is_discontinuous |= std::exchange(has_back_gap_, false);
    ++counts_.waiting_count;
  } else if (!queue_.empty() && queue_.back().ring && !queue_.back().data) {
    stale_item = std::move(queue_.back());  // a description that no buffer used
    queue_.pop_back();
  }
  queue_.push_back(std::move(item));
  condition_.notify_one();
}

std::optional<ReceivedItem> ReceiveQueue::pop(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  if (!condition_.wait_for(lock, timeout, [&] { return !queue_.empty(); })) return std::nullopt;
  ReceivedItem item = std::move(queue_.front());
  queue_.pop_front();
  if (item.data) {
    item.timing.is_discontinuous |= std::exchange(has_front_gap_, false);
    --counts_.waiting_count;
    ++counts_.received_count;
  }
  return item;
}

bool ReceiveQueue::has_buffers() { return get_counts().waiting_count > 0; }

void ReceiveQueue::drop_oldest() {
  std::unique_lock lock(mutex_);
  const auto oldest_it = std::ranges::find_if(queue_, [](const auto& item) { return item.data != nullptr; });
  if (oldest_it == queue_.end()) return;
  const ReceivedItem dropped_item = std::move(*oldest_it);
  queue_.erase(oldest_it);
  --counts_.waiting_count;
  ++counts_.dropped_count;
  has_front_gap_ = true;
  lock.unlock();
  report_loss(dropped_item.timing.sequence, 1, "the pipeline was too slow");
}

void ReceiveQueue::record_loss(int64_t first_sequence, int64_t buffer_count, const char* cause) {
  std::unique_lock lock(mutex_);
  counts_.lost_count += std::min(buffer_count, INT64_MAX - counts_.lost_count);
  has_back_gap_ = true;
  lock.unlock();
  report_loss(first_sequence, buffer_count, cause);
}

void ReceiveQueue::report_loss(int64_t first_sequence, int64_t buffer_count, const char* cause) {
  reporter_.report("sonoscannersrc-loss",
                   {{"first", first_sequence}, {"count", buffer_count}, {"cause", cause}});
  if (!has_warned_.exchange(true))
    reporter_.warn(concat("lost ", buffer_count, buffer_count == 1 ? " buffer" : " buffers",
                          " from sequence number ", first_sequence, ": ", cause,
                          "; the stats property counts this loss and any later one"));
}

void ReceiveQueue::mark_discontinuity() {
  const std::scoped_lock lock(mutex_);
  has_back_gap_ = true;
}

int64_t ReceiveQueue::register_producer() {
  const std::scoped_lock lock(mutex_);
  has_back_gap_ = true;
  return ++counts_.producer_count;
}

void ReceiveQueue::record_refusal(const std::string& reason) {
  std::unique_lock lock(mutex_);
  ++counts_.refusal_count;
  lock.unlock();
  reporter_.warn("refused a producer: " + reason);
}

void ReceiveQueue::set_interruption(std::optional<Interruption> interruption) {
  const std::scoped_lock lock(mutex_);
  interruption_ = std::move(interruption);
}

std::optional<Interruption> ReceiveQueue::get_interruption() {
  const std::scoped_lock lock(mutex_);
  return interruption_;
}

ReceiveQueue::Counts ReceiveQueue::get_counts() {
  const std::scoped_lock lock(mutex_);
  return counts_;
}

}  // namespace sono::link
