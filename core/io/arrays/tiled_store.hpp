// A store whose values can only be decoded a tile at a time, such as a compressed HDF5 dataset.
//
// prepare() decodes a window of the array on all cores, and reads copy from that window. A tile that extends
// past the window is cached, in memory up to a limit and in a temporary file beyond it. So a sequential pass
// decodes each tile once, in bounded memory, even if every tile spans all frames.
#pragma once

#include <array>
#include <map>

#include "core/io/arrays/scratch_storage.hpp"
#include "core/io/arrays/stored_array.hpp"

namespace sono {

class TiledStore : public Store {
 public:
  int64_t prepare(const Box& request, size_t axis, int64_t first_index) final;
  bool can_read_concurrently() const final { return true; }
  void read(const Box& box, void* output) final;

 protected:
  using DecodeBuffers = std::array<std::vector<char>, 3>;  // per thread

  // Tiles are multiples of `unit_shape`, of about 1 MiB. They grow along the last axes first.
  TiledStore(const FlatLayout& layout, Shape unit_shape);

  // Writes `tile` to `output` in row-major order. Must be thread-safe.
  virtual void decode_tile(const Box& tile, char* output, DecodeBuffers& buffers) = 0;

  int64_t get_value_bytes() const { return static_cast<int64_t>(get_element_size(scalar)) * part_count; }

 private:
  struct CacheEntry {
    Box tile;
    int64_t slot = 0;
  };
  struct Task {
    Box tile;
    int64_t slot = -1;  // -1 if the window contains the whole tile
    bool is_cached = false;
  };
  struct Worker {
    std::vector<char> tile;
    DecodeBuffers buffers;
  };

  Box choose_window(Box window, size_t axis, size_t sequential_axis) const;
  void evict_tiles(const Box& window, size_t sequential_axis);
  std::vector<Task> plan_tasks(const Box& window);
  int64_t allocate_slot();
  void run_task(const Task& task, const Box& window, Worker& worker);
  void fill_window(const Box& window, size_t sequential_axis);

  Shape tile_shape_;
  int64_t tile_bytes_ = 0;
  int64_t max_window_bytes_ = 0;
  std::vector<Worker> workers_;

  std::optional<Box> window_;
  std::unique_ptr<ScratchStorage> window_memory_;
  int64_t window_capacity_ = 0;

  std::map<int64_t, CacheEntry> cache_;  // by the row-major index of the tile's first value
  std::vector<int64_t> free_slots_;
  int64_t slot_count_ = 0;
  int64_t memory_slot_count_ = 0;  // later slots are in cache_file_
  std::unique_ptr<ScratchStorage> cache_memory_, cache_file_;
};

}  // namespace sono
