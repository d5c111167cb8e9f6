// Preloaded under ThreadSanitizer, which observes only instrumented code and pthreads. GLib and oneTBB
// synchronise with futexes and uninstrumented atomics, so this file annotates their happens-before relations.
#include <dlfcn.h>
#include <gst/gst.h>

#include <future>
#include <vector>

#include "core/base/parallel.hpp"

// Declared here because their header ships with the sanitizer runtime, which clang-tidy may lack.
extern "C" void __tsan_acquire(void* address);
extern "C" void __tsan_release(void* address);

// Defines `next` as the original function that `name` interposes on.
#define SONO_LOAD_NEXT_SYMBOL(name) \
  static const auto next = reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name))

#define SONO_WRAP_MUTEX(Mutex, prefix)                         \
  void prefix##_lock(std::add_pointer_t<Mutex> mutex) {        \
    SONO_LOAD_NEXT_SYMBOL(prefix##_lock);                      \
    next(mutex);                                               \
    __tsan_acquire(mutex);                                     \
  }                                                            \
  gboolean prefix##_trylock(std::add_pointer_t<Mutex> mutex) { \
    SONO_LOAD_NEXT_SYMBOL(prefix##_trylock);                   \
    if (!next(mutex)) return FALSE;                            \
    __tsan_acquire(mutex);                                     \
    return TRUE;                                               \
  }                                                            \
  void prefix##_unlock(std::add_pointer_t<Mutex> mutex) {      \
    SONO_LOAD_NEXT_SYMBOL(prefix##_unlock);                    \
    __tsan_release(mutex);                                     \
    next(mutex);                                               \
  }

SONO_WRAP_MUTEX(GMutex, g_mutex)
SONO_WRAP_MUTEX(GRecMutex, g_rec_mutex)

void g_cond_wait(GCond* condition, GMutex* mutex) {
  SONO_LOAD_NEXT_SYMBOL(g_cond_wait);
  __tsan_release(mutex);
  next(condition, mutex);
  __tsan_acquire(mutex);
}

gboolean g_cond_wait_until(GCond* condition, GMutex* mutex, gint64 end_time) {
  SONO_LOAD_NEXT_SYMBOL(g_cond_wait_until);
  __tsan_release(mutex);
  const gboolean is_signalled = next(condition, mutex, end_time);
  __tsan_acquire(mutex);
  return is_signalled;
}

// The final unref happens after all other unrefs.
void gst_mini_object_unref(GstMiniObject* object) {
  SONO_LOAD_NEXT_SYMBOL(gst_mini_object_unref);
  __tsan_release(object);
  for (int reference_count = 0; (reference_count = g_atomic_int_get(&object->refcount)) > 1;)
    if (g_atomic_int_compare_and_exchange(&object->refcount, reference_count, reference_count - 1)) return;
  __tsan_acquire(object);
  next(object);
}

// Replaces oneTBB's scheduler. Up to three chunks run concurrently, regardless of the core count.
void sono::parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  if (count <= 0) return;
  if (count <= grain) return body(0, count);
  const int64_t chunk_count = std::min<int64_t>(count, 3);
  std::vector<std::future<void>> futures;
  for (int64_t chunk = 1; chunk < chunk_count; ++chunk)
    futures.push_back(
        std::async(std::launch::async, body, count * chunk / chunk_count, count * (chunk + 1) / chunk_count));
  body(0, count / chunk_count);
  for (auto& future : futures) future.get();
}
