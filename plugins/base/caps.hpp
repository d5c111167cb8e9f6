// Converts between Stream and caps, and between BufferTiming and buffer metadata.
// docs/reference/streams.md is the specification.
#pragma once

#include "core/model/stream.hpp"
#include "plugins/base/glib.hpp"

namespace sono {

constexpr const char* kMediaType = "application/x-ultrasound";
std::string get_device_feature();  // "memory:SonoCUDA"

using Kinds = std::vector<Kind>;

inline Kinds get_map_kinds() { return find_kinds(&KindTraits::is_map); }
inline Kinds get_public_kinds() { return find_kinds(&KindTraits::is_public); }
Kinds get_tensor_kinds();  // the public kinds, then Kind::reordered

// Returns caps with each kind in system and in device memory. Kind::picture is RGBA video in system memory.
GstPtr<GstCaps> make_template_caps(const Kinds& kinds);

// `device` is the name of the device that produced the stream, or empty.
GstPtr<GstCaps> to_caps(const Stream& stream, const std::string& device = {}, bool is_on_device = false);
Stream parse_caps(const GstCaps* caps);        // also validates the stream
Stream parse_caps_shape(const GstCaps* caps);  // parses only kind, type and axes, which is faster
std::string get_device_name(const GstCaps* caps);

// Throws unless the size of `buffer` equals `expected_bytes`.
void check_size(GstBuffer* buffer, size_t expected_bytes);

BufferTiming get_timing(GstBuffer* buffer);
void set_timing(GstBuffer* buffer, const BufferTiming& timing);

}  // namespace sono
