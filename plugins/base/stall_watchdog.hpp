// Detects a call on the streaming thread that does not return within a timeout.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace sono {

class StallWatchdog {
 public:
  // Marks its lifetime as one monitored call. Calls do not overlap.
  class CallScope {
   public:
    explicit CallScope(StallWatchdog& watchdog) : watchdog_(watchdog) {
      watchdog_.call_start_ = Clock::now();
    }
    ~CallScope() { watchdog_.call_start_ = kNoCall; }
    CallScope(const CallScope&) = delete;
    CallScope& operator=(const CallScope&) = delete;

   private:
    StallWatchdog& watchdog_;
  };

  // Runs `on_expiry` once, on the watchdog's thread, when a monitored call has blocked for `timeout`. Time
  // before start() is not counted.
  void start(std::chrono::milliseconds timeout, std::function<void()> on_expiry) {
    const std::scoped_lock lock(thread_mutex_);
    if (thread_.joinable()) return;
    thread_ = std::jthread([this, timeout, on_expiry = std::move(on_expiry)](const std::stop_token& stop) {
      if (!wait_for_stall(stop, timeout)) return;
      has_expired_ = true;
      on_expiry();
    });
  }

  void stop() {
    const std::scoped_lock lock(thread_mutex_);
    thread_ = {};
    has_expired_ = false;
  }

  bool has_expired() const { return has_expired_; }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::time_point kNoCall = Clock::time_point::max();

  bool wait_for_stall(const std::stop_token& stop, std::chrono::milliseconds timeout) const {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any timer;
    Clock::time_point interval_start = Clock::now();
    while (!timer.wait_until(lock, stop, interval_start + timeout, [&] { return stop.stop_requested(); })) {
      const Clock::time_point call_start = call_start_;
      if (call_start <= interval_start) return true;
      interval_start = std::min(call_start, Clock::now());
    }
    return false;
  }

  std::atomic<Clock::time_point> call_start_ = kNoCall;
  std::atomic<bool> has_expired_ = false;
  std::mutex thread_mutex_;
  std::jthread thread_;
};

}  // namespace sono
