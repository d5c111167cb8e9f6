// Follows pad links through a pipeline, also into and out of bins.
#pragma once

#include <string_view>

#include "plugins/base/glib.hpp"

namespace sono {

using ElementPredicate = std::function<bool(GstElement*)>;

// Returns the elements reachable from `element`'s pads of `direction` (GST_PAD_SRC is downstream), each once,
// nearest first and without bins. An element for which `is_boundary` is true is included but not traversed.
std::vector<GstPtr<GstElement>> find_linked_elements(GstElement* element, GstPadDirection direction,
                                                     const ElementPredicate& is_boundary = nullptr);

// Returns the peer of `pad`, with ghost pads resolved; null if `pad` is unlinked.
GstPtr<GstPad> find_peer_pad(GstPad* pad);

// Returns the pads of the opposite direction that carry the same stream through `pad`'s element.
std::vector<GstPtr<GstPad>> list_internal_links(GstPad* pad);
std::vector<GstPtr<GstPad>> list_pads(GstElement* element, GstPadDirection direction);

// Returns an empty string if `element` was not created by a factory.
std::string_view get_factory_name(GstElement* element);

}  // namespace sono
