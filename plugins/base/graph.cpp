#include "plugins/base/graph.hpp"

#include <algorithm>

namespace sono {

std::vector<GstPtr<GstPad>> list_pads(GstElement* element, GstPadDirection direction) {
  std::vector<GstPtr<GstPad>> pads;
  GST_OBJECT_LOCK(element);
  for (GList* item = direction == GST_PAD_SRC ? element->srcpads : element->sinkpads; item; item = item->next)
    pads.emplace_back(GST_PAD(gst_object_ref(item->data)));
  GST_OBJECT_UNLOCK(element);
  return pads;
}

std::vector<GstPtr<GstPad>> list_internal_links(GstPad* pad) {
  using Pads = std::vector<GstPtr<GstPad>>;
  Pads pads;
  const auto add_pad = [](GstPad* linked_pad, gpointer data) -> gboolean {
    static_cast<Pads*>(data)->emplace_back(GST_PAD(gst_object_ref(linked_pad)));
    return FALSE;
  };
  gst_pad_forward(pad, add_pad, &pads);
  return pads;
}

GstPtr<GstPad> find_peer_pad(GstPad* pad) {
  GstPtr<GstPad> peer(gst_pad_get_peer(pad));
  while (peer && GST_IS_PROXY_PAD(peer.get())) {
    const GstPtr<GstProxyPad> internal_pad(gst_proxy_pad_get_internal(GST_PROXY_PAD(peer.get())));
    peer.reset(internal_pad ? gst_pad_get_peer(GST_PAD(internal_pad.get())) : nullptr);
  }
  return peer;
}

std::vector<GstPtr<GstElement>> find_linked_elements(GstElement* element, GstPadDirection direction,
                                                     const ElementPredicate& is_boundary) {
  std::vector<GstPtr<GstElement>> elements;
  const auto add_peers = [&](GstElement* current_element) {
    for (const GstPtr<GstPad>& pad : list_pads(current_element, direction)) {
      const GstPtr<GstPad> peer_pad = find_peer_pad(pad.get());
      GstPtr<GstElement> peer(peer_pad ? gst_pad_get_parent_element(peer_pad.get()) : nullptr);
      if (peer && !std::ranges::contains(elements, peer)) elements.push_back(std::move(peer));
    }
  };
  add_peers(element);
  for (size_t index = 0; index < elements.size();) {  // add_peers() appends to `elements`
    GstElement* next_element = elements[index++].get();
    if (!is_boundary || !is_boundary(next_element)) add_peers(next_element);
  }
  return elements;
}

std::string_view get_factory_name(GstElement* element) {
  GstElementFactory* factory = gst_element_get_factory(element);
  return factory ? GST_OBJECT_NAME(factory) : "";
}

}  // namespace sono
