#include "tests/support/pipeline.hpp"

#include <gst/app/app.h>

#include <chrono>
#include <thread>
#include <utility>

#include "core/base/error.hpp"
#include "core/model/reordered_layout.hpp"
#include "plugins/base/caps.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/environment.hpp"

namespace sono::test {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// The maximum wait for pipeline output or a state change.
std::chrono::seconds get_test_timeout() {
  return std::chrono::seconds(get_environment_int("SONO_TEST_TIMEOUT", 120));
}

Stream parse_output_caps(const GstCaps* caps) {
  const GstStructure* structure = gst_caps_get_structure(caps, 0);
  if (!gst_structure_has_name(structure, "video/x-raw")) return parse_caps(caps);
  int width = 0, height = 0;
  gst_structure_get(structure, "width", G_TYPE_INT, &width, "height", G_TYPE_INT, &height, nullptr);
  return {.kind = Kind::picture,
          .type = DataType::uint8,
          .axes = {{"row", height}, {"column", width}, {"colour", 4}}};
}

}  // namespace

Tensor to_tensor(GstBuffer* buffer, const GstCaps* caps) {
  const MappedBuffer mapped_buffer(buffer, GST_MAP_READ);
  const auto* bytes = static_cast<const char*>(mapped_buffer.data());
  Tensor tensor{parse_output_caps(caps), {bytes, bytes + mapped_buffer.bytes()}, get_timing(buffer)};
  if (tensor.stream.kind == Kind::reordered) {  // the bytes of an unused remainder plane are undefined
    const ReorderedLayout layout = get_reordered_layout(tensor.stream);
    if (layout.has_remainder && layout.find_remainder(bytes) == 0)
      std::fill(tensor.bytes.begin() + layout.get_record_offset(layout.get_block_count(), 0, 0),
                tensor.bytes.end(), 0);
  }
  return tensor;
}

GstPtr<GstBuffer> to_buffer(const Tensor& tensor) {
  GstPtr<GstBuffer> buffer(gst_buffer_new_memdup(tensor.bytes.data(), tensor.bytes.size()));
  set_timing(buffer.get(), tensor.timing);
  return buffer;
}

Pipeline::Pipeline(const std::string& description) {
  GError* error = nullptr;
  GstElement* parsed_element =
      gst_parse_launch_full(description.c_str(), nullptr, GST_PARSE_FLAG_FATAL_ERRORS, &error);
  if (error) throw std::runtime_error(concat(description, ": ", GstPtr<GError>(error)->message));
  pipeline_.reset(GST_ELEMENT(gst_object_ref_sink(parsed_element)));
  gst_bus_set_sync_handler(GST_ELEMENT_BUS(get()), on_message, this, nullptr);
}

Pipeline::~Pipeline() { gst_element_set_state(get(), GST_STATE_NULL); }

GstBusSyncReply Pipeline::on_message(GstBus* /*bus*/, GstMessage* message, gpointer data) {
  auto& self = *static_cast<Pipeline*>(data);
  const GstPtr<GstMessage> message_owner(message);
  const std::scoped_lock lock(self.mutex_);
  GError* raw_error = nullptr;
  if (GST_MESSAGE_TYPE(message) == GST_MESSAGE_ERROR) {
    gst_message_parse_error(message, &raw_error, nullptr);
    const GstPtr<GError> error(raw_error);
    if (!self.has_failed_ || !g_error_matches(raw_error, GST_STREAM_ERROR, GST_STREAM_ERROR_FAILED))
      self.result_.errors.emplace_back(error->message);
    self.has_failed_ = true;
  } else if (GST_MESSAGE_TYPE(message) == GST_MESSAGE_WARNING) {
    gst_message_parse_warning(message, &raw_error, nullptr);
    self.result_.warnings.emplace_back(GstPtr<GError>(raw_error)->message);
  } else if (GST_MESSAGE_TYPE(message) == GST_MESSAGE_ELEMENT && self.collects_messages_) {
    self.result_.messages.emplace_back(gst_structure_copy(gst_message_get_structure(message)));
  } else if (GST_MESSAGE_TYPE(message) == GST_MESSAGE_EOS) {
    self.has_ended_ = true;
  }
  return GST_BUS_DROP;
}

GstElement* Pipeline::get_element(const char* name) const {
  return GstPtr<GstElement>(gst_bin_get_by_name(GST_BIN(get()), name)).get();  // the bin holds a reference
}

void Pipeline::play() {
  has_ended_ = false;
  if (GST_STATE(get()) == GST_STATE_NULL) has_failed_ = false;
  gst_element_set_state(get(), GST_STATE_PLAYING);
}

bool Pipeline::wait_for_state() const {
  const auto timeout = std::chrono::nanoseconds(get_test_timeout()).count();
  return gst_element_get_state(get(), nullptr, nullptr, timeout) == GST_STATE_CHANGE_SUCCESS;
}

bool Pipeline::set_state_and_wait(GstState state) const {
  gst_element_set_state(get(), state);
  return wait_for_state();
}

void Pipeline::push(const Tensor& tensor) {
  const GstPtr<GstSample> sample(
      gst_sample_new(to_buffer(tensor).get(), to_caps(tensor.stream).get(), nullptr, nullptr));
  gst_app_src_push_sample(GST_APP_SRC(get_element("in")), sample.get());
}

std::optional<Tensor> Pipeline::pull(const char* sink_name) {
  auto* app_sink = GST_APP_SINK(get_element(sink_name));
  for (const auto deadline = Clock::now() + get_test_timeout(); app_sink && Clock::now() < deadline;) {
    const bool is_finished = has_failed_ || gst_app_sink_is_eos(app_sink);
    if (const GstPtr<GstSample> sample{
            gst_app_sink_try_pull_sample(app_sink, is_finished ? 0 : 10 * GST_MSECOND)})
      return to_tensor(gst_sample_get_buffer(sample.get()), gst_sample_get_caps(sample.get()));
    if (is_finished) break;
  }
  return std::nullopt;
}

void Pipeline::end_input() const {
  if (GstElement* source = get_element("in")) gst_app_src_end_of_stream(GST_APP_SRC(source));
}

PipelineResult Pipeline::stop() {
  gst_element_set_state(get(), GST_STATE_NULL);
  const std::scoped_lock lock(mutex_);
  return std::exchange(result_, {});
}

PipelineResult Pipeline::finish() {
  end_input();
  std::vector<Tensor> outputs;
  while (auto tensor = pull()) outputs.push_back(std::move(*tensor));
  if (!wait_until([&] { return has_ended_ || has_failed_; }))
    throw std::runtime_error("timed out waiting for EOS or an error");
  if (has_failed_) gst_element_set_state(get(), GST_STATE_NULL);  // collects any further errors
  const std::scoped_lock lock(mutex_);
  result_.outputs = std::move(outputs);
  return std::exchange(result_, {});
}

gulong Pipeline::add_probe(const char* element_name, const char* pad_name, GstPadProbeType type,
                           Probe probe) const {
  const GstPtr<GstPad> pad(gst_element_get_static_pad(get_element(element_name), pad_name));
  return gst_pad_add_probe(
      pad.get(), type,
      [](GstPad*, GstPadProbeInfo* info, gpointer data) { return (*static_cast<Probe*>(data))(info); },
      new Probe(std::move(probe)), [](gpointer data) { delete static_cast<Probe*>(data); });
}

void Pipeline::capture_buffers(const char* element_name, std::vector<Tensor>& tensors) const {
  GstPad* pad =
      GstPtr<GstPad>(gst_element_get_static_pad(get_element(element_name), "src")).get();  // owns the probe
  add_probe(element_name, "src", GST_PAD_PROBE_TYPE_BUFFER, [pad, &tensors](GstPadProbeInfo* info) {
    if (const GstPtr<GstCaps> caps{gst_pad_get_current_caps(pad)})  // null after pad deactivation
      tensors.push_back(to_tensor(GST_PAD_PROBE_INFO_BUFFER(info), caps.get()));
    return GST_PAD_PROBE_OK;
  });
}

void Pipeline::return_flow_error(const char* element_name, int buffer_count) const {
  add_probe(element_name, "sink", GST_PAD_PROBE_TYPE_BUFFER, [buffer_count](GstPadProbeInfo* info) mutable {
    if (buffer_count-- > 0) return GST_PAD_PROBE_OK;
    gst_buffer_unref(GST_PAD_PROBE_INFO_BUFFER(info));
    GST_PAD_PROBE_INFO_FLOW_RETURN(info) = GST_FLOW_ERROR;
    return GST_PAD_PROBE_HANDLED;
  });
}

bool wait_until(const std::function<bool()>& condition, std::optional<std::chrono::milliseconds> timeout) {
  const auto deadline = Clock::now() + timeout.value_or(get_test_timeout());
  while (!condition()) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

std::filesystem::path record_tensors(const std::vector<Tensor>& tensors, const std::string& name) {
  auto path = make_temp_directory() / name;
  Pipeline pipeline("appsrc name=in format=time ! sonofilesink name=file");
  g_object_set(pipeline.get_element("file"), "location", path.c_str(), nullptr);
  pipeline.play();
  for (const Tensor& tensor : tensors) pipeline.push(tensor);
  if (const PipelineResult result = pipeline.finish(); !result.errors.empty())
    throw std::runtime_error(result.errors[0]);
  return path;
}

PipelineResult run_chain(const std::string& chain, const std::vector<Tensor>& inputs) {
  Pipeline pipeline("appsrc name=in format=time ! " + chain + " ! appsink name=out sync=false");
  pipeline.play();
  for (const Tensor& input : inputs) pipeline.push(input);
  return pipeline.finish();
}

Tensor run_single_buffer(const std::string& chain, const Tensor& input) {
  PipelineResult result = run_chain(chain, {input});
  if (!result.errors.empty()) throw std::runtime_error(concat(chain, ": ", result.errors[0]));
  if (result.outputs.size() != 1)
    throw std::runtime_error(concat(chain, ": expected 1 output, got ", result.outputs.size()));
  return std::move(result.outputs[0]);
}

PipelineResult run_source(const std::string& description) {
  Pipeline pipeline(description + " ! appsink name=out sync=false");
  pipeline.play();
  return pipeline.finish();
}

std::string get_single_error(const PipelineResult& result) {
  std::string error_list;
  for (const std::string& error : result.errors) error_list += "\n" + error;
  if (result.errors.size() != 1)
    throw std::runtime_error(concat("expected 1 error, got ", result.errors.size(), ":", error_list));
  return result.errors[0];
}

std::vector<double> get_array_field(const GstPtr<GstStructure>& message, const char* field) {
  const GValue* array = gst_structure_get_value(message.get(), field);
  std::vector<double> values(gst_value_array_get_size(array));
  for (guint i = 0; i < values.size(); ++i)
    values[i] = g_value_get_double(gst_value_array_get_value(array, i));
  return values;
}

}  // namespace sono::test
