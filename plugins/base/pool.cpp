#include "plugins/base/pool.hpp"

#include <map>

#include "plugins/base/memory.hpp"

namespace sono {
namespace {

using namespace std::chrono_literals;

// Registers, for the deadlock watchdog, that a thread is waiting for a pool buffer.
class PoolWait {
 public:
  struct Entry {
    std::shared_ptr<TensorPool> tensor_pool;
    PoolConfig config;
  };

  PoolWait(GstElement* owner, Entry entry) {
    const std::scoped_lock lock(mutex_);
    position_ = get_entries().emplace(owner, std::move(entry));
  }
  ~PoolWait() {
    const std::scoped_lock lock(mutex_);
    get_entries().erase(position_);
  }
  PoolWait(const PoolWait&) = delete;
  PoolWait& operator=(const PoolWait&) = delete;

  static std::optional<Entry> find_entry(GstElement* owner) {
    const std::scoped_lock lock(mutex_);
    const auto it = get_entries().find(owner);
    return it == get_entries().end() ? std::nullopt : std::optional(it->second);
  }

 private:
  using Entries = std::multimap<GstElement*, Entry>;

  // Never destroyed, since streaming threads may outlive main().
  static Entries& get_entries() {
    static auto* const entries = new Entries;
    return *entries;
  }

  static inline std::mutex mutex_;
  Entries::iterator position_;
};

class PoolState {
 public:
  PoolState(GstElement* owner, const PoolConfig& config) : config_(config) {
    g_weak_ref_init(&owner_, owner);
  }
  ~PoolState() { g_weak_ref_clear(&owner_); }

  const PoolConfig& get_config() const { return config_; }
  GstPtr<GstElement> get_owner() {
    return GstPtr<GstElement>(static_cast<GstElement*>(g_weak_ref_get(&owner_)));
  }

  std::shared_ptr<TensorPool> allocate() {
    const std::scoped_lock lock(mutex_);
    if (!tensor_pool_) {
      tensor_pool_ = std::make_shared<TensorPool>(*config_.device, config_.location, config_.buffer_bytes,
                                                  config_.downstream_count, config_.budget);
      tensor_pool_->set_flushing(is_flushing_);
    }
    return tensor_pool_;
  }
  void release() {
    const std::scoped_lock lock(mutex_);
    tensor_pool_.reset();
  }
  void set_flushing(bool is_flushing) {
    const std::scoped_lock lock(mutex_);
    is_flushing_ = is_flushing;
    if (tensor_pool_) tensor_pool_->set_flushing(is_flushing);
  }

  GstPtr<GstBuffer> acquire(GstElement* element, bool may_wait) {
    const auto pool = allocate();
    if (auto tensor = pool->acquire(0s)) return wrap_tensor_buffer(std::move(tensor));
    const PoolWait wait(element, {pool, config_});
    for (;;) {
      // Outside PLAYING, a prerolled sink blocks the pipeline by design, so no warning is posted.
      const bool was_playing = is_playing(element);
      if (auto tensor = pool->acquire(may_wait ? 2s : 0s)) return wrap_tensor_buffer(std::move(tensor));
      if (pool->is_flushing()) throw FlowException{GST_FLOW_FLUSHING};
      if (!may_wait) throw FlowException{GST_FLOW_EOS};
      if (was_playing && is_playing(element) && !has_warned_.exchange(true))
        post_warning(element, concat("all ", pool->get_capacity(), " buffers of ", config_.buffer_bytes,
                                     " bytes have been held downstream for 2 s; release them sooner, limit "
                                     "max-size-buffers on the queues, or raise this element's pool-budget"));
    }
  }

 private:
  static bool is_playing(GstElement* element) {
    if (!element) return false;
    GST_OBJECT_LOCK(element);
    const bool is_in_playing = GST_STATE(element) == GST_STATE_PLAYING;
    GST_OBJECT_UNLOCK(element);
    return is_in_playing;
  }

  PoolConfig config_;
  GWeakRef owner_{};
  std::mutex mutex_;
  std::shared_ptr<TensorPool> tensor_pool_;
  bool is_flushing_ = false;
  std::atomic<bool> has_warned_ = false;
};

struct Pool {
  GstBufferPool parent;
  PoolState* state;
};

PoolState& get_state(gpointer pool) { return *static_cast<Pool*>(pool)->state; }

void init_class(gpointer klass, gpointer /*data*/) {
  G_OBJECT_CLASS(klass)->finalize = [](GObject* object) {
    const std::unique_ptr<PoolState> state(&get_state(object));
    G_OBJECT_CLASS(g_type_class_peek(GST_TYPE_BUFFER_POOL))->finalize(object);
  };
  auto* pool_class = GST_BUFFER_POOL_CLASS(klass);
  pool_class->start = [](GstBufferPool*) -> gboolean { return TRUE; };
  pool_class->stop = [](GstBufferPool* pool) -> gboolean {
    get_state(pool).release();
    return TRUE;
  };
  pool_class->flush_start = [](GstBufferPool* pool) { get_state(pool).set_flushing(true); };
  pool_class->flush_stop = [](GstBufferPool* pool) { get_state(pool).set_flushing(false); };
  pool_class->acquire_buffer = [](GstBufferPool* pool, GstBuffer** buffer,
                                  GstBufferPoolAcquireParams* params) {
    // The owner may have been removed from the pipeline while upstream still uses the pool that it offered.
    const auto owner = get_state(pool).get_owner();
    if (GST_BUFFER_POOL_IS_FLUSHING(pool)) return GST_FLOW_FLUSHING;
    const bool may_wait = !params || !(params->flags & GST_BUFFER_POOL_ACQUIRE_FLAG_DONTWAIT);
    return catch_and_post(owner.get(),
                          [&] { *buffer = get_state(pool).acquire(owner.get(), may_wait).release(); });
  };
  pool_class->reset_buffer = nullptr;
  pool_class->release_buffer = [](GstBufferPool*, GstBuffer* buffer) { gst_buffer_unref(buffer); };
}

GType get_pool_type() {
  static const GType type =
      g_type_register_static_simple(GST_TYPE_BUFFER_POOL, "GstSonoPool", sizeof(GstBufferPoolClass),
                                    init_class, sizeof(Pool), nullptr, GTypeFlags{});
  return type;
}

}  // namespace

guint clamp_pool_size(size_t bytes) { return std::min<size_t>(bytes, G_MAXUINT); }

std::optional<PoolConfig> get_pool_config(GstBufferPool* pool) {
  if (!pool || G_OBJECT_TYPE(pool) != get_pool_type()) return std::nullopt;
  return get_state(pool).get_config();
}

bool is_waiting_for_pool(GstElement* owner) { return PoolWait::find_entry(owner).has_value(); }

bool grow_exhausted_pool(GstElement* owner) {
  const auto entry = PoolWait::find_entry(owner);
  if (!entry) return false;
  const PoolConfig& config = entry->config;
  const size_t capacity = entry->tensor_pool->get_capacity();
  Device& device = config.location == MemoryLocation::host ? get_cpu_device() : *config.device;
  const size_t free_count = device.get_free_bytes() / config.buffer_bytes;
  if (free_count < capacity + 2) return false;
  const size_t added_count = std::min(capacity, (free_count - capacity) / 2);
  GST_CAT_INFO_OBJECT(get_log_category(), owner, "deadlock at %zu buffers; adding %zu to the pool", capacity,
                      added_count);
  entry->tensor_pool->add_capacity(added_count);
  return true;
}

GstPtr<GstBufferPool> make_pool(GstElement* owner, const PoolConfig& config) {
  auto* pool = static_cast<Pool*>(gst_object_ref_sink(g_object_new(get_pool_type(), nullptr)));
  pool->state = new PoolState(owner, config);
  GstStructure* structure = gst_buffer_pool_get_config(&pool->parent);
  gst_buffer_pool_config_set_params(structure, nullptr, clamp_pool_size(config.buffer_bytes), 0, 0);
  gst_buffer_pool_set_config(&pool->parent, structure);
  return GstPtr<GstBufferPool>(&pool->parent);
}

GstPtr<GstBufferPool> make_active_pool(GstElement* owner, const PoolConfig& config) {
  auto pool = make_pool(owner, config);
  get_state(pool.get()).allocate();
  gst_buffer_pool_set_active(pool.get(), TRUE);
  return pool;
}

void release_pool(GstPtr<GstBufferPool> pool) {
  gst_buffer_pool_set_active(pool.get(), FALSE);
  get_state(pool.get()).release();
}

GstPtr<GstBuffer> acquire_buffer(GstBufferPool* pool) {
  GstBuffer* buffer = nullptr;
  check_flow(gst_buffer_pool_acquire_buffer(pool, &buffer, nullptr));
  return GstPtr<GstBuffer>(buffer);
}

}  // namespace sono
