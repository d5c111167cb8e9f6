#include "core/io/arrays/tiled_store.hpp"

#include <tbb/task_arena.h>

#include <algorithm>
#include <atomic>
#include <ranges>
#include <stdexcept>

#include "core/base/parallel.hpp"
#include "core/io/arrays/boxes.hpp"

namespace sono {
namespace {

constexpr int64_t kTileBytes = 1 << 20;
constexpr int64_t kTilesPerWorker = 4;  // in a window, so that the workers finish at about the same time
constexpr int64_t kMinWindowBytes = 16 << 20, kMaxWindowBytes = 512 << 20;

bool contains_box(const Box& outer, const Box& inner) { return intersect_boxes(outer, inner) == inner; }

class PermutedStore final : public TiledStore {
 public:
  PermutedStore(std::shared_ptr<Store> source, const std::vector<size_t>& order)
      : TiledStore({source->scalar, source->part_count, permute_values(source->shape, order)},
                   permute_values(choose_contiguous_shape(source->shape), order)),
        source_(std::move(source)),
        order_(order) {}

 private:
  static Shape permute_values(const Shape& values, const std::vector<size_t>& order) {
    return {std::from_range, std::views::transform(order, [&](size_t axis) { return values[axis]; })};
  }

  // The shape of a box that is contiguous in the source, and large enough to amortize a system call.
  static Shape choose_contiguous_shape(Shape shape) {
    int64_t remaining_values = 1 << 14;
    for (size_t axis = shape.size(); axis-- > 0; remaining_values /= shape[axis])
      shape[axis] = std::clamp<int64_t>(remaining_values, 1, shape[axis]);
    return shape;
  }

  void decode_tile(const Box& tile, char* output, DecodeBuffers& buffers) override {
    const int64_t value_bytes = get_value_bytes();
    Box source_box(tile.size());
    for (size_t axis = 0; axis < tile.size(); ++axis) source_box[order_[axis]] = tile[axis];
    buffers[0].resize(count_values(tile) * value_bytes);
    source_->read(source_box, buffers[0].data());
    copy_strided(tile, value_bytes, buffers[0].data(),
                 permute_values(compute_strides(source_box, value_bytes), order_), output,
                 compute_strides(tile, value_bytes));
  }

  std::shared_ptr<Store> source_;
  std::vector<size_t> order_;
};

}  // namespace

TiledStore::TiledStore(const FlatLayout& layout, Shape unit_shape)
    : Store(layout), tile_shape_(std::move(unit_shape)), workers_(tbb::this_task_arena::max_concurrency()) {
  const Box bounds = make_full_box(shape);
  const auto compute_tile_bytes = [&] {
    return count_values(intersect_boxes(make_full_box(tile_shape_), bounds)) * get_value_bytes();
  };
  for (size_t axis = shape.size(); axis-- > 0;) {
    const int64_t unit_count = ceil_div(shape[axis], tile_shape_[axis]);
    tile_shape_[axis] *= std::clamp<int64_t>(kTileBytes / compute_tile_bytes(), 1, unit_count);
  }
  tile_bytes_ = compute_tile_bytes();
  const int64_t bytes_per_worker = std::max(kTilesPerWorker * kTileBytes, tile_bytes_);
  max_window_bytes_ = std::clamp(std::ssize(workers_) * bytes_per_worker, kMinWindowBytes, kMaxWindowBytes);
  memory_slot_count_ = 2 * max_window_bytes_ / tile_bytes_;
}

int64_t TiledStore::prepare(const Box& request, size_t axis, int64_t first_index) {
  Box required_box = request;
  required_box[axis] = {first_index, 1};
  if (!window_ || !contains_box(*window_, required_box)) {
    // Successive requests are assumed to advance along the first axis that they do not cover.
    size_t sequential_axis = 0;
    while (sequential_axis < shape.size() && request[sequential_axis].count == shape[sequential_axis])
      ++sequential_axis;
    if (sequential_axis == shape.size()) sequential_axis = axis;
    fill_window(choose_window(required_box, axis, sequential_axis), sequential_axis);
  }
  return std::min(request[axis].get_end(), (*window_)[axis].get_end());
}

void TiledStore::read(const Box& box, void* output) {
  if (!window_ || !contains_box(*window_, box)) throw std::logic_error("TiledStore::read() needs prepare()");
  copy_intersection(window_memory_->get_data(), *window_, static_cast<char*>(output), box, get_value_bytes());
}

// Extends `window` over the values that are likely to be read next, up to max_window_bytes_.
Box TiledStore::choose_window(Box window, size_t axis, size_t sequential_axis) const {
  const auto compute_max_count = [&](size_t i) {
    return max_window_bytes_ / (count_values(window) / window[i].count * get_value_bytes());
  };
  const auto extend_forwards = [&](size_t i) {
    int64_t end = std::min(shape[i], window[i].first + std::max(window[i].count, compute_max_count(i)));
    const int64_t aligned_end = end - end % tile_shape_[i];
    if (end < shape[i] && aligned_end >= window[i].get_end()) end = aligned_end;
    window[i].count = end - window[i].first;
  };
  for (size_t i = sequential_axis + 1; i < shape.size(); ++i)
    if (compute_max_count(i) >= shape[i]) window[i] = {0, shape[i]};
  extend_forwards(axis);
  size_t last_partial_axis = shape.size() - 1;
  while (last_partial_axis > 0 && window[last_partial_axis].count == shape[last_partial_axis])
    --last_partial_axis;
  extend_forwards(last_partial_axis);
  return window;
}

void TiledStore::evict_tiles(const Box& window, size_t sequential_axis) {
  std::erase_if(cache_, [&](const auto& item) {
    const bool is_unused = intersect_boxes(item.second.tile, window)[sequential_axis].count <= 0;
    if (is_unused) free_slots_.push_back(item.second.slot);
    return is_unused;
  });
  std::ranges::sort(free_slots_, std::greater{});  // slots in memory are reused first
}

int64_t TiledStore::allocate_slot() {
  if (free_slots_.empty()) return slot_count_++;
  const int64_t slot = free_slots_.back();
  free_slots_.pop_back();
  return slot;
}

std::vector<TiledStore::Task> TiledStore::plan_tasks(const Box& window) {
  const Box bounds = make_full_box(shape);
  std::vector<Task> tasks;
  for (const Box& cell : list_grid_cells(window, tile_shape_)) {
    Task& task = tasks.emplace_back(Task{intersect_boxes(cell, bounds)});
    const int64_t key = compute_offset(bounds, task.tile, 1);
    task.is_cached = cache_.contains(key);
    if (!task.is_cached && contains_box(window, task.tile)) continue;
    if (!task.is_cached) cache_[key] = {task.tile, allocate_slot()};
    task.slot = cache_[key].slot;
  }
  if (slot_count_ > 0 && !cache_memory_)
    cache_memory_ = allocate_scratch_memory(memory_slot_count_ * tile_bytes_);
  if (slot_count_ > memory_slot_count_ && !cache_file_)
    cache_file_ = create_scratch_file((slot_count_ - memory_slot_count_) * tile_bytes_);
  return tasks;
}

void TiledStore::run_task(const Task& task, const Box& window, Worker& worker) {
  const int64_t value_bytes = get_value_bytes();
  const bool is_in_file = task.slot >= memory_slot_count_;
  const bool is_in_memory = task.slot >= 0 && !is_in_file;
  const int64_t file_offset = (task.slot - memory_slot_count_) * tile_bytes_;
  if (!is_in_memory) worker.tile.resize(tile_bytes_);
  char* const data = is_in_memory ? cache_memory_->get_data() + task.slot * tile_bytes_ : worker.tile.data();
  if (!task.is_cached) {
    decode_tile(task.tile, data, worker.buffers);
    if (is_in_file) cache_file_->write(file_offset, count_values(task.tile) * value_bytes, data);
  } else if (is_in_file) {
    Box region = intersect_boxes(task.tile, window);
    const int64_t begin = compute_offset(task.tile, region, value_bytes);
    for (Range& range : region) range.first = range.get_end() - 1;
    const int64_t end = compute_offset(task.tile, region, value_bytes) + value_bytes;
    cache_file_->read(file_offset + begin, end - begin, data + begin);
  }
  copy_intersection(data, task.tile, window_memory_->get_data(), window, value_bytes);
}

void TiledStore::fill_window(const Box& window, size_t sequential_axis) try {
  window_.reset();
  if (const int64_t byte_count = count_values(window) * get_value_bytes(); byte_count > window_capacity_) {
    window_memory_ = allocate_scratch_memory(byte_count);
    window_capacity_ = byte_count;
  }
  evict_tiles(window, sequential_axis);
  const std::vector<Task> tasks = plan_tasks(window);
  const int64_t task_count = std::ssize(tasks),
                max_tile_count = std::max<int64_t>(1, kMaxWindowBytes / tile_bytes_);
  const int64_t worker_count = std::min({std::ssize(workers_), task_count, max_tile_count});
  // Neighbouring tiles share cache lines of the window, so workers claim them in batches.
  const int64_t batch_size = std::clamp<int64_t>(task_count / (worker_count * 8), 1, 16);
  std::atomic<int64_t> next_index = 0;
  parallel_for(worker_count, 1, [&](int64_t worker_index, int64_t /*end*/) {
    for (int64_t first_task = 0; (first_task = next_index.fetch_add(batch_size)) < task_count;)
      for (int64_t i = first_task; i < std::min(first_task + batch_size, task_count); ++i)
        run_task(tasks[i], window, workers_[worker_index]);
  });
  window_ = window;
} catch (...) {
  // Some cache entries were planned but not decoded.
  cache_.clear();
  free_slots_.clear();
  slot_count_ = 0;
  throw;
}

StoredArray permute_axes(StoredArray array, const std::vector<size_t>& order) {
  if (std::ranges::is_sorted(order) || std::ranges::contains(array.get_shape(), 0)) return array;
  array.real = std::make_shared<PermutedStore>(array.real, order);
  if (array.imaginary) array.imaginary = std::make_shared<PermutedStore>(array.imaginary, order);
  return array;
}

}  // namespace sono
