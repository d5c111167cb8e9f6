// sonovideosrc, the bin that handles sono:// URIs.
#include <mutex>
#include <utility>

#include "plugins/base/caps.hpp"
#include "plugins/elements/plugin.hpp"
#include "plugins/player/chain.hpp"
#include "plugins/player/stream_collection.hpp"

namespace sono {
namespace {

class VideoSource {
 public:
  explicit VideoSource(GstElement* bin)
      : bin_(bin),
        pad_(gst_ghost_pad_new_no_target_from_template("src", gst_element_get_pad_template(bin, "src"))) {
    add_stream_collection_probe(GST_GHOST_PAD(pad_));
    gst_element_add_pad(bin, pad_);
    GST_OBJECT_FLAG_SET(bin, GST_ELEMENT_FLAG_SOURCE);
  }

  std::string get_uri() {
    const std::scoped_lock lock(mutex_);
    return uri_;
  }

  // A property setter cannot fail, so the error is also stored in error_message_ for start() to post.
  bool set_uri(const char* uri, GError** error) {
    if (GST_STATE(bin_) > GST_STATE_READY || GST_STATE_NEXT(bin_) > GST_STATE_READY) {
      g_set_error(error, GST_URI_ERROR, GST_URI_ERROR_BAD_STATE, "the URI can change only in NULL or READY");
      return false;
    }
    {
      const std::scoped_lock lock(mutex_);
      uri_ = uri ? uri : "";
    }
    gst_ghost_pad_set_target(GST_GHOST_PAD(pad_), nullptr);
    if (chain_) std::exchange(chain_, nullptr)->remove_from(GST_BIN(bin_));
    try {
      chain_ = std::make_unique<Chain>(Uri(get_uri()));
      gst_ghost_pad_set_target(GST_GHOST_PAD(pad_), chain_->add_to(GST_BIN(bin_)));
      return true;
    } catch (const std::exception& exception) {
      error_message_ = GstPtr<gchar>(g_utf8_make_valid(exception.what(), -1)).get();
      g_set_error_literal(error, GST_URI_ERROR, GST_URI_ERROR_BAD_URI, error_message_.c_str());
      return false;
    }
  }

  bool start() {
    if (!chain_) post_error(bin_, Fault::settings, error_message_.c_str());
    return chain_ != nullptr;
  }

 private:
  GstElement* bin_;
  GstPad* pad_;
  std::mutex mutex_;  // guards only uri_
  std::string uri_;
  std::string error_message_ = "uri is not set; set it, for example to sono:///data/scan.mat?mode=power";
  std::unique_ptr<Chain> chain_;
};

constexpr const char* kInstanceKey = "sono-video-source";

VideoSource& get_source(gpointer bin) {
  return *static_cast<VideoSource*>(g_object_get_data(G_OBJECT(bin), kInstanceKey));
}

void init_instance(GTypeInstance* bin, gpointer /*klass*/) {
  g_object_set_data_full(G_OBJECT(bin), kInstanceKey, new VideoSource(GST_ELEMENT(bin)),
                         delete_object<VideoSource>);
}

void init_class(gpointer klass, gpointer /*data*/) {
  auto* object_class = G_OBJECT_CLASS(klass);
  object_class->set_property = [](GObject* bin, guint, const GValue* value, GParamSpec*) {
    get_source(bin).set_uri(g_value_get_string(value), nullptr);
  };
  object_class->get_property = [](GObject* bin, guint, GValue* value, GParamSpec*) {
    g_value_take_string(value, gst_uri_handler_get_uri(GST_URI_HANDLER(bin)));
  };
  g_object_class_install_property(
      object_class, 1,
      g_param_spec_string(
          "uri", "uri", "The recording and its display options, as in sono:///data/scan.mat?mode=power",
          nullptr, static_cast<GParamFlags>(int{G_PARAM_READWRITE} | GST_PARAM_MUTABLE_READY)));
  auto* element_class = GST_ELEMENT_CLASS(klass);
  element_class->change_state = [](GstElement* bin, GstStateChange transition) {
    if (transition == GST_STATE_CHANGE_READY_TO_PAUSED && !get_source(bin).start())
      return GST_STATE_CHANGE_FAILURE;
    return GST_ELEMENT_CLASS(g_type_class_peek(GST_TYPE_BIN))->change_state(bin, transition);
  };
  gst_element_class_set_metadata(element_class, "Recording as video", "Source/Video/Bin",
                                 "Plays a sono:// URI as B-mode, power or colour Doppler video",
                                 "The gst-sono authors");
  add_pad_template(klass, GST_PAD_SRC, make_template_caps({Kind::picture}));
}

void init_handler(gpointer interface, gpointer /*data*/) {
  auto* handler = static_cast<GstURIHandlerInterface*>(interface);
  handler->get_type = [](GType) { return GST_URI_SRC; };
  handler->get_protocols = [](GType) -> const gchar* const* {
    static const gchar* const protocols[] = {"sono", nullptr};
    return protocols;
  };
  handler->get_uri = [](GstURIHandler* bin) {
    const std::string uri = get_source(bin).get_uri();
    return uri.empty() ? nullptr : g_strdup(uri.c_str());
  };
  handler->set_uri = [](GstURIHandler* bin, const gchar* uri, GError** error) -> gboolean {
    return get_source(bin).set_uri(uri, error);
  };
}

const bool is_registered = add_element([](GstPlugin* plugin) -> bool {
  const GType type = g_type_register_static_simple(GST_TYPE_BIN, "GstSonovideosrc", sizeof(GstBinClass),
                                                   init_class, sizeof(GstBin), init_instance, GTypeFlags{});
  const GInterfaceInfo handler_info{init_handler, nullptr, nullptr};
  g_type_add_interface_static(type, GST_TYPE_URI_HANDLER, &handler_info);
  return gst_element_register(plugin, "sonovideosrc", GST_RANK_PRIMARY, type);
});

}  // namespace
}  // namespace sono
