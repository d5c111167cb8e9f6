// Recordings stored as one array with named axes, as in most formats.
#pragma once

#include <functional>

#include "core/io/readers/recording_overrides.hpp"

namespace sono {

using StringList = std::vector<std::string>;  // axis names are listed slowest first

// Returns the last N of `names` for an array of rank N, because MATLAB drops the slowest axes of size 1.
StringList get_trailing_axes(const StoredArray& array, const StringList& names);
// Returns `overrides.axes` in storage order, validated. An unnamed axis of size 1 gets an empty name.
StringList get_user_axes(const StoredArray& array, const RecordingOverrides& overrides);
// Returns 1 if `name` is not in `names`.
int64_t get_axis_size(const StoredArray& array, const StringList& names, const char* name);
bool has_spatial_axis(const StringList& names);
// Whether `array` is complex or has an axis named iq of size 2.
bool is_iq_array(const StoredArray& array, const StringList& names);

// Assembles the tensor of `frames` in `output` by calling `read_block` for each block of `frames_per_block`
// frames that the range overlaps. `frame` describes one frame.
using BlockReader = std::function<void(int64_t block_index, Range frames, void* output)>;
void read_across_blocks(const Stream& frame, int64_t frames_per_block, Range frames, void* output,
                        const BlockReader& read_block);

// Valid `names` are block, frame, transmit, channel, sample and iq. The stream keeps the array's axis order.
RecordingPtr make_channel_recording(StoredArray array, const StringList& names,
                                    PartialAcquisition acquisition, const RecordingOverrides& overrides);

// Valid `names` are block, frame, transmit, z, y, x and iq, or `pixel` for the flattened grid in the order y,
// x, z. A real array is read as maps, and may have a `direction` axis.
RecordingPtr make_image_recording(StoredArray array, const StringList& names, const Acquisition& acquisition,
                                  std::optional<Grid> grid, const RecordingOverrides& overrides);

// For an array without metadata, which `overrides` must describe completely.
RecordingPtr make_array_recording(StoredArray array, const RecordingOverrides& overrides);
[[noreturn]] void throw_unnamed_axes(const StoredArray& array);

}  // namespace sono
