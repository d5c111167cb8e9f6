#include "plugins/player/chain.hpp"

#include <algorithm>
#include <set>

#include "plugins/base/caps.hpp"
#include "plugins/base/graph.hpp"
#include "plugins/base/qos.hpp"
#include "plugins/player/overlay.hpp"

namespace sono {
namespace {

constexpr double kPicturesPerSecond = 25;

// Returns a borrowed pointer, valid for the lifetime of `element` because the pad is static.
GstPad* get_pad(GstElement* element, const char* name) {
  return GstPtr<GstPad>(gst_element_get_static_pad(element, name)).get();
}

// Returns whether a URI parameter may set `spec`. Excludes inherited properties, and `location`, which is the
// URI's path.
bool is_parameter(GstElement* element, const GParamSpec* spec) {
  return spec && spec->owner_type == G_OBJECT_TYPE(element) && (spec->flags & G_PARAM_WRITABLE) &&
         get_factory_name(element).starts_with("sono") && std::string_view(spec->name) != "location";
}

GParamSpec* find_property(GstElement* element, const std::string& name) {
  return g_object_class_find_property(G_OBJECT_GET_CLASS(element), name.c_str());
}

std::string describe_values(const GParamSpec* spec) {
  if (G_IS_PARAM_SPEC_BOOLEAN(spec)) return "true or false";
  if (G_IS_PARAM_SPEC_DOUBLE(spec)) return "a number";
  if (!G_IS_PARAM_SPEC_ENUM(spec)) return "an integer";
  std::string nicks;
  for (const GEnumValue* value = G_PARAM_SPEC_ENUM(spec)->enum_class->values; value->value_nick; ++value)
    nicks += concat(nicks.empty() ? "one of " : ", ", value->value_nick);
  return nicks;
}

// Strings are set verbatim, because gst_value_deserialize() would remove quotes and backslashes.
void set_parameter(GstElement* element, const Uri::Parameter& parameter) {
  const GParamSpec* spec = find_property(element, parameter.name);
  if (spec->value_type == G_TYPE_STRING)
    return g_object_set(element, spec->name, parameter.value.c_str(), nullptr);
  GValue value = G_VALUE_INIT;
  if (parameter.value.empty() ||
      !gst_value_deserialize(g_value_init(&value, spec->value_type), parameter.value.c_str()) ||
      !g_param_value_is_valid(const_cast<GParamSpec*>(spec), &value))
    fail(Fault::settings, parameter.name, "=", parameter.value, " in the URI is invalid; use ",
         describe_values(spec));
  g_object_set_property(G_OBJECT(element), spec->name, &value);
}

double parse_speed(const std::string& text) {
  char* end = nullptr;
  const double speed = g_ascii_strtod(text.c_str(), &end);
  if (*end != '\0' || !(speed >= 1e-6 && speed <= 1e6))
    fail(Fault::settings, "speed=", text, " is out of range; use 1e-6 to 1e6, where 1 is real time");
  return speed;
}

}  // namespace

Chain::Chain(Uri uri) : mode_(uri.take_parameter("mode", "")) {
  if (const std::string speed_text = uri.take_parameter("speed", "auto"); speed_text != "auto")
    speed_ = parse_speed(speed_text);
  const std::vector<Uri::Parameter> legend_settings{{"scale", "true"}, {"colorbar", "true"}};
  add_element("sonofilesrc", "reader", {{"location", uri.path}});
  add_element("sonoreorder", "reorder");
  add_element("sonodas", "das");
  const size_t after_das_index = elements_.size();
  if (mode_.empty() || mode_ == "bmode") {
    add_element("sonobmode", "bmode");
    renderer_ = add_element("sonorender", "render", legend_settings);
  } else if (mode_ == "power") {
    add_filter(uri.take_parameter("filter", "svd"));
    add_element("sonopowerdoppler", "doppler");
    renderer_ = add_element("sonorender", "render", legend_settings);
  } else if (mode_ == "color" || mode_ == "colour") {
    add_element("tee", "tee");
    add_filter(uri.take_parameter("filter", "svd"));
    add_element("sonocolordoppler", "doppler", {{"smoothing", "0.3"}, {"power-threshold", "15"}});
    renderer_ = add_element("sonorender", "render", legend_settings);
    set_parameter(renderer_, {"threshold", "0.005"});
    add_element("sonobmode", "bmode", {{"per", "ensemble"}});
    background_ = add_element("sonorender", "background", legend_settings);
    set_parameter(background_, {"dynamic-range", "40"});
  } else {
    fail(Fault::settings, "mode=", mode_, " is unknown; use bmode, power or color");
  }
  das_successor_ = elements_[after_das_index].get();
  for (const Uri::Parameter& parameter : uri.parameters) apply_parameter(parameter);
}

GstElement* Chain::add_element(const char* factory, const char* name,
                               const std::vector<Uri::Parameter>& settings) {
  GstElement* element = gst_element_factory_make(factory, name);
  if (!element) fail(Fault::not_found, "GStreamer has no element ", factory, "; check GST_PLUGIN_PATH");
  elements_.emplace_back(GST_ELEMENT(gst_object_ref_sink(element)));
  for (const Uri::Parameter& setting : settings) set_parameter(element, setting);
  return element;
}

void Chain::add_filter(const std::string& filter) {
  if (filter == "svd") {
    add_element("sonosvd", "filter");
  } else if (filter == "mean" || filter == "polynomial" || filter == "butterworth") {
    add_element("sonowallfilter", "filter", {{"mode", filter}});
  } else if (filter != "none") {
    fail(Fault::settings, "filter=", filter, " is unknown; use svd, mean, polynomial, butterworth or none");
  }
}

// Sets NAME on the first element with that property, and FACTORY.NAME on the first element of that factory.
void Chain::apply_parameter(const Uri::Parameter& parameter) {
  const size_t dot_index = parameter.name.find('.');
  const std::string factory_name = dot_index == std::string::npos ? "" : parameter.name.substr(0, dot_index);
  const Uri::Parameter property{parameter.name.substr(dot_index + 1), parameter.value};
  for (const auto& entry : elements_) {
    GstElement* element = entry.get();
    if (!factory_name.empty() && factory_name != get_factory_name(element)) continue;
    if (!is_parameter(element, find_property(element, property.name))) continue;
    if (background_ && property.name == "per") break;  // colour Doppler has one picture per ensemble
    set_parameter(element, property);
    parameter_names_[element] = parameter.name;
    if (element == renderer_ && background_ && property.name != "colormap" && property.name != "threshold")
      set_parameter(background_, property);
    return;
  }
  fail(Fault::settings, "the URI's parameter \"", parameter.name,
       "\" is unknown with mode=", mode_.empty() ? "bmode" : mode_, "; choose another mode, or use ",
       list_parameters());
}

std::string Chain::list_parameters() const {
  std::string names = "speed, or a property of";
  std::set<std::string_view> factories;
  for (const auto& element : elements_)
    if (const auto factory = get_factory_name(element.get());
        factory.starts_with("sono") && factories.insert(factory).second)
      names += concat(factories.size() > 1 ? ", " : " ", factory);
  return names;
}

GstPad* Chain::add_to(GstBin* bin) {
  GstElement* upstream = nullptr;
  for (const auto& element : elements_) {
    gst_bin_add(bin, element.get());
    if (upstream)
      gst_element_link_pads_full(upstream, nullptr, element.get(), "sink", GST_PAD_LINK_CHECK_NOTHING);
    upstream = element.get() == renderer_ ? das_successor_ : element.get();  // the tee's second branch
  }
  const auto on_source = [](GstPad*, GstPadProbeInfo* info, gpointer self) {
    return static_cast<Chain*>(self)->probe_source(info);
  };
  const auto on_video = [](GstPad* pad, GstPadProbeInfo* info, gpointer self) {
    return static_cast<Chain*>(self)->apply_speed(pad, info);
  };
  const auto mask =
      static_cast<GstPadProbeType>(GST_PAD_PROBE_TYPE_DATA_DOWNSTREAM | GST_PAD_PROBE_TYPE_QUERY_DOWNSTREAM);
  gst_pad_add_probe(get_pad(elements_[0].get(), "src"), mask, on_source, this, nullptr);
  GstPad* video_pad = get_pad(background_ ? background_ : renderer_, "src");
  if (background_) attach_overlay(get_pad(renderer_, "src"), video_pad);
  gst_pad_add_probe(video_pad, GST_PAD_PROBE_TYPE_EVENT_BOTH, on_video, this, nullptr);
  return video_pad;
}

void Chain::remove_from(GstBin* bin) {
  for (const auto& element : elements_) {
    gst_element_set_state(element.get(), GST_STATE_NULL);
    gst_bin_remove(bin, element.get());
  }
}

// Links the reader to the first stage that the recording's kind still needs. The kind is known only when the
// file is open; earlier stages receive no data.
void Chain::connect_source(const GstCaps* caps) {
  const Kind kind = parse_caps(caps).kind;
  GstElement* first_stage = kind == Kind::beamformed ? das_successor_ : renderer_;
  if (kind == Kind::channel) first_stage = elements_[1].get();
  const auto throw_invalid = [&](const std::string& parameter) {
    fail(Fault::settings, "the recording holds ", to_string(kind), " data, so the parameter \"", parameter,
         "\" does not apply; remove it from the URI");
  };
  if (first_stage == renderer_ && !mode_.empty()) throw_invalid("mode");
  for (size_t i = 1; elements_[i].get() != first_stage; ++i)
    if (parameter_names_.contains(elements_[i].get())) throw_invalid(parameter_names_[elements_[i].get()]);
  GstPad* src_pad = get_pad(elements_[0].get(), "src");
  GstPad* sink_pad = get_pad(first_stage, "sink");
  const GstPtr<GstPad> old_sink_pad(gst_pad_get_peer(src_pad));
  const GstPtr<GstPad> old_src_pad(gst_pad_get_peer(sink_pad));
  if (old_sink_pad.get() == sink_pad) return;
  gst_pad_unlink(src_pad, old_sink_pad.get());
  if (old_src_pad) gst_pad_unlink(old_src_pad.get(), sink_pad);
  gst_pad_link_full(src_pad, sink_pad, GST_PAD_LINK_CHECK_NOTHING);
}

GstPadProbeReturn Chain::probe_source(GstPadProbeInfo* info) {
  if (info->type & GST_PAD_PROBE_TYPE_QUERY_DOWNSTREAM) {
    GstQuery* query = GST_PAD_PROBE_INFO_QUERY(info);
    if (GST_QUERY_TYPE(query) != GST_QUERY_ACCEPT_CAPS) return GST_PAD_PROBE_OK;
    gst_query_set_accept_caps_result(query, TRUE);  // connect_source() handles every kind
    return GST_PAD_PROBE_HANDLED;
  }
  if (info->type & GST_PAD_PROBE_TYPE_EVENT_DOWNSTREAM) {
    GstEvent* event = GST_PAD_PROBE_INFO_EVENT(info);
    if (GST_EVENT_TYPE(event) != GST_EVENT_CAPS) return GST_PAD_PROBE_OK;
    GstCaps* caps = nullptr;
    gst_event_parse_caps(event, &caps);
    has_failed_ = !try_run(elements_[0].get(), [&] { connect_source(caps); });
    return has_failed_ ? GST_PAD_PROBE_DROP : GST_PAD_PROBE_OK;
  }
  if (!has_failed_) return GST_PAD_PROBE_OK;
  gst_mini_object_unref(GST_MINI_OBJECT_CAST(info->data));
  GST_PAD_PROBE_INFO_FLOW_RETURN(info) = GST_FLOW_ERROR;
  return GST_PAD_PROBE_HANDLED;
}

// Applies the speed as the segment rate, so that positions, durations and seeks stay in recording time.
GstPadProbeReturn Chain::apply_speed(GstPad* pad, GstPadProbeInfo* info) {
  GstEvent* event = GST_PAD_PROBE_INFO_EVENT(info);
  if (GST_EVENT_TYPE(event) == GST_EVENT_QOS) {
    info->data = scale_qos_event(GstPtr<GstEvent>(event).get(), segment_speed_).release();
    return GST_PAD_PROBE_OK;
  }
  if (GST_EVENT_TYPE(event) != GST_EVENT_SEGMENT) return GST_PAD_PROBE_OK;
  int numerator = 0, denominator = 1;
  if (const GstPtr<GstCaps> caps(gst_pad_get_current_caps(pad)); caps)
    gst_structure_get_fraction(gst_caps_get_structure(caps.get(), 0), "framerate", &numerator, &denominator);
  const double auto_speed = numerator > 0 ? std::min(1.0, kPicturesPerSecond * denominator / numerator) : 1;
  const double speed = speed_ > 0 ? speed_ : auto_speed;
  segment_speed_ = speed;
  GstSegment segment;
  gst_event_copy_segment(event, &segment);
  segment.rate *= speed;
  segment.base = static_cast<guint64>(static_cast<double>(segment.base) / speed);
  GstEvent* scaled_event = gst_event_new_segment(&segment);
  gst_event_set_seqnum(scaled_event, gst_event_get_seqnum(event));
  gst_event_unref(event);
  info->data = scaled_event;
  return GST_PAD_PROBE_OK;
}

}  // namespace sono
