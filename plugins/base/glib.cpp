#include "plugins/base/glib.hpp"

#include "core/base/error.hpp"

namespace sono {

GstDebugCategory* get_log_category() {
  static GstDebugCategory* const category = [] {
    GstDebugCategory* new_category = nullptr;
    GST_DEBUG_CATEGORY_INIT(new_category, "sono", 0, "gst-sono's pools and memory");
    return new_category;
  }();
  return category;
}

std::vector<GstPtr<GstElement>> collect_elements(GstIterator* iterator) {
  using Elements = std::vector<GstPtr<GstElement>>;
  const auto append_element = [](const GValue* item, gpointer destination) {
    static_cast<Elements*>(destination)->emplace_back(GST_ELEMENT(g_value_dup_object(item)));
  };
  Elements elements;
  while (gst_iterator_foreach(iterator, append_element, &elements) == GST_ITERATOR_RESYNC) {
    elements.clear();
    gst_iterator_resync(iterator);
  }
  gst_iterator_free(iterator);
  return elements;
}

GstPtr<GstElement> get_pipeline(GstElement* element) {
  GstPtr<GstElement> root(GST_ELEMENT(gst_object_ref(element)));
  while (GstObject* parent = gst_element_get_parent(root.get())) root.reset(GST_ELEMENT(parent));
  return root;
}

std::vector<GstPtr<GstElement>> list_elements(GstElement* bin) {
  if (!GST_IS_BIN(bin)) return {};
  return collect_elements(gst_bin_iterate_recurse(GST_BIN(bin)));
}

bool has_flag(GstElement* element, GstElementFlags flag) {
  GST_OBJECT_LOCK(element);
  const bool is_set = GST_OBJECT_FLAG_IS_SET(element, flag);
  GST_OBJECT_UNLOCK(element);
  return is_set;
}

void add_pad_template(gpointer klass, GstPadDirection direction, const GstPtr<GstCaps>& caps) {
  GST_MINI_OBJECT_FLAG_SET(caps.get(), GST_MINI_OBJECT_FLAG_MAY_BE_LEAKED);
  const char* name = direction == GST_PAD_SINK ? "sink" : "src";
  gst_element_class_add_pad_template(GST_ELEMENT_CLASS(klass),
                                     gst_pad_template_new(name, direction, GST_PAD_ALWAYS, caps.get()));
}

MappedBuffer::MappedBuffer(GstBuffer* buffer, GstMapFlags flags) : buffer_(buffer) {
  if (!gst_buffer_map(buffer, &info_, flags))
    fail(Fault::device, "a buffer could not be mapped to host memory; set GST_DEBUG=sono:1 to log the cause");
}

}  // namespace sono
