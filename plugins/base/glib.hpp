// Owning pointers and helpers for GLib and GStreamer objects.
#pragma once

#include <gst/gst.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace sono {

struct GstDeleter {
  void operator()(GstCaps* caps) const { gst_caps_unref(caps); }
  void operator()(GstBuffer* buffer) const { gst_buffer_unref(buffer); }
  void operator()(GstEvent* event) const { gst_event_unref(event); }
  void operator()(GstQuery* query) const { gst_query_unref(query); }
  void operator()(GstMessage* message) const { gst_message_unref(message); }
  void operator()(GstSample* sample) const { gst_sample_unref(sample); }
  void operator()(GstContext* context) const { gst_context_unref(context); }
  void operator()(GstStructure* structure) const { gst_structure_free(structure); }
  void operator()(GError* error) const { g_error_free(error); }
  void operator()(gchar* text) const { g_free(text); }
  template <class GstObjectType>
  void operator()(GstObjectType* object) const {
    gst_object_unref(object);
  }
};
template <class T>
using GstPtr = std::unique_ptr<T, GstDeleter>;

// A GDestroyNotify for an object that was allocated with `new`.
template <class T>
void delete_object(gpointer object) {
  delete static_cast<T*>(object);
}

// Returns all elements of `iterator`, and frees it.
std::vector<GstPtr<GstElement>> collect_elements(GstIterator* iterator);
// Returns the top-level bin that contains `element`, or `element` itself if it has no parent.
GstPtr<GstElement> get_pipeline(GstElement* element);
// Returns the elements of `bin` recursively; empty if `bin` is not a GstBin.
std::vector<GstPtr<GstElement>> list_elements(GstElement* bin);
bool has_flag(GstElement* element, GstElementFlags flag);

// Adds the template of an always pad, named "sink" or "src", to the GstElementClass `klass`.
void add_pad_template(gpointer klass, GstPadDirection direction, const GstPtr<GstCaps>& caps);

// Returns the debug category "sono", for code that belongs to no element.
GstDebugCategory* get_log_category();

// Maps a buffer into host memory for the lifetime of this object. The constructor throws on failure.
class MappedBuffer {
 public:
  MappedBuffer(GstBuffer* buffer, GstMapFlags flags);
  ~MappedBuffer() { gst_buffer_unmap(buffer_, &info_); }
  MappedBuffer(const MappedBuffer&) = delete;
  MappedBuffer& operator=(const MappedBuffer&) = delete;

  void* data() const { return info_.data; }
  size_t bytes() const { return info_.size; }

 private:
  GstBuffer* buffer_;
  GstMapInfo info_{};
};

}  // namespace sono
