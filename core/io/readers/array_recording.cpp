#include "core/io/readers/array_recording.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <ranges>

#include "core/base/error.hpp"
#include "core/base/parallel.hpp"
#include "core/io/arrays/boxes.hpp"
#include "core/io/arrays/scratch_storage.hpp"
#include "core/model/continuity.hpp"

namespace sono {
namespace {

using std::ranges::contains;

std::string join_names(const StringList& names) {
  return names | std::views::join_with(',') | std::ranges::to<std::string>();
}

// Lists the sizes in the order of the language that wrote the file: reversed for MATLAB.
std::string format_user_shape(const StoredArray& array) {
  Shape shape = array.get_shape();
  if (array.is_column_major) std::ranges::reverse(shape);
  return format_shape(shape);
}

// Returns a stream of one frame with the array's axes, except `iq` and `block`.
Stream make_frame_stream(const StoredArray& array, const StringList& names) {
  Stream stream{.type = array.get_narrowest_type()};
  for (size_t i = 0; i < names.size(); ++i) {
    const int64_t axis_size = array.get_shape()[i];
    if (names[i] == "iq") {
      if (i + 1 != names.size() || axis_size < 1 || axis_size > 2 || array.is_complex())
        fail(Fault::settings, "the iq axis must be the fastest axis of a real array and hold I, then Q; ",
             array.name, " is ", format_user_shape(array));
      if (axis_size == 2)
        stream.type = stream.type == DataType::int16 ? DataType::complex_int16 : DataType::complex64;
    } else if (!names[i].empty() && names[i] != "block") {
      stream.axes.push_back({names[i], names[i] == "frame" ? 1 : axis_size});
    }
  }
  if (!stream.has_axis("frame")) stream.axes.insert(stream.axes.begin(), {"frame", 1});
  return stream;
}

class ArrayRecording : public Recording {
 public:
  // `stored_stream` describes one frame in the array's order.
  ArrayRecording(StoredArray array, const StringList& names, Stream stored_stream)
      : stored_stream_(std::move(stored_stream)),
        array_(std::move(array)),
        frame_axis_(std::ranges::find(names, "frame") - names.begin()),
        block_axis_(std::ranges::find(names, "block") - names.begin()),
        frames_per_block_(get_axis_size(array_, names, "frame")) {
    const int64_t block_count = get_axis_size(array_, names, "block");
    info.frame_count = frames_per_block_ * block_count;
    if (block_count > 1) info.ensemble_size = info.frames_per_block = frames_per_block_;
  }

  void prefetch() override { array_.prefetch(); }

  void read(int64_t first_frame, int64_t frame_count, void* output) override {
    if (!dc_offset_) dc_offset_ = compute_dc_offset();
    const auto read_block = [&](int64_t block_index, Range frames, void* block_output) {
      array_.read(make_box(block_index, frames), stored_stream_.type, block_output, *dc_offset_);
    };
    read_across_blocks(stored_stream_, frames_per_block_, {first_frame, frame_count}, output, read_block);
  }

 protected:
  Stream stored_stream_;
  std::optional<double> dc_offset_;  // subtracted from every value

 private:
  Box make_box(int64_t block_index, Range frames) const {
    Box box = make_full_box(array_.get_shape());
    if (block_axis_ < box.size()) box[block_axis_] = {block_index, 1};
    if (frame_axis_ < box.size()) box[frame_axis_] = frames;
    return box;
  }

  // Unsigned samples have a DC offset. It is the mean of frame 0, so it is independent of the range read.
  double compute_dc_offset() const {
    if (!contains(std::array{Scalar::uint8, Scalar::uint16, Scalar::uint32, Scalar::uint64}, array_.scalar))
      return 0;
    std::vector<float> values(info.frame.values() * (is_complex(info.frame.type) ? 2 : 1));
    array_.read(make_box(0, {0, 1}), DataType::float32, values.data());
    return std::round(std::ranges::fold_left(values, 0.0, std::plus{}) / static_cast<double>(values.size()));
  }

  StoredArray array_;
  size_t frame_axis_, block_axis_;
  int64_t frames_per_block_;
};

// The size of an axis, and its strides in the input and output of a copy, in values.
struct CopyAxis {
  int64_t size, input_stride, output_stride;
};

// Transposes in square tiles of full cache lines, since power-of-two strides cause cache conflict misses.
void transpose_line(const Complex* input, Complex* output, CopyAxis voxels, CopyAxis frames) {
  constexpr int64_t kTileSize = 8;
  const int64_t tiled_voxel_count = voxels.input_stride == 1 ? voxels.size / kTileSize * kTileSize : 0;
  const int64_t tiled_frame_count = frames.size / kTileSize * kTileSize;
  for (int64_t v = 0; v < tiled_voxel_count; v += kTileSize)
    for (int64_t f = 0; f < tiled_frame_count; f += kTileSize) {
      uint64_t tile[kTileSize][kTileSize];
      for (int64_t i = 0; i < kTileSize; ++i) {
        std::memcpy(tile[i], input + v + (f + i) * frames.input_stride, sizeof tile[i]);
        const int64_t next_voxel = std::min(v + kTileSize + i, voxels.size - 1);
        __builtin_prefetch(output + next_voxel * voxels.output_stride + f, 1);
      }
      for (int64_t i = 0; i < kTileSize; ++i)
        for (int64_t k = 0; k < kTileSize; ++k)
          std::memcpy(output + (v + i) * voxels.output_stride + f + k, &tile[k][i], sizeof(Complex));
    }
  for (int64_t v = 0; v < voxels.size; ++v)
    for (int64_t f = v < tiled_voxel_count ? tiled_frame_count : 0; f < frames.size; ++f)
      output[v * voxels.output_stride + f] = input[v * voxels.input_stride + f * frames.input_stride];
}

// Transposes images from the array's axis order to the stream's, in which the frame axis is fastest.
class ImageRecording final : public ArrayRecording {
 public:
  using ArrayRecording::ArrayRecording;

  void read(int64_t first_frame, int64_t frame_count, void* output) override {
    const Stream destination = resize_frames(info.frame, frame_count);
    const Stream source_stream = resize_frames(stored_stream_, frame_count);
    const auto has_same_stride = [&](const Axis& axis) {
      return axis.size == 1 || source_stream.get_stride(axis.name) == destination.get_stride(axis.name);
    };
    if (std::ranges::all_of(source_stream.axes, has_same_stride))
      return ArrayRecording::read(first_frame, frame_count, output);
    // If the frame axis is the slowest, frames are read in batches; otherwise in a single read.
    constexpr int64_t kMinFrameCount = 16, kBatchValueCount = 1 << 20;
    const int64_t frame_size = stored_stream_.values();
    const int64_t min_batch_size = round_up(ceil_div(kBatchValueCount, frame_size), kMinFrameCount);
    const int64_t batch_size = source_stream.get_stride("frame") == frame_size ? min_batch_size : frame_count;
    for (int64_t frames_read = 0; frames_read < frame_count; frames_read += batch_size) {
      const Stream source = resize_frames(stored_stream_, std::min(batch_size, frame_count - frames_read));
      reserve_scratch(static_cast<int64_t>(source.bytes()));
      ArrayRecording::read(first_frame + frames_read, source.size("frame"), scratch_->get_data());
      transpose_batch(source, destination, static_cast<Complex*>(output) + frames_read);
    }
  }

 private:
  // Avoids malloc: a series reads on many threads, and each thread's arena would retain the freed buffer.
  void reserve_scratch(int64_t byte_count) {
    if (byte_count <= scratch_bytes_) return;
    scratch_ = allocate_scratch_memory(byte_count);
    scratch_bytes_ = byte_count;
  }

  void transpose_batch(const Stream& source, const Stream& destination, Complex* output) const {
    std::vector<CopyAxis> axes;  // fastest first
    for (const Axis& axis : std::views::reverse(source.axes))
      if (axis.name != "frame" && axis.size > 1)
        axes.push_back({axis.size, source.get_stride(axis.name), destination.get_stride(axis.name)});
    const CopyAxis inner_axis = axes.at(0);
    const CopyAxis frame_axis{source.size("frame"), source.get_stride("frame"), 1};
    const int64_t line_count = stored_stream_.values() / inner_axis.size;
    parallel_for(line_count, 1 + 2048 / inner_axis.size, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        const auto* line_input = reinterpret_cast<const Complex*>(scratch_->get_data());
        Complex* line_output = output;
        for (int64_t remainder = line; const CopyAxis& axis : std::views::drop(axes, 1)) {
          line_input += remainder % axis.size * axis.input_stride;
          line_output += remainder % axis.size * axis.output_stride;
          remainder /= axis.size;
        }
        transpose_line(line_input, line_output, inner_axis, frame_axis);
      }
    });
  }

  std::unique_ptr<ScratchStorage> scratch_;
  int64_t scratch_bytes_ = 0;
};

// Reads and caches maps in batches, since the frame axis may be the fastest axis of the array.
class MapRecording final : public ArrayRecording {
 public:
  MapRecording(StoredArray array, const StringList& names, Stream stored_stream)
      : ArrayRecording(std::move(array), names, std::move(stored_stream)) {
    dc_offset_ = 0;
    info.ensemble_size = info.frames_per_block = 0;
  }

  void read(int64_t first_frame, int64_t frame_count, void* output) override {
    for (int64_t i = 0; i < frame_count; ++i)
      copy_map(first_frame + i, static_cast<char*>(output) + i * info.frame.bytes());
  }

 private:
  void copy_map(int64_t map_index, char* output) {
    constexpr int64_t kBatchValueCount = 1 << 21, kValueBytes = sizeof(float);
    if (map_index < batch_.first || map_index >= batch_.get_end()) {
      const int64_t map_size = stored_stream_.values();
      const bool is_contiguous = stored_stream_.get_stride("frame") == map_size;
      const int64_t max_batch_size = is_contiguous ? 1 : ceil_div(kBatchValueCount, map_size);
      const Range batch{map_index, std::min(max_batch_size, info.frame_count - map_index)};
      batch_.count = 0;  // in case read() throws
      values_.resize(batch.count * map_size);
      ArrayRecording::read(map_index, batch.count, values_.data());
      batch_ = batch;
    }
    const Stream batch = resize_frames(stored_stream_, batch_.count);
    Box region;
    Shape input_strides;
    for (const Axis& axis : info.frame.axes) {
      region.push_back({0, axis.size});
      input_strides.push_back(batch.get_stride(axis.name) * kValueBytes);
    }
    const float* input = values_.data() + (map_index - batch_.first) * batch.get_stride("frame");
    copy_strided(region, kValueBytes, reinterpret_cast<const char*>(input), input_strides, output,
                 compute_strides(region, kValueBytes));
  }

  Range batch_{0, 0};
  std::vector<float> values_;
};

// The x and y ranges are centred on 0, and the z range starts at 0.
Grid make_grid_from_spacing(const StoredArray& array, const StringList& names,
                            const RecordingOverrides& overrides) {
  StringList spatial_axes = overrides.axes;
  std::erase_if(spatial_axes, [](const std::string& name) { return !has_spatial_axis({name}); });
  const auto& spacing = overrides.spacing;
  if (spacing.size() != spatial_axes.size() && spacing.size() != 1)
    fail(Fault::settings, "the voxel spacing is missing; set spacing to millimetres for each of ",
         join_names(spatial_axes), ", as in spacing=0.1", spatial_axes.size() > 1 ? ",0.1" : "",
         spatial_axes.size() > 2 ? ",0.1" : "");
  Grid grid;
  for (size_t i = 0; i < spatial_axes.size(); ++i) {
    const int64_t voxel_count = get_axis_size(array, names, spatial_axes[i].c_str());
    const double length = spacing[i % spacing.size()] * static_cast<double>(voxel_count - 1);
    if (spatial_axes[i] == "x") grid.x = {-length / 2, length / 2, voxel_count};
    if (spatial_axes[i] == "y") grid.y = {-length / 2, length / 2, voxel_count};
    if (spatial_axes[i] == "z") grid.z = {0, length, voxel_count};
  }
  return grid;
}

}  // namespace

StringList get_trailing_axes(const StoredArray& array, const StringList& names) {
  const size_t rank = array.get_shape().size();
  if (rank < 2 || rank > names.size())
    fail(Fault::format, array.name, " is ", format_user_shape(array), "; expected 2 to ", names.size(),
         " axes");
  return {names.end() - static_cast<int64_t>(rank), names.end()};
}

StringList get_user_axes(const StoredArray& array, const RecordingOverrides& overrides) {
  StringList names = overrides.axes;
  const StringList valid_names =
      has_spatial_axis(names) ? StringList{"transmit", "direction", "z", "y", "x", "frame", "block", "iq"}
                              : StringList{"block", "frame", "transmit", "channel", "sample", "iq"};
  for (const std::string& name : names)
    if (!contains(valid_names, name) || std::ranges::count(names, name) > 1)
      fail(Fault::settings, "axes=", join_names(names), ": \"", name,
           "\" is invalid or repeated; valid axes are block, frame, transmit and iq, with channel and sample "
           "or, for images, z, y, x and direction");
  const size_t rank = array.get_shape().size();
  if (array.is_column_major && names.size() > rank) names.resize(rank);  // the omitted axes have size 1
  if (array.is_column_major) std::ranges::reverse(names);
  if (names.size() == rank) return names;
  // Axes of size 1 need no name.
  if (std::ssize(names) + std::ranges::count(array.get_shape(), 1) != std::ssize(array.get_shape()))
    fail(Fault::settings, "axes=", join_names(overrides.axes), " names ", names.size(), " axes, but ",
         array.name, " is ", format_user_shape(array), "; name every axis");
  for (size_t i = 0; i < rank; ++i)
    if (array.get_shape()[i] == 1) names.insert(names.begin() + static_cast<int64_t>(i), "");
  return names;
}

int64_t get_axis_size(const StoredArray& array, const StringList& names, const char* name) {
  const size_t axis = std::ranges::find(names, name) - names.begin();
  return axis < names.size() ? array.get_shape()[axis] : 1;
}

bool has_spatial_axis(const StringList& names) {
  return contains(names, "x") || contains(names, "y") || contains(names, "z");
}

bool is_iq_array(const StoredArray& array, const StringList& names) {
  return array.is_complex() || get_axis_size(array, names, "iq") == 2;
}

void read_across_blocks(const Stream& frame, int64_t frames_per_block, Range frames, void* output,
                        const BlockReader& read_block) {
  // The tensor is viewed as [row][frame][value]. row_count is 1 unless an axis is slower than the frame axis.
  const int64_t value_count = frame.has_axis("frame") ? frame.get_stride("frame") : frame.values();
  const auto frame_bytes = static_cast<int64_t>(value_count * get_element_size(frame.type));
  const int64_t row_count = frame.values() / value_count;
  std::unique_ptr<char[]> scratch;
  for (int64_t frames_read = 0, chunk_size = 0; frames_read < frames.count; frames_read += chunk_size) {
    const int64_t block_index = (frames.first + frames_read) / frames_per_block;
    const int64_t first_frame = (frames.first + frames_read) % frames_per_block;
    chunk_size = std::min(frames.count - frames_read, frames_per_block - first_frame);
    char* const destination = static_cast<char*>(output) + frames_read * frame_bytes;
    if (row_count == 1 || chunk_size == frames.count) {
      read_block(block_index, {first_frame, chunk_size}, destination);
      continue;
    }
    const int64_t max_chunk_size = std::min(frames.count, frames_per_block);
    if (!scratch) scratch = std::make_unique_for_overwrite<char[]>(max_chunk_size * frame.bytes());
    read_block(block_index, {first_frame, chunk_size}, scratch.get());
    for (int64_t row = 0; row < row_count; ++row)
      std::memcpy(destination + row * frames.count * frame_bytes,
                  scratch.get() + row * chunk_size * frame_bytes, chunk_size * frame_bytes);
  }
}

RecordingPtr make_channel_recording(StoredArray array, const StringList& names,
                                    PartialAcquisition acquisition, const RecordingOverrides& overrides) {
  Stream stream = make_frame_stream(array, names);
  for (const char* name : {"transmit", "channel", "sample"})
    if (!stream.has_axis(name))
      stream.axes.insert(stream.axes.begin() + (stream.axes[0].name == "frame"), {name, 1});
  acquisition.is_iq = is_complex(stream.type);
  acquisition.column_count = stream.size("channel");
  stream.acquisition = overrides.resolve_channel_acquisition(acquisition);
  array.allows_non_finite = overrides.sidecar.has_value();
  auto recording = std::make_unique<ArrayRecording>(std::move(array), names, stream);
  recording->info.frame = std::move(stream);
  return recording;
}

RecordingPtr make_image_recording(StoredArray array, const StringList& names, const Acquisition& acquisition,
                                  std::optional<Grid> grid, const RecordingOverrides& overrides) {
  const bool is_map = !is_iq_array(array, names);
  const Kind kind = overrides.choose_image_kind(array.name, is_map);
  array.allows_non_finite = is_map || overrides.sidecar.has_value();
  if (overrides.grid) grid = overrides.grid;
  if (!grid) grid = make_grid_from_spacing(array, names, overrides);
  validate(*grid);
  Stream stored_stream = make_frame_stream(array, names);
  auto& axes = stored_stream.axes;
  if (const auto pixel = std::ranges::find(axes, "pixel", &Axis::name); pixel != axes.end()) {
    if (pixel->size != grid->get_voxel_count())
      fail(Fault::format, array.name, " has ", pixel->size, " pixels, but its grid has ",
           grid->get_voxel_count(), "; correct \"grid\"");
    axes.insert(axes.erase(pixel), {{"y", grid->y.count}, {"x", grid->x.count}, {"z", grid->z.count}});
  }
  Stream stream =
      make_beamformed_stream(overrides.resolve_image_acquisition(acquisition), std::move(*grid), 1);
  for (Axis& axis : stream.axes) axis.size = stored_stream.size(axis.name);
  // UFF stores a direction axis as its wave axis, which is read as `transmit`.
  for (Axis& axis : axes)
    if (axis.name == "transmit" && overrides.sidecar && overrides.sidecar->leading_axis == "direction")
      axis.name = "direction";
  if (stored_stream.size("transmit") > 1 && stored_stream.size("direction") > 1)
    fail(Fault::settings, "axes=", join_names(overrides.axes),
         " has both transmit and direction; an image has at most one");
  for (const char* name : {"transmit", "direction"})
    if (stored_stream.size(name) > 1)
      stream.axes.insert(stream.axes.begin(), {name, stored_stream.size(name)});
  stored_stream.type = is_map ? DataType::float32 : DataType::complex64;
  RecordingPtr recording;
  if (is_map) {
    recording = std::make_unique<MapRecording>(std::move(array), names, std::move(stored_stream));
    recording->info.frame = make_map_stream(std::move(stream), kind);
    if (!overrides.kind)
      recording->info.warnings.emplace_back(
          "the array is real, so it is read as maps of linear power; set kind to power, velocity, envelope "
          "or activation, or save beamformed data as complex IQ");
  } else {
    recording = std::make_unique<ImageRecording>(std::move(array), names, std::move(stored_stream));
    recording->info.frame = std::move(stream);
  }
  return recording;
}

void throw_unnamed_axes(const StoredArray& array) {
  fail(Fault::settings, array.name, " is ", format_user_shape(array),
       ", which could be channel data or beamformed data; name its axes in that order, as in ",
       array.is_column_major ? "axes=sample,channel,frame or axes=z,x,frame"
                             : "axes=frame,channel,sample or axes=frame,z,x");
}

RecordingPtr make_array_recording(StoredArray array, const RecordingOverrides& overrides) {
  if (overrides.axes.empty()) throw_unnamed_axes(array);
  const StringList names = get_user_axes(array, overrides);
  if (has_spatial_axis(names)) return make_image_recording(std::move(array), names, {}, {}, overrides);
  return make_channel_recording(std::move(array), names, {}, overrides);
}

}  // namespace sono
