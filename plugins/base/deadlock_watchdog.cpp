#include "plugins/base/deadlock_watchdog.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <list>
#include <ranges>
#include <thread>

#include "core/device/device.hpp"
#include "plugins/base/graph.hpp"
#include "plugins/base/pool.hpp"
#include "plugins/base/stall.hpp"

namespace sono {
namespace {

constexpr std::chrono::milliseconds kIdleInterval{100};
constexpr std::chrono::milliseconds kActiveInterval{20};  // for kActiveTickCount ticks after a stall was seen
constexpr int kActiveTickCount = 25;
// Consecutive ticks without data flow before recovery and before an error. An unnecessary recovery only costs
// memory, so its threshold is much lower.
constexpr int kRecoveryTickCount = 2;
constexpr int kErrorTickCount = 250;

// Detects data on a pad.
class ProgressProbe {
 public:
  explicit ProgressProbe(GstPad* pad) : pad_(GST_PAD(gst_object_ref(pad))) {
    probe_id_ = gst_pad_add_probe(
        pad, GST_PAD_PROBE_TYPE_DATA_DOWNSTREAM,
        [](GstPad*, GstPadProbeInfo*, gpointer flag) {
          **static_cast<SharedFlag*>(flag) = true;
          return GST_PAD_PROBE_OK;
        },
        new SharedFlag(has_seen_data_), delete_object<SharedFlag>);
  }
  ~ProgressProbe() { gst_pad_remove_probe(pad_.get(), probe_id_); }
  ProgressProbe(const ProgressProbe&) = delete;
  ProgressProbe& operator=(const ProgressProbe&) = delete;

  bool has_seen_data() const { return *has_seen_data_; }

 private:
  using SharedFlag = std::shared_ptr<std::atomic<bool>>;  // a running callback may outlive the probe

  GstPtr<GstPad> pad_;
  SharedFlag has_seen_data_ = std::make_shared<std::atomic<bool>>(false);
  gulong probe_id_ = 0;
};

// A stall that has been seen on `tick_count` consecutive ticks.
struct StallCandidate {
  explicit StallCandidate(const Stall& stall)
      : starved_pad(stall.starved_pad.get()), blocked_pad(stall.blocked_pad.get()) {
    probes.emplace_back(starved_pad);
    probes.emplace_back(blocked_pad);
    for (const GstPtr<GstPad>& src_pad : list_internal_links(blocked_pad)) probes.emplace_back(src_pad.get());
  }

  bool matches(const Stall& stall) const {
    return stall.starved_pad.get() == starved_pad && stall.blocked_pad.get() == blocked_pad &&
           std::ranges::none_of(probes, &ProgressProbe::has_seen_data);
  }

  GstPad* starved_pad;  // `probes` holds the references
  GstPad* blocked_pad;
  std::list<ProgressProbe> probes;
  int tick_count = 0;
};

struct QueueSize {
  guint buffer_count = 0, byte_count = 0;
  guint64 duration = 0;
  bool operator==(const QueueSize&) const = default;
};

// `prefix` is "max-size" or "current-level".
QueueSize get_queue_size(GstElement* queue, const std::string& prefix) {
  QueueSize size;
  g_object_get(queue, (prefix + "-buffers").c_str(), &size.buffer_count, (prefix + "-bytes").c_str(),
               &size.byte_count, (prefix + "-time").c_str(), &size.duration, nullptr);
  return size;
}

void set_queue_limits(GstElement* queue, const QueueSize& limits) {
  g_object_set(queue, "max-size-buffers", limits.buffer_count, "max-size-bytes", limits.byte_count,
               "max-size-time", limits.duration, nullptr);
}

// Returns twice `level` if it has reached `limit`, otherwise `limit`. 0 means unlimited.
template <class T>
T raise_limit(T limit, T level) {
  if (limit == 0 || level < limit) return limit;
  return level > std::numeric_limits<T>::max() / 2 ? 0 : 2 * level;
}

// Runs `task` on a pool thread, since it may block or stop the pipeline.
void run_async(GstElement* element, std::function<void(GstElement*)> task) {
  using Task = std::function<void(GstElement*)>;
  gst_element_call_async(
      element, [](GstElement* target, gpointer data) { (*static_cast<Task*>(data))(target); },
      new Task(std::move(task)), delete_object<Task>);
}

// Sends a gap event directly to the pads of `sink`, because encoders and muxers do not forward it.
void preroll_with_gap(GstElement* sink) {
  for (const GstPtr<GstPad>& pad : list_pads(sink, GST_PAD_SINK)) {
    GstSegment segment{};
    if (const GstPtr<GstEvent> event{gst_pad_get_sticky_event(pad.get(), GST_EVENT_SEGMENT, 0)})
      gst_event_copy_segment(event.get(), &segment);
    const GstClockTime time = segment.format == GST_FORMAT_TIME ? segment.start : 0;
    gst_pad_send_event(pad.get(), gst_event_new_gap(time, GST_CLOCK_TIME_NONE));
  }
}

void post_deadlock_error(const Stall& stall) {
  const GstPtr<GstElement> aggregator(gst_pad_get_parent_element(stall.starved_pad.get()));
  if (!aggregator) return;
  const std::string text = concat(
      "deadlock: pad ", GST_OBJECT_NAME(stall.starved_pad.get()), " of ", GST_OBJECT_NAME(aggregator.get()),
      " needs more input, and the branch into pad ", GST_OBJECT_NAME(stall.blocked_pad.get()),
      " cannot buffer it; put a queue on each branch of the tee and directly before each of these pads, "
      "or average fewer ensembles");
  run_async(aggregator.get(),
            [text](GstElement* element) { post_error(element, Fault::memory, text.c_str()); });
}

}  // namespace

class DeadlockWatchdog {
 public:
  explicit DeadlockWatchdog(GstElement* pipeline) {
    g_weak_ref_init(&pipeline_, pipeline);
    thread_ = std::jthread([this](const std::stop_token& stop_token) { run_loop(stop_token); });
  }

  ~DeadlockWatchdog() {
    thread_ = {};
    for (const auto& [queue, limits] : original_limits_) set_queue_limits(queue.get(), limits);
    g_weak_ref_clear(&pipeline_);
  }

 private:
  void run_loop(const std::stop_token& stop_token) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any timer;
    for (int active_tick_count = 0; !stop_token.stop_requested();) {
      const auto interval = active_tick_count > 0 ? kActiveInterval : kIdleInterval;
      timer.wait_for(lock, stop_token, interval, [] { return false; });
      const GstPtr<GstElement> pipeline(static_cast<GstElement*>(g_weak_ref_get(&pipeline_)));
      if (!pipeline || stop_token.stop_requested()) return;
      const std::vector<Stall> stalls = find_stalls(pipeline.get());
      handle_stalls(stalls);
      active_tick_count = stalls.empty() ? std::max(active_tick_count - 1, 0) : kActiveTickCount;
    }
  }

  void handle_stalls(const std::vector<Stall>& stalls) {
    std::erase_if(candidates_, [&](const StallCandidate& candidate) {
      return std::ranges::none_of(stalls, [&](const Stall& stall) { return candidate.matches(stall); });
    });
    for (const Stall& stall : stalls) {
      const auto candidate = std::ranges::find_if(
          candidates_, [&](const StallCandidate& entry) { return entry.matches(stall); });
      if (candidate == candidates_.end()) {
        candidates_.emplace_back(stall);
      } else if (++candidate->tick_count >= kRecoveryTickCount && resolve_stall(stall)) {
        candidates_.erase(candidate);
      } else if (candidate->tick_count == kErrorTickCount) {
        post_deadlock_error(stall);
      }
    }
  }

  bool resolve_stall(const Stall& stall) {
    if (stall.cause == StallCause::preroll) {
      const GstPtr<GstElement> sink(gst_pad_get_parent_element(stall.starved_pad.get()));
      if (sink) run_async(sink.get(), preroll_with_gap);
      return true;
    }
    if (stall.pool_owner) return grow_exhausted_pool(stall.pool_owner.get());
    // The last queue holds the smallest buffers, such as pictures instead of ensembles.
    return std::ranges::any_of(stall.queues | std::views::reverse,
                               [&](const GstPtr<GstElement>& queue) { return grow_full_queue(queue.get()); });
  }

  bool grow_full_queue(GstElement* queue) {
    const QueueSize limits = get_queue_size(queue, "max-size");
    const QueueSize level = get_queue_size(queue, "current-level");
    const QueueSize new_limits{raise_limit(limits.buffer_count, level.buffer_count),
                               raise_limit(limits.byte_count, level.byte_count),
                               raise_limit(limits.duration, level.duration)};
    if (new_limits == limits || level.byte_count > get_cpu_device().get_free_bytes() / 2) return false;
    if (std::ranges::none_of(original_limits_, [&](const auto& entry) { return entry.first.get() == queue; }))
      original_limits_.emplace_back(GST_ELEMENT(gst_object_ref(queue)), limits);
    GST_CAT_INFO_OBJECT(get_log_category(), queue, "deadlock at %u buffers; raising the limits",
                        level.buffer_count);
    set_queue_limits(queue, new_limits);
    return true;
  }

  GWeakRef pipeline_{};
  std::list<StallCandidate> candidates_;
  std::vector<std::pair<GstPtr<GstElement>, QueueSize>> original_limits_;
  std::jthread thread_;
};

std::shared_ptr<DeadlockWatchdog> acquire_watchdog(GstElement* element) {
  using WeakWatchdog = std::weak_ptr<DeadlockWatchdog>;
  constexpr const char* kDataKey = "sono-deadlock-watchdog";
  const GstPtr<GstElement> pipeline = get_pipeline(element);
  if (pipeline.get() == element) return nullptr;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (const auto* weak_ref =
          static_cast<WeakWatchdog*>(g_object_get_data(G_OBJECT(pipeline.get()), kDataKey)))
    if (auto watchdog = weak_ref->lock()) return watchdog;
  auto watchdog = std::make_shared<DeadlockWatchdog>(pipeline.get());
  g_object_set_data_full(G_OBJECT(pipeline.get()), kDataKey, new WeakWatchdog(watchdog),
                         delete_object<WeakWatchdog>);
  return watchdog;
}

}  // namespace sono
