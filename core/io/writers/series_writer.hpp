// The writer shared by NIfTI, .npy and UFF: one array that grows by frames, and a JSON sidecar.
#pragma once

#include <functional>

#include "core/io/writers/atomic_update.hpp"
#include "core/io/writers/frame_times.hpp"
#include "core/io/writers/writer.hpp"

namespace sono {

class ArrayWriter {
 public:
  virtual ~ArrayWriter() = default;

  // Appends the frames in `data`. Must not modify bytes that the last update committed.
  virtual void append(const Stream& stream, const void* data) = 0;
  // Adds the patches that make all appended frames visible to a reader.
  virtual void prepare_update(const FrameTimes& times, AtomicUpdate& update) = 0;
};

enum class SidecarStyle { bids, plain };
using ArrayFactory = std::function<std::unique_ptr<ArrayWriter>(OutputFile& file)>;

// `axes` names the array's axes in a plain sidecar.
std::unique_ptr<Writer> make_series_writer(const Destination& destination, const Stream& stream,
                                           SidecarStyle style, std::vector<std::string> axes,
                                           const ArrayFactory& create_array);

}  // namespace sono
