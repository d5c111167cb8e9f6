// Locates the receive buffer of a Verasonics recording, in the workspace or in a separate sample file.
#include <algorithm>
#include <charconv>

#include "core/io/arrays/npy.hpp"
#include "core/io/readers/readers.hpp"
#include "core/io/readers/verasonics_buffer.hpp"

namespace sono {
namespace {

using RingList = std::vector<MatStruct>;  // the entries of Resource.RcvBuffer

// Returns K if `variable` has the form NAME{K}; otherwise 0.
int parse_buffer_number(const std::string& variable) {
  int buffer_number = 0;
  if (const size_t brace_index = variable.find('{'); brace_index != std::string::npos)
    std::from_chars(variable.data() + brace_index + 1, variable.data() + variable.size(), buffer_number);
  return buffer_number;
}

// Each cell of RcvData is a buffer. A script may also save frames in a numeric variable of any name.
struct BufferVariable {
  const MatVariable* variable;
  int64_t cell = -1;  // 0-based; -1 for a numeric variable, unless the variable property is NAME{K}
};

std::optional<BufferVariable> choose_buffer(const MatFile& file, const std::string& requested_name,
                                            StringList& warnings) {
  constexpr int64_t kMaxCellCount = 1024, kMinRowCount = 128, kMinColumnCount = 16;
  std::vector<BufferVariable> buffers;
  StringList names;
  const auto name = requested_name.empty() ? "RcvData" : requested_name.substr(0, requested_name.find('{'));
  const int buffer_number = parse_buffer_number(requested_name);
  for (const MatVariable& variable : file.get_variables()) {
    const bool is_requested = variable.name == name;
    if (!is_requested && file.find(name)) continue;
    if (variable.type == MatVariable::cell && (is_requested || variable.name == "RcvData"))
      for (int64_t i = 0; i < std::min(kMaxCellCount, std::max(variable.size(0), variable.size(1))); ++i) {
        buffers.push_back({&variable, i});
        names.push_back(concat(variable.name, "{", i + 1, "}"));
      }
    if (variable.type != MatVariable::numeric) continue;
    if (is_requested && buffer_number > 0) return BufferVariable{&variable, buffer_number - 1};
    if (!is_requested && (variable.size(0) < kMinRowCount || variable.size(1) < kMinColumnCount)) continue;
    buffers.push_back({&variable});
    names.push_back(variable.name);
  }
  if (buffers.empty()) return std::nullopt;
  const bool is_cell_array_name = names[0] == requested_name + "{1}";
  return buffers[select_candidate(names, is_cell_array_name ? "" : requested_name, warnings)];
}

RingList list_ring_buffers(MatFile& settings) {
  const auto resource = settings.find_struct("Resource");
  const auto rings = resource ? resource->find_child("RcvBuffer") : std::nullopt;
  RingList entries;
  for (int64_t number = 1; rings && number <= rings->get_entry_count(); ++number)
    entries.push_back(rings->get_entry(number));
  return entries;
}

// Returns {numFrames, colsPerFrame, rowsPerFrame} of rings[index].
Shape read_ring_shape(const RingList& rings, int64_t index) {
  if (index >= std::ssize(rings))
    fail(Fault::format, "Resource.RcvBuffer(", index + 1, ") is missing; save Resource too");
  const MatStruct& ring = rings[index];
  const auto read_size = [&](const char* field, double value, double limit) {
    if (!(value >= 1 && value <= limit)) ring.throw_invalid(field, "is ", value, "; expected 1 to ", limit);
    return static_cast<int64_t>(value);
  };
  return {read_size("numFrames", ring.get_number("numFrames", 1), 1 << 20),
          read_size("colsPerFrame", ring.get_number("colsPerFrame"), kMaxElementCount),
          read_size("rowsPerFrame", ring.get_number("rowsPerFrame"), INT32_MAX)};
}

bool has_row_count(const MatStruct& ring, int64_t row_count) {
  return ring.get_number("rowsPerFrame", 0) == static_cast<double>(row_count);
}

// Returns the index of the only entry of `rings` that satisfies `predicate`. `name` is for the error message.
int64_t identify_buffer(const RingList& rings, const MatStruct& receives, const std::string& name,
                        const auto& predicate) {
  const double last_buffer = receives.get_entry(receives.get_entry_count()).get_number("bufnum", 1);
  if (rings.empty() ? last_buffer == 1 : rings.size() == 1) return 0;
  if (std::ranges::count_if(rings, predicate) != 1)
    fail(Fault::settings, "the script has several receive buffers, and the size of ", name,
         " does not identify one; specify its number, as in variable=", name, "{1}");
  return std::ranges::find_if(rings, predicate) - rings.begin();
}

int64_t identify_buffer(const RingList& rings, const MatStruct& receives, const StoredArray& array) {
  const auto has_array_row_count = std::bind_back(has_row_count, array.get_shape().back());
  return identify_buffer(rings, receives, array.name, has_array_row_count);
}

void validate_buffer(const StoredArray& array) {
  const Shape& shape = array.get_shape();
  if (shape.size() < 2 || shape.size() > 3 || array.is_complex() ||
      shape[shape.size() - 2] > kMaxElementCount)
    fail(Fault::format, array.name,
         " is not a real array of rows, channels and frames; set variable, and also axes for other data");
}

// A placeholder for the receive buffer of a workspace that has only settings.
class MissingStore final : public Store {
 public:
  using Store::Store;
  void read(const Box& /*box*/, void* /*output*/) override { fail(Fault::format, "RcvData is missing"); }
};

std::unique_ptr<Recording> open_settings_only(MatFile& settings, const MatStruct& receives,
                                              const RecordingOverrides& overrides) {
  if (!overrides.get_request().allow_missing_samples)
    fail(Fault::format, "RcvData is missing; set location to the sample file, and acquisition to this file");
  const int64_t index = std::max(1, parse_buffer_number(overrides.variable)) - 1;
  const RingList rings = list_ring_buffers(settings);
  Shape shape{1, 0, INT32_MAX};
  if (index < std::ssize(rings) && rings[index].find("colsPerFrame") && rings[index].find("rowsPerFrame"))
    shape = read_ring_shape(rings, index);
  const StoredArray array{"RcvData", Scalar::int16,
                          std::make_shared<MissingStore>(FlatLayout{Scalar::int16, 1, shape})};
  auto recording = verasonics::open_buffer({array, index}, settings, receives, overrides);
  recording->info.has_samples = false;
  if (rings.size() > 1 && overrides.variable.empty())
    recording->info.warnings.push_back(
        concat("describing buffer 1 of ", rings.size(), "; set variable to another, as in RcvData{2}"));
  return recording;
}

// The .npy array has either MATLAB's axis order or the reverse, which h5py returns. rowsPerFrame identifies
// the row axis; if it does not, the longer of the first and last axes is used.
StoredArray open_npy_buffer(const std::string& location, const RingList& rings) {
  StoredArray array = open_npy_array(location);
  array.name = "RcvData";
  const Shape shape = array.get_shape();
  if (shape.size() < 2 || shape.size() > 3) return array;
  const auto is_row_count = [&](int64_t axis_size) {
    return std::ranges::any_of(rings, std::bind_back(has_row_count, axis_size));
  };
  if (is_row_count(shape.back()) || (!is_row_count(shape[0]) && shape.back() >= shape[0])) return array;
  return shape.size() == 3 ? permute_axes(array, {2, 1, 0}) : permute_axes(array, {1, 0});
}

// Opens the output of one or more calls to fwrite(file, RcvData{K}, 'int16'). `index` is -1 if K is unknown.
verasonics::ReceiveBuffer open_raw_buffer(const std::string& location, const RingList& rings,
                                          const MatStruct& receives, int64_t index) {
  const auto file = open_byte_source(location);
  if (index < 0)
    index = identify_buffer(rings, receives, "RcvData", [&](const MatStruct& ring) {
      const double frame_bytes =
          ring.get_number("rowsPerFrame", 0) * ring.get_number("colsPerFrame", 0) * sizeof(int16_t);
      return std::fmod(static_cast<double>(file->size()), frame_bytes) == 0;
    });
  Shape shape = read_ring_shape(rings, index);
  const int64_t frame_bytes = shape[1] * shape[2] * int64_t{sizeof(int16_t)};
  if (file->size() % frame_bytes != 0)
    fail(Fault::format, file->size(), " bytes are not complete frames of ", shape[2], " rows and ", shape[1],
         " columns of int16 (Resource.RcvBuffer); truncate the file to a multiple of ", frame_bytes,
         " bytes, or save the samples as .mat or .npy");
  shape[0] = file->size() / frame_bytes;
  return {{"RcvData", Scalar::int16, make_flat_store(file, {Scalar::int16, 1, shape})}, index};
}

}  // namespace

std::unique_ptr<Recording> open_verasonics(MatFile& file, MatFile& settings,
                                           const RecordingOverrides& overrides) {
  if (!overrides.axes.empty() || (!file.find("RcvData") && !settings.find("Receive"))) return nullptr;
  const auto receives = settings.find_struct("Receive");
  if (!receives)
    fail(
        Fault::format,
        "Receive is missing; set acquisition to a .mat file with Trans, TX, TW, Receive, Event and Resource");
  StringList warnings;
  const auto selection = choose_buffer(file, overrides.variable, warnings);
  if (!selection) return open_settings_only(settings, *receives, overrides);
  const auto [variable, cell] = *selection;
  verasonics::ReceiveBuffer buffer{file.open_variable(*variable, cell), cell};
  validate_buffer(buffer.array);
  const RingList rings = list_ring_buffers(settings);
  if (buffer.index < 0) buffer.index = identify_buffer(rings, *receives, buffer.array);
  // lastFrame is valid only if Resource was saved in the same file as the samples.
  if (&file == &settings && buffer.index < std::ssize(rings) &&
      rings[buffer.index].get_number("numFrames", 0) == static_cast<double>(buffer.array.get_shape()[0]))
    buffer.newest_frame = rings[buffer.index].get_number("lastFrame", 0);
  auto recording = verasonics::open_buffer(std::move(buffer), settings, *receives, overrides);
  recording->info.warnings.insert_range(recording->info.warnings.begin(), warnings);
  return recording;
}

std::unique_ptr<Recording> open_verasonics_samples(const std::string& location,
                                                   const RecordingOverrides& overrides) {
  const auto settings = open_mat_file(overrides.workspace);
  const auto receives = settings->find_struct("Receive");
  if (!receives) return nullptr;
  const RingList rings = list_ring_buffers(*settings);
  verasonics::ReceiveBuffer buffer{.index = parse_buffer_number(overrides.variable) - 1};
  if (read_head(location).starts_with("\x93NUMPY")) {
    buffer.array = open_npy_buffer(location, rings);
    validate_buffer(buffer.array);
    if (buffer.index < 0) buffer.index = identify_buffer(rings, *receives, buffer.array);
  } else {
    buffer = open_raw_buffer(location, rings, *receives, buffer.index);
  }
  return verasonics::open_buffer(std::move(buffer), *settings, *receives, overrides);
}

}  // namespace sono
