// The typefinder for .sono files, and sonodec, which decodes them to video for decodebin.
#include <cstring>
#include <utility>

#include "core/io/sono/framing.h"
#include "plugins/base/caps.hpp"
#include "plugins/elements/plugin.hpp"
#include "plugins/player/chain.hpp"

namespace sono {
namespace {

constexpr const char* kFileMediaType = "application/x-sono";

GstPtr<GstCaps> make_file_caps() { return GstPtr<GstCaps>(gst_caps_new_empty_simple(kFileMediaType)); }

void find_type(GstTypeFind* find, gpointer /*data*/) {
  const guint8* header_data = gst_type_find_peek(find, 0, sizeof(SonoRecord));
  if (!header_data) return;
  SonoRecord record;
  std::memcpy(&record, header_data, sizeof record);
  // Every format version matches, so that the reader can report an unsupported one.
  if (std::memcmp(record.magic, SONO_MAGIC, sizeof record.magic) == 0 &&
      record.type == SONO_RECORD_DESCRIPTION)
    gst_type_find_suggest(find, GST_TYPE_FIND_MAXIMUM, make_file_caps().get());
}

// sonofilesrc needs random access and buffers larger than 4 GiB, so it opens the file at the upstream URI
// itself. The sink pad consumes no data: it uses pull mode if possible, and never pulls.
class Decoder {
 public:
  explicit Decoder(GstElement* bin)
      : bin_(bin),
        sink_(gst_pad_new_from_template(gst_element_get_pad_template(bin, "sink"), "sink")),
        src_(gst_ghost_pad_new_no_target_from_template("src", gst_element_get_pad_template(bin, "src"))) {
    gst_pad_set_activate_function(sink_, activate_sink);
    gst_pad_set_chain_function(sink_, [](GstPad*, GstObject*, GstBuffer* buffer) {
      gst_buffer_unref(buffer);
      return GST_FLOW_EOS;
    });
    gst_pad_set_event_function(sink_, [](GstPad*, GstObject*, GstEvent* event) -> gboolean {
      gst_event_unref(event);
      return TRUE;
    });
    gst_element_add_pad(bin, sink_);
    gst_element_add_pad(bin, src_);
  }

  void open_file() {
    Uri uri;
    uri.path = query_upstream_path();
    gst_ghost_pad_set_target(GST_GHOST_PAD(src_), nullptr);
    if (chain_) std::exchange(chain_, nullptr)->remove_from(GST_BIN(bin_));
    chain_ = std::make_unique<Chain>(std::move(uri));
    gst_ghost_pad_set_target(GST_GHOST_PAD(src_), chain_->add_to(GST_BIN(bin_)));
  }

 private:
  static gboolean activate_sink(GstPad* pad, GstObject* /*parent*/) {
    const GstPtr<GstQuery> query(gst_query_new_scheduling());
    const bool can_pull =
        gst_pad_peer_query(pad, query.get()) && gst_query_has_scheduling_mode(query.get(), GST_PAD_MODE_PULL);
    return gst_pad_activate_mode(pad, can_pull ? GST_PAD_MODE_PULL : GST_PAD_MODE_PUSH, TRUE);
  }

  std::string query_upstream_path() const {
    const GstPtr<GstQuery> query(gst_query_new_uri());
    gchar* raw_uri = nullptr;
    if (gst_pad_peer_query(sink_, query.get())) gst_query_parse_uri(query.get(), &raw_uri);
    const GstPtr<gchar> uri(raw_uri);
    const GstPtr<gchar> path(uri ? g_filename_from_uri(uri.get(), nullptr, nullptr) : nullptr);
    if (!path)
      fail(Fault::not_found, "sonodec reads only local files, but the upstream URI is ",
           uri ? uri.get() : "unset", "; save the stream to a file and open that with filesrc");
    return path.get();
  }

  GstElement* bin_;
  GstPad* sink_;
  GstPad* src_;
  std::unique_ptr<Chain> chain_;
};

constexpr const char* kInstanceKey = "sono-decoder";

void init_instance(GTypeInstance* bin, gpointer /*klass*/) {
  g_object_set_data_full(G_OBJECT(bin), kInstanceKey, new Decoder(GST_ELEMENT(bin)), delete_object<Decoder>);
}

void init_class(gpointer klass, gpointer /*data*/) {
  auto* element_class = GST_ELEMENT_CLASS(klass);
  element_class->change_state = [](GstElement* bin, GstStateChange transition) {
    auto* decoder = static_cast<Decoder*>(g_object_get_data(G_OBJECT(bin), kInstanceKey));
    if (transition == GST_STATE_CHANGE_READY_TO_PAUSED && !try_run(bin, [&] { decoder->open_file(); }))
      return GST_STATE_CHANGE_FAILURE;
    return GST_ELEMENT_CLASS(g_type_class_peek(GST_TYPE_BIN))->change_state(bin, transition);
  };
  // playbin3 links only a demuxer directly to the file, and none whose class includes "Decoder".
  gst_element_class_set_metadata(element_class, ".sono decoder", "Codec/Demuxer/Video",
                                 "Plays a .sono file as B-mode video, or renders the maps that it contains",
                                 "The gst-sono authors");
  add_pad_template(klass, GST_PAD_SINK, make_file_caps());
  add_pad_template(klass, GST_PAD_SRC, make_template_caps({Kind::picture}));
}

const bool is_registered = add_element([](GstPlugin* plugin) -> bool {
  const GType type = g_type_register_static_simple(GST_TYPE_BIN, "GstSonodec", sizeof(GstBinClass),
                                                   init_class, sizeof(GstBin), init_instance, GTypeFlags{});
  // Ranked above GStreamer's typefinders, some of which match arbitrary sample data.
  return gst_type_find_register(plugin, kFileMediaType, GST_RANK_PRIMARY + 1, find_type, "sono",
                                make_file_caps().get(), nullptr, nullptr) &&
         gst_element_register(plugin, "sonodec", GST_RANK_PRIMARY, type);
});

}  // namespace
}  // namespace sono
